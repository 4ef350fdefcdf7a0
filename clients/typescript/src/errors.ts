import type { ClaimInfo } from "./info.js";

/** The base of every error from this package. There is one subclass for each way to react. */
export abstract class LockyardError extends Error {}

/** Not granted in time. Nothing is left behind. */
export class BusyError extends LockyardError {
  override readonly name = "BusyError";

  constructor(
    message: string,
    /** The first few holders. */
    readonly holders: readonly ClaimInfo[],
  ) {
    super(message);
  }
}

/** The lease has ended or was revoked. Stop work. */
export class LeaseLostError extends LockyardError {
  override readonly name = "LeaseLostError";
}

/** The wait was part of a cycle and has been ended. Held leases are untouched. */
export class DeadlockError extends LockyardError {
  override readonly name = "DeadlockError";
}

/** No server, or no database behind it, answered in time. */
export class UnavailableError extends LockyardError {
  override readonly name = "UnavailableError";
}

/** Repeating the call will not help. A closed client fails in this way too. */
export class InvalidArgumentError extends LockyardError {
  override readonly name = "InvalidArgumentError";
}

/** No such pool or resource. */
export class NotFoundError extends LockyardError {
  override readonly name = "NotFoundError";
}

/** The API key is missing, unknown or not allowed to do this. */
export class PermissionDeniedError extends LockyardError {
  override readonly name = "PermissionDeniedError";
}

/** Past a limit of size or number. */
export class LimitExceededError extends LockyardError {
  override readonly name = "LimitExceededError";
}

export function closedError(): InvalidArgumentError {
  return new InvalidArgumentError("the client is closed");
}

export function releasedError(): InvalidArgumentError {
  return new InvalidArgumentError("the lease has been released");
}
