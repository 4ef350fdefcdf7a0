/// <reference lib="esnext.disposable" preserve="true" />

export { Client, type LockAllOptions, type LockOptions, type Locks } from "./client.js";
export type { Election } from "./election.js";
export {
  BusyError,
  DeadlockError,
  InvalidArgumentError,
  LeaseLostError,
  LimitExceededError,
  LockyardError,
  NotFoundError,
  PermissionDeniedError,
  UnavailableError,
} from "./errors.js";
export type * from "./info.js";
export {
  type ClaimOptions,
  Lease,
  LockLease,
  PoolLease,
  type WaitOptions,
  type Work,
} from "./lease.js";
export type * from "./options.js";
export type { AddOptions, CheckoutOptions, ConfigureOptions, Pool } from "./pool.js";
export type { WatchTarget } from "./watch.js";
