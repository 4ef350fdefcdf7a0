package lockyard;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import lockyard.v1.Common;
import lockyard.v1.LockOuterClass;
import lockyard.v1.LockOuterClass.AcquireRequest;
import lockyard.v1.LockOuterClass.NamedMode;

/** How to take a lock. By default: for writing, with a TTL of 60 s, waiting for ever. */
public final class LockOptions extends LeaseOptions<LockOptions> {
  Mode mode = Mode.WRITE;
  String value = "";
  private long atLeast;
  private LockLease outer;

  /** Sets the mode of a single lock. {@code lockAll} takes the modes with the names. */
  public LockOptions mode(Mode mode) {
    this.mode = Objects.requireNonNull(mode, "mode");
    return this;
  }

  /** Sets up to 1,024 characters that everybody can see on the claim. */
  public LockOptions value(String value) {
    this.value = Text.checked(value, "value");
    return this;
  }

  /** Keeps the lock taken for this long after the grant, even if the lease ends sooner. */
  public LockOptions atLeast(Duration atLeast) {
    this.atLeast = Time.span(atLeast, "atLeast");
    return this;
  }

  /**
   * Re-enters a lease that holds all the locks asked for, in the same mode or for writing. The new
   * lease is granted at once with the same token, and the locks stay taken until both have ended.
   */
  public LockOptions reenter(LockLease outer) {
    this.outer = Objects.requireNonNull(outer, "outer");
    return this;
  }

  @Override
  LockOptions self() {
    return this;
  }

  /** Returns the work of taking the locks, to be started on the loop. */
  Consumer<Ticket<LockLease>> acquisition(Session session, Map<String, Mode> given, String shown) {
    Map<String, Mode> locks = new LinkedHashMap<>(given);
    if (locks.isEmpty()) {
      throw new InvalidArgumentException("at least one lock must be named");
    }
    var request =
        AcquireRequest.newBuilder()
            .setOwner(ownerIn(session))
            .setTtl(Wire.duration(ttl))
            .setCallerRenews(true)
            .addAllHolding(heldLeases(null))
            .setValue(shown);
    boolean first = true;
    for (Map.Entry<String, Mode> lock : locks.entrySet()) {
      String name = Text.checked(lock.getKey(), "name");
      Common.Mode itsMode = Wire.mode(lock.getValue());
      if (first) {
        request.setName(name).setMode(itsMode);
      } else {
        request.addMore(NamedMode.newBuilder().setName(name).setMode(itsMode));
      }
      first = false;
    }
    if (atLeast > 0) {
      request.setAtLeast(Wire.duration(atLeast));
    }
    if (outer != null) {
      LockyardException obstacle = outer.obstacle();
      if (obstacle != null) {
        return ticket -> ticket.fail(obstacle);
      }
      request.setReenterLeaseId(outer.claim.id);
    }
    var template = LockOuterClass.Call.newBuilder().setAcquire(request).build();
    return new Acquisition<>(session, template, this, claim -> new LockLease(session, claim, locks))
        ::start;
  }
}
