package lockyard;

import java.util.concurrent.CompletableFuture;
import lockyard.v1.LockOuterClass.CheckTokenRequest;

/** A handle on a pool of slots or resources. */
public final class Pool {
  private final Session session;
  private final String name;

  Pool(Session session, String name) {
    this.session = session;
    this.name = Text.checked(name, "pool");
  }

  /** Borrows any one slot or resource, waiting for ever. */
  public PoolLease checkout() throws InterruptedException {
    return checkout(new CheckoutOptions());
  }

  /**
   * Borrows slots or resources. An interrupt withdraws the wait.
   *
   * @throws BusyException if the timeout passes
   * @throws NotFoundException if there is no such pool, or nothing in it could ever match
   */
  public PoolLease checkout(CheckoutOptions options) throws InterruptedException {
    return Ticket.await(session.loop, options.acquisition(session, name));
  }

  /** As {@link #checkout(CheckoutOptions)}. Cancelling the future withdraws the wait. */
  public CompletableFuture<PoolLease> checkoutAsync(CheckoutOptions options) {
    return Ticket.async(session.loop, options.acquisition(session, name));
  }

  /** Returns whether the token belongs to a checkout that is live now. */
  public boolean checkToken(long fencingToken) throws InterruptedException {
    return session.checkToken(CheckTokenRequest.newBuilder().setPool(name), fencingToken);
  }
}
