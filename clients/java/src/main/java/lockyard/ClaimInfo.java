package lockyard;

import java.io.Serializable;
import java.time.Instant;

/**
 * A holder or waiter, as everybody sees it.
 *
 * @param owner a label for people
 * @param mode null on a pool
 * @param fencingToken 0 while it waits
 * @param value what it was given with {@link LockOptions#value}
 * @param expireTime when it ends unless it is renewed, on the database's clock
 * @param kept the lease is over, but {@link LockOptions#atLeast} keeps the lock taken
 * @param revoked it can no longer be renewed
 */
public record ClaimInfo(
    String owner,
    Mode mode,
    long fencingToken,
    String value,
    Instant expireTime,
    boolean kept,
    boolean revoked)
    implements Serializable {}
