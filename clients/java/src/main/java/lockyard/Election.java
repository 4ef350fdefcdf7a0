package lockyard;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import lockyard.v1.LockOuterClass.WatchRequest;

/** An election, whose leader is whoever holds the lock of the same name for writing. */
public final class Election {
  private final LockyardClient client;
  private final Session session;
  private final String name;

  Election(LockyardClient client, Session session, String name) {
    this.client = client;
    this.session = session;
    this.name = Text.checked(name, "name");
  }

  /** Campaigns with the default options. */
  public LockLease campaign(String value) throws InterruptedException {
    return campaign(value, new LockOptions());
  }

  /**
   * Waits to become the leader. Closing the lease resigns. The options' mode and value do not
   * apply.
   */
  public LockLease campaign(String value, LockOptions options) throws InterruptedException {
    return Ticket.await(session.loop, campaigning(value, options));
  }

  /** As {@link #campaign(String, LockOptions)}. Cancelling the future withdraws the wait. */
  public CompletableFuture<LockLease> campaignAsync(String value, LockOptions options) {
    return Ticket.async(session.loop, campaigning(value, options));
  }

  /**
   * Returns the leader, confirmed by a commit, so that a deposed database cannot name an old one.
   */
  public Optional<Leader> leader() throws InterruptedException {
    Optional<Leader> refuted = Optional.empty();
    while (true) {
      Optional<Leader> leader = leaderOf(client.get(name));
      if (leader.isEmpty() || leader.equals(refuted)) {
        return Optional.empty();
      }
      if (client.checkToken(name, leader.get().fencingToken())) {
        return leader;
      }
      refuted = leader;
    }
  }

  /** Reports the leader now, or that there is none, and then each change. */
  public Watch<Optional<Leader>> observe() {
    return Watch.start(
        session,
        WatchRequest.newBuilder().setName(name),
        new Function<>() {
          private Optional<Leader> known = Optional.empty();

          @Override
          public List<Optional<Leader>> apply(WatchEvent event) {
            Optional<Leader> before = known;
            known = leaderOf(event.lock());
            return event.initial() || !known.equals(before) ? List.of(known) : List.of();
          }
        });
  }

  private Consumer<Ticket<LockLease>> campaigning(String value, LockOptions options) {
    return options.acquisition(session, Map.of(name, Mode.WRITE), Text.checked(value, "value"));
  }

  private static Optional<Leader> leaderOf(LockInfo lock) {
    return lock.holders().stream()
        .filter(holder -> holder.mode() == Mode.WRITE && !holder.kept() && !holder.revoked())
        .map(holder -> new Leader(holder.value(), holder.owner(), holder.fencingToken()))
        .findFirst();
  }
}
