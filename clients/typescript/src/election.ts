import type { Client } from "./client.js";
import type { Leader, LockInfo } from "./info.js";
import type { ClaimOptions, Lease } from "./lease.js";
import type { CallOptions } from "./options.js";

/** The leader is whoever holds the lock `name` for writing. Get one from `Client.election`. */
export class Election {
  readonly #client: Client;

  /** @internal */
  constructor(
    client: Client,
    readonly name: string,
  ) {
    this.#client = client;
  }

  /** Wait to become the leader, showing `value` to everybody. Releasing the lease resigns. */
  campaign(value: string, options: ClaimOptions = {}): Promise<Lease> {
    return this.#client.lock(this.name, { ...options, mode: "write", value });
  }

  /** The leader, confirmed by a commit, so that a deposed database cannot name an old one. */
  async leader(options?: CallOptions): Promise<Leader | undefined> {
    let refuted: number | undefined;
    for (;;) {
      const leader = leaderOf(await this.#client.get(this.name, options));
      if (leader === undefined || leader.fencingToken === refuted) return undefined;
      if (await this.#client.checkToken(this.name, leader.fencingToken, options)) return leader;
      refuted = leader.fencingToken;
    }
  }

  /** The leader now, or `undefined`, and then each change. */
  async *observe(options?: CallOptions): AsyncGenerator<Leader | undefined, void> {
    let known: number | undefined;
    for await (const { lock, initial } of this.#client.watch(this.name, options)) {
      const leader = leaderOf(lock);
      if (initial || leader?.fencingToken !== known) yield leader;
      known = leader?.fencingToken;
    }
  }
}

function leaderOf({ holders }: LockInfo): Leader | undefined {
  const found = holders.find(({ mode, kept, revoked }) => mode === "write" && !kept && !revoked);
  return found && { value: found.value, owner: found.owner, fencingToken: found.fencingToken };
}
