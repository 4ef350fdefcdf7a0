import * as checks from "./checks.js";
import type { Session } from "./core/session.js";
import { unary } from "./core/unary.js";
import { LockServiceService } from "./gen/lockyard/v1/lock.js";
import type { CallOptions } from "./options.js";

export async function checkToken(
  { link }: Session,
  target: "name" | "pool",
  name: string,
  fencingToken: number,
  options: CallOptions | undefined,
): Promise<boolean> {
  const request = {
    [target]: checks.text(name, "name"),
    fencingToken: checks.integer(fencingToken, "fencingToken", 0, Number.MAX_SAFE_INTEGER),
  };
  return (await unary(link, LockServiceService.checkToken, request, options)).current;
}
