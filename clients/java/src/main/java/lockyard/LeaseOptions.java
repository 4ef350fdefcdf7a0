package lockyard;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/**
 * What every request for a new lease can be told.
 *
 * @param <T> the options' own type, for chaining
 */
public abstract sealed class LeaseOptions<T extends LeaseOptions<T>> extends QueueOptions<T>
    permits LockOptions, CheckoutOptions {
  long ttl = 60 * Time.SECOND;
  private String owner;

  LeaseOptions() {}

  /** Sets how long the lease outlives its last renewal: 1 s to 24 h, and by default 60 s. */
  public T ttl(Duration ttl) {
    long nanos = Time.span(ttl, "ttl");
    if (nanos < Time.SECOND || nanos > TimeUnit.DAYS.toNanos(1)) {
      throw new InvalidArgumentException("ttl must be from 1 s to 24 h, not " + ttl);
    }
    this.ttl = nanos;
    return self();
  }

  /** Sets the label that people see on the claim. It is not an identity. */
  public T owner(String owner) {
    this.owner = Text.checked(owner, "owner");
    return self();
  }

  String ownerIn(Session session) {
    if (owner != null) {
      return owner;
    }
    return session.owner != null ? session.owner : DefaultOwner.ofThisThread();
  }
}
