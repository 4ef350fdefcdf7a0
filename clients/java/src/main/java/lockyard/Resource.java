package lockyard;

import java.util.Map;

/**
 * A resource in the hands of its holder.
 *
 * @param name its name in the pool
 * @param labels what checkouts select it by
 * @param payload what only its holder sees, such as a connection string
 */
public record Resource(String name, Map<String, String> labels, String payload) {
  /** Leaves out the payload, which may be secret. */
  @Override
  public String toString() {
    return Text.printable("Resource[name=" + name + ", labels=" + labels + "]");
  }
}
