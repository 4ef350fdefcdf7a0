package lockyard;

import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import lockyard.v1.LockOuterClass;
import lockyard.v1.PoolOuterClass.CheckoutRequest;

/**
 * What to check out. By default: any one slot or resource, with a TTL of 60 s, waiting for ever.
 */
public final class CheckoutOptions extends LeaseOptions<CheckoutOptions> {
  private int count = 1;
  private final Map<String, String> labels = new HashMap<>();
  private String resource = "";

  /** Asks for this many, all or none. */
  public CheckoutOptions count(int count) {
    if (count < 1) {
      throw new InvalidArgumentException("count must be at least 1, not " + count);
    }
    this.count = count;
    return this;
  }

  /** Accepts only resources that have this label, as well as the others that were given. */
  public CheckoutOptions label(String key, String value) {
    labels.put(Text.checked(key, "a label's key"), Text.checked(value, "a label's value"));
    return this;
  }

  /** Accepts only the resource of this name. */
  public CheckoutOptions resource(String name) {
    if (Text.checked(name, "resource").isEmpty()) {
      throw new InvalidArgumentException("resource must not be empty");
    }
    resource = name;
    return this;
  }

  @Override
  CheckoutOptions self() {
    return this;
  }

  /** Returns the work of checking out, to be started on the loop. */
  Consumer<Ticket<PoolLease>> acquisition(Session session, String pool) {
    var request =
        CheckoutRequest.newBuilder()
            .setPool(pool)
            .setCount(count)
            .putAllLabels(labels)
            .setResource(resource)
            .setOwner(ownerIn(session))
            .setTtl(Wire.duration(ttl))
            .setCallerRenews(true)
            .addAllHolding(heldLeases(null));
    var template = LockOuterClass.Call.newBuilder().setCheckout(request).build();
    return new Acquisition<>(session, template, this, claim -> new PoolLease(session, claim))
        ::start;
  }
}
