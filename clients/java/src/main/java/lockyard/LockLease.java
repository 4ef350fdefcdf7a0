package lockyard;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import lockyard.v1.Common.HeldLease;
import lockyard.v1.LockOuterClass.ConvertRequest;
import lockyard.v1.LockOuterClass.Result;

/** A lease on one lock, or on several taken together. */
public final class LockLease extends Lease {
  private final Map<String, Mode> granted;

  /** The mode of a lease on one lock, unless {@code upgrade} has been accepted. */
  private volatile Mode baseMode;

  private volatile Ticket<LockLease> upgrade;
  private long step;

  LockLease(Session session, Claim claim, Map<String, Mode> granted) {
    super(session, claim);
    this.granted = granted;
    baseMode = granted.containsValue(Mode.READ) ? Mode.READ : Mode.WRITE;
  }

  /** Returns the names of its locks. */
  public Set<String> names() {
    return Collections.unmodifiableSet(granted.keySet());
  }

  /** Returns how it is held now. A lease on several locks is WRITE only if all of them are. */
  public Mode mode() {
    Ticket<LockLease> latest = upgrade;
    return latest != null && latest.accepted() ? Mode.WRITE : baseMode;
  }

  /** Upgrades, waiting for ever. */
  public void upgrade() throws InterruptedException {
    upgrade(new UpgradeOptions());
  }

  /**
   * Turns a read lease into a write lease with a new token, ahead of the queue, once the other
   * readers have gone. If it fails or is interrupted, the read lease stays.
   *
   * @throws BusyException if the timeout passes
   * @throws DeadlockException if another reader is upgrading already
   */
  public void upgrade(UpgradeOptions options) throws InterruptedException {
    Ticket.await(session.loop, upgrading(options));
  }

  /** As {@link #upgrade(UpgradeOptions)}. Cancelling the future withdraws the upgrade. */
  public CompletableFuture<LockLease> upgradeAsync(UpgradeOptions options) {
    return Ticket.async(session.loop, upgrading(options));
  }

  /**
   * Turns a write lease into a read lease, letting no writer in between. Stop writing first:
   * readers may be let in even if this throws.
   */
  public void downgrade() {
    Ticket.<LockLease>awaitUninterruptibly(session.loop, this::startDowngrade);
  }

  /** As {@link #downgrade}. Cancelling the future does not stop it. */
  public CompletableFuture<LockLease> downgradeAsync() {
    return Ticket.async(session.loop, this::startDowngrade);
  }

  private Consumer<Ticket<LockLease>> upgrading(UpgradeOptions options) {
    long deadline = options.deadline();
    List<HeldLease> holding = options.heldLeases(this);
    return ticket -> startUpgrade(ticket, deadline, holding);
  }

  private void startUpgrade(Ticket<LockLease> ticket, long deadline, List<HeldLease> holding) {
    if (!mayConvert(ticket)) {
      return;
    }
    if (mode() == Mode.WRITE) {
      ticket.succeed(this);
      return;
    }
    var request = convertRequest(Mode.WRITE).setCallerRenews(true).addAllHolding(holding);
    Call call =
        new Call(
            (message, repeated) ->
                message.setConvert(
                    deadline < Time.NEVER ? request.setTimeout(Wire.timeout(deadline)) : request));
    call.patience = Time.NEVER;
    upgrade = ticket;
    ticket.undo = () -> undoUpgrade(ticket, call);
    session.keeper.await(
        claim,
        call,
        deadline,
        (result, error) -> {
          noteConversion(request.getStep(), result, error);
          LockyardException failure = error == null ? obstacle() : error;
          if (failure == null) {
            ticket.succeed(this);
          } else {
            undoUpgrade(ticket, call);
            ticket.fail(failure);
          }
        });
  }

  private void undoUpgrade(Ticket<LockLease> ticket, Call call) {
    if (upgrade != ticket) {
      return;
    }
    upgrade = null;
    session.keeper.interrupt(claim, () -> new InvalidArgumentException("it was cancelled"));
    if (call.mayTakeEffect() && !claim.ended() && !claim.lost()) {
      session.errands.start(readCall((result, error) -> {}));
    }
  }

  private void startDowngrade(Ticket<LockLease> ticket) {
    if (mayConvert(ticket)) {
      baseMode = Mode.READ;
      upgrade = null;
      session.errands.start(readCall(ticket.relay(result -> this)), session.link.connectTimeout);
    }
  }

  /** Fails the ticket and returns false if it may not. */
  private boolean mayConvert(Ticket<LockLease> ticket) {
    if (upgrade != null && upgrade.done() && !upgrade.accepted()) {
      // Its caller has cancelled it, and the news is still on its way to the loop.
      upgrade.undo.run();
    }
    LockyardException error = session.closing() ? Link.closedError() : obstacle();
    if (error == null && granted.size() > 1) {
      error = new InvalidArgumentException("a lease on several locks cannot be converted");
    } else if (error == null && upgrade != null && !upgrade.done()) {
      error = new InvalidArgumentException("an upgrade of this lease is under way");
    }
    if (error != null) {
      ticket.fail(error);
    }
    return error == null;
  }

  private Call readCall(BiConsumer<Result, LockyardException> then) {
    ConvertRequest request = convertRequest(Mode.READ).build();
    Call call = new Call((message, repeated) -> message.setConvert(request));
    call.then =
        (result, error) -> {
          noteConversion(request.getStep(), result, error);
          then.accept(result, error);
        };
    return call;
  }

  private ConvertRequest.Builder convertRequest(Mode mode) {
    return ConvertRequest.newBuilder()
        .setName(claim.name)
        .setLeaseId(claim.id)
        .setMode(Wire.mode(mode))
        .setStep(++step);
  }

  private void noteConversion(long itsStep, Result result, LockyardException error) {
    if (error instanceof LeaseLostException && !claim.ended()) {
      session.keeper.lose(claim, error.getMessage());
    } else if (error == null && itsStep == step) {
      // Also after an undo: the upgrade may have been granted first, and changed the token.
      claim.fencingToken = result.getLease().getFencingToken();
    }
  }
}
