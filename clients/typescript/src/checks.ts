// What the types cannot promise, or JavaScript callers can get wrong. Limits are the server's job.
// Messages name the argument and never quote text, which may be secret.

import { InvalidArgumentError } from "./errors.js";
import type { Labels } from "./info.js";

export const DAY_MS = 86_400_000;
const CENTURY_MS = 36_500 * DAY_MS;

export function text(value: unknown, what: string): string {
  if (typeof value !== "string") {
    throw new InvalidArgumentError(`${what} must be a string, not ${typeof value}`);
  }
  // Encoding would replace the surrogate, and two different names would become one.
  if (!value.isWellFormed()) {
    throw new InvalidArgumentError(`${what} is not valid Unicode: it has a lone surrogate`);
  }
  return value;
}

export function milliseconds(value: unknown, what: string, least = 0, most = CENTURY_MS): number {
  if (typeof value !== "number" || !(value >= least && value <= most)) {
    throw new InvalidArgumentError(`${what} must be from ${least} to ${most} milliseconds`);
  }
  return value;
}

export function timeout(value: unknown = Infinity): number {
  return value === Infinity ? value : milliseconds(value, "timeoutMs");
}

export function integer(value: unknown, what: string, least = 0, most = 2 ** 32 - 1): number {
  if (typeof value !== "number" || !Number.isInteger(value) || value < least || value > most) {
    throw new InvalidArgumentError(`${what} must be a whole number from ${least} to ${most}`);
  }
  return value;
}

export function flag(value: unknown, what: string): boolean {
  if (typeof value !== "boolean") throw new InvalidArgumentError(`${what} must be true or false`);
  return value;
}

export function choice<T>(value: unknown, what: string, choices: Readonly<Record<string, T>>): T {
  if (typeof value !== "string" || !Object.hasOwn(choices, value)) {
    const known = Object.keys(choices).map((name) => `"${name}"`);
    throw new InvalidArgumentError(`${what} must be ${known.join(" or ")}`);
  }
  return choices[value] as T;
}

export function entries(value: unknown, what: string): [string, unknown][] {
  // Object.entries finds nothing in a Map, which would pass for "none".
  if (typeof value !== "object" || value === null || Symbol.iterator in value) {
    throw new InvalidArgumentError(`${what} must be a plain object`);
  }
  return Object.entries(value);
}

export function labels(value: Labels): Map<string, string> {
  return new Map(
    entries(value, "labels").map(([key, label]) => [
      text(key, "a label's key"),
      text(label, "a label's value"),
    ]),
  );
}

export function signal(value: unknown): AbortSignal | undefined {
  if (value === undefined || value instanceof AbortSignal) return value;
  throw new InvalidArgumentError("signal must be an AbortSignal");
}

/** `lock(name, 5000)` must not pass for a wait without end. */
export function options(value: unknown): void {
  if (typeof value !== "object" || value === null) {
    throw new InvalidArgumentError("options must be an object");
  }
}
