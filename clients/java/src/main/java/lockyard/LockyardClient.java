package lockyard;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import lockyard.v1.LockOuterClass.CheckTokenRequest;
import lockyard.v1.LockOuterClass.GetRequest;
import lockyard.v1.LockOuterClass.WatchRequest;
import lockyard.v1.LockServiceGrpc;

/**
 * A client for any number of threads. It connects at first use.
 *
 * <p>A lease belongs to whoever has the object, not to a thread: asking twice for one lock waits
 * for the first lease, unless {@link LockOptions#reenter} says otherwise. An interrupt withdraws a
 * wait. So does cancelling, or otherwise completing, the very future that an asynchronous call
 * returned.
 */
public final class LockyardClient implements AutoCloseable {
  private final Session session;

  LockyardClient(Session session) {
    this.session = session;
  }

  /** Returns a client for these addresses, or with none, for those in LOCKYARD_SERVER. */
  public static LockyardClient create(String... addresses) {
    return (addresses.length == 0 ? builder() : builder().addresses(addresses)).build();
  }

  /** Returns a builder whose defaults are the LOCKYARD_* environment variables. */
  public static ClientBuilder builder() {
    return new ClientBuilder(System.getenv());
  }

  /** Takes a lock for writing, waiting for ever. */
  public LockLease lock(String name) throws InterruptedException {
    return lock(name, new LockOptions());
  }

  /**
   * Takes a lock.
   *
   * @throws BusyException if the timeout passes
   */
  public LockLease lock(String name, LockOptions options) throws InterruptedException {
    return lockAll(Map.of(name, options.mode), options);
  }

  /** As {@link #lock(String)}, without blocking. */
  public CompletableFuture<LockLease> lockAsync(String name) {
    return lockAsync(name, new LockOptions());
  }

  /** As {@link #lock(String, LockOptions)}, without blocking. */
  public CompletableFuture<LockLease> lockAsync(String name, LockOptions options) {
    return lockAllAsync(Map.of(name, options.mode), options);
  }

  /** Takes several locks as one lease, waiting for ever. */
  public LockLease lockAll(Map<String, Mode> locks) throws InterruptedException {
    return lockAll(locks, new LockOptions());
  }

  /**
   * Takes up to 1,000 locks, all or none, as one lease with one token. Their order is immaterial.
   */
  public LockLease lockAll(Map<String, Mode> locks, LockOptions options)
      throws InterruptedException {
    return Ticket.await(session.loop, options.acquisition(session, locks, options.value));
  }

  /** As {@link #lockAll(Map, LockOptions)}, without blocking. */
  public CompletableFuture<LockLease> lockAllAsync(Map<String, Mode> locks, LockOptions options) {
    return Ticket.async(session.loop, options.acquisition(session, locks, options.value));
  }

  /** Returns a lock's holders and queue. */
  public LockInfo get(String name) throws InterruptedException {
    var request = GetRequest.newBuilder().setName(Text.checked(name, "name")).build();
    return Wire.lock(session.ask(LockServiceGrpc.getGetMethod(), request).getLock());
  }

  /** Returns whether the token belongs to a lease on this lock that is live now. */
  public boolean checkToken(String name, long fencingToken) throws InterruptedException {
    return session.checkToken(
        CheckTokenRequest.newBuilder().setName(Text.checked(name, "name")), fencingToken);
  }

  /** Reports who holds a lock now, even if nobody does, and then each change. */
  public Watch<WatchEvent> watch(String name) {
    return Watch.start(
        session, WatchRequest.newBuilder().setName(Text.checked(name, "name")), List::of);
  }

  /**
   * Reports the held locks whose names start with the prefix, and then each change. A gap after
   * which nothing differs is reported under the prefix itself.
   */
  public Watch<WatchEvent> watchPrefix(String prefix) {
    return Watch.start(
        session, WatchRequest.newBuilder().setPrefix(Text.checked(prefix, "prefix")), List::of);
  }

  /** Returns a handle on an election. */
  public Election election(String name) {
    return new Election(this, session, name);
  }

  /** Returns a handle on a pool. */
  public Pool pool(String name) {
    return new Pool(session, name);
  }

  /**
   * Withdraws waits, signals loss on open leases and releases them, ends watches and stops the
   * client's threads. It waits for servers no longer than the connect timeout.
   */
  @Override
  public void close() {
    session.close();
  }
}
