package lockyard;

/** Pauses that grow with the length of an outage, however many callers ask. */
final class Backoff {
  static final long LONGEST = 500 * Time.MILLISECOND;
  private static final long CALM = 2 * Time.SECOND;

  private long began;
  private long latest = -Time.NEVER;

  /** Returns when to try again. */
  long next() {
    long now = Time.now();
    if (now - latest > CALM) {
      began = now;
    }
    latest = now;
    return now + Math.min(Time.MILLISECOND + (now - began) / 2, LONGEST);
  }
}
