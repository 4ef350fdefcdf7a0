package lockyard;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.function.Function;

/**
 * Greets one address after another. A slow candidate is kept when the next is tried, so haste costs
 * nothing.
 */
final class Dialer {
  private static final long HEAD_START = 100 * Time.MILLISECOND;
  private static final int MAX_CANDIDATES = 8;

  private final List<Address> addresses;
  private final Function<Address, Connection> connect;
  private final Deque<Connection> candidates = new ArrayDeque<>();
  private final Backoff backoff = new Backoff();
  private int nextIndex;
  private int dialed;
  private long due;

  Dialer(List<Address> addresses, Function<Address, Connection> connect) {
    this.addresses = addresses;
    this.connect = connect;
  }

  /** Dials the next address if it is time to. {@code except} may be null. */
  void seek(Address except) {
    if (Time.now() < due) {
      return;
    }
    Address address = addresses.get(nextIndex);
    nextIndex = (nextIndex + 1) % addresses.size();
    dialed++;
    if (address.equals(except)) {
      return;
    }
    if (candidates.size() == MAX_CANDIDATES) {
      candidates.remove().close();
    }
    due = Time.now() + (dialed < addresses.size() ? HEAD_START : Backoff.LONGEST);
    candidates.add(connect.apply(address));
  }

  void failed(Connection candidate) {
    candidates.remove(candidate);
    due = Math.min(due, dialed % addresses.size() == 0 ? backoff.next() : 0);
  }

  /** Keeps only this candidate, whose address will be the last to be tried again. */
  void choose(Connection candidate) {
    candidates.remove(candidate);
    nextIndex = (addresses.indexOf(candidate.address) + 1) % addresses.size();
    due = backoff.next();
    stop();
  }

  void stop() {
    dialed = 0;
    candidates.forEach(Connection::close);
    candidates.clear();
  }
}
