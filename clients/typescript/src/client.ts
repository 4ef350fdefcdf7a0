import * as checks from "./checks.js";
import type { Claim } from "./core/claim.js";
import { Session } from "./core/session.js";
import { unary } from "./core/unary.js";
import { Election } from "./election.js";
import { InvalidArgumentError } from "./errors.js";
import { LockServiceService, type NamedMode } from "./gen/lockyard/v1/lock.js";
import type { LockInfo, Mode, WatchEvent } from "./info.js";
import {
  type ClaimOptions,
  claimTerms,
  Lease,
  LockLease,
  withLease,
  type WorkArguments,
} from "./lease.js";
import type { CallOptions, ClientOptions } from "./options.js";
import { Pool } from "./pool.js";
import { resolveSettings } from "./settings.js";
import { checkToken } from "./token.js";
import { watch, type WatchTarget } from "./watch.js";
import { duration, freeLock, lockInfo, MODES } from "./wire.js";

export interface LockAllOptions extends ClaimOptions {
  /**
   * A lease that already holds these locks, in this mode or for writing. The call is granted at
   * once with the same token, and the locks stay taken until both leases have ended.
   */
  reenter?: Lease | undefined;
  /** Keep the locks taken for this long after the grant, even if the lease ends sooner. */
  atLeastMs?: number | undefined;
}

export interface LockOptions extends LockAllOptions {
  /** Default `"write"`. */
  mode?: Mode | undefined;
  /** Up to 1,024 characters that everybody can see. */
  value?: string | undefined;
}

/** Names to lock for writing, or a mode for each name. */
export type Locks = readonly string[] | Readonly<Record<string, Mode>>;

/** A connection to Lockyard, made at first use. Share one, and close it or use `await using`. */
export class Client implements AsyncDisposable {
  readonly #session: Session;

  /**
   * @param address `HOST:PORT` or `unix:PATH`; several as an array or with commas. By default
   *   `LOCKYARD_SERVER`, or else `127.0.0.1:7420`.
   */
  constructor(address?: string | readonly string[], options: ClientOptions = {}) {
    checks.options(options);
    this.#session = new Session(resolveSettings(address, options));
  }

  /** Wait for a lock, first come, first served. */
  async lock(name: string, options: LockOptions = {}): Promise<LockLease> {
    checks.options(options);
    const { mode = "write", value = "" } = options;
    const claim = await this.#acquire(namedMode(name, mode), [], options, value);
    claim.mode = mode;
    return new LockLease(this.#session, claim);
  }

  /** Run a callback under `lock`. Rejects with `LeaseLostError` if the lease was lost meanwhile. */
  withLock<T>(name: string, ...args: WorkArguments<LockOptions, LockLease, T>): Promise<T> {
    return withLease((options) => this.lock(name, options), args);
  }

  /** Wait for several locks, all or none, as one lease. */
  async lockAll(locks: Locks, options: LockAllOptions = {}): Promise<Lease> {
    const [first, ...more] = Array.isArray(locks)
      ? locks.map((name) => namedMode(name, "write"))
      : checks.entries(locks, "locks").map(([name, mode]) => namedMode(name, mode));
    if (first === undefined) throw new InvalidArgumentError("locks must name at least one lock");
    return new Lease(this.#session, await this.#acquire(first, more, options, ""));
  }

  /** Run a callback under `lockAll`, as `withLock` does. */
  withLockAll<T>(locks: Locks, ...args: WorkArguments<LockAllOptions, Lease, T>): Promise<T> {
    return withLease((options) => this.lockAll(locks, options), args);
  }

  /** A lock's holders and queue. */
  async get(name: string, options?: CallOptions): Promise<LockInfo> {
    const request = { name: checks.text(name, "name") };
    const { lock } = await unary(this.#session.link, LockServiceService.get, request, options);
    return lock ? lockInfo(lock) : freeLock(name);
  }

  /** Whether `fencingToken` belongs to a lease on the lock that is live now. */
  checkToken(name: string, fencingToken: number, options?: CallOptions): Promise<boolean> {
    return checkToken(this.#session, "name", name, fencingToken, options);
  }

  /**
   * The current holders, then each change. It begins when first read, reconnects by itself, and
   * ends when the loop is left or the client closes.
   */
  watch(target: WatchTarget, options: CallOptions = {}): AsyncGenerator<WatchEvent, void> {
    return watch(this.#session.link, target, options);
  }

  election(name: string): Election {
    return new Election(this, checks.text(name, "name"));
  }

  pool(name: string): Pool {
    return new Pool(this.#session, name);
  }

  /** Withdraw waits, signal loss on leases and release them, and disconnect. Never rejects. */
  close(): Promise<void> {
    return this.#session.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #acquire(
    { name, mode }: NamedMode,
    more: NamedMode[],
    options: LockAllOptions,
    value: string,
  ): Promise<Claim> {
    const terms = claimTerms(this.#session, options);
    const { reenter, atLeastMs } = options;
    const outer = reenter === undefined ? undefined : Lease.claimOf(reenter, "reenter");
    outer?.checkUsable();
    const atLeast =
      atLeastMs === undefined ? undefined : duration(checks.milliseconds(atLeastMs, "atLeastMs"));
    checks.text(value, "value");
    return this.#session.take(name, false, terms, (requestId) => ({
      acquire: {
        name,
        mode,
        more,
        requestId,
        owner: terms.owner,
        ttl: duration(terms.ttlMs),
        timeout: undefined,
        callerRenews: true,
        reenterLeaseId: outer?.id ?? "",
        holding: terms.holding,
        atLeast,
        value,
      },
    }));
  }
}

function namedMode(name: unknown, mode: unknown): NamedMode {
  return { name: checks.text(name, "name"), mode: checks.choice(mode, "mode", MODES) };
}
