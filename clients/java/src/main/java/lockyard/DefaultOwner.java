package lockyard;

import java.net.InetAddress;
import java.net.UnknownHostException;

/** The label on claims that were given none: host, process and thread. */
final class DefaultOwner {
  private static final int MAX_CHARS = 255;
  private static final String PROCESS = hostName() + ":" + ProcessHandle.current().pid() + ":";

  private DefaultOwner() {}

  static String ofThisThread() {
    String label = PROCESS + Thread.currentThread().getName();
    return label.substring(0, Math.min(label.length(), MAX_CHARS));
  }

  private static String hostName() {
    try {
      return InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException unresolvable) {
      // The JDK tells the host's name only if it resolves, which in a container it may not.
      return System.getenv().getOrDefault("HOSTNAME", "unknown-host");
    }
  }
}
