package lockyard;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * Carries one outcome from the loop to a caller who may stop waiting at any moment. The future
 * decides that race: either the caller gets the value, or the work is undone.
 */
final class Ticket<T> {
  private final CompletableFuture<T> future = new CompletableFuture<>();
  private final Executor delivery;
  private T value;
  private volatile boolean offered;

  /** Runs on the loop if the ticket ends in any way but with its value. */
  Runnable undo = () -> {};

  private Ticket(Loop loop, Executor delivery, Consumer<Ticket<T>> work) {
    this.delivery = delivery;
    if (!loop.offer(() -> work.accept(this))) {
      future.completeExceptionally(Link.closedError());
    }
    future.whenComplete(
        (result, error) -> {
          if (!accepted()) {
            loop.execute(() -> undo.run());
          }
        });
  }

  /** Starts {@code work} on the loop. What depends on the future runs on a worker. */
  static <T> CompletableFuture<T> async(Loop loop, Consumer<Ticket<T>> work) {
    return new Ticket<>(loop, loop::offload, work).future;
  }

  /** Runs {@code work} on the loop, and waits. An interrupt that comes too late stays set. */
  static <T> T await(Loop loop, Consumer<Ticket<T>> work) throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    CompletableFuture<T> future = new Ticket<>(loop, Runnable::run, work).future;
    try {
      return future.get();
    } catch (ExecutionException failed) {
      throw rethrown(failed);
    } catch (InterruptedException interrupted) {
      if (future.cancel(false)) {
        throw interrupted;
      }
      Thread.currentThread().interrupt();
      return join(future);
    }
  }

  /** For tidying up, which an interrupted thread must still be able to do. */
  static <T> T awaitUninterruptibly(Loop loop, Consumer<Ticket<T>> work) {
    return join(new Ticket<>(loop, Runnable::run, work).future);
  }

  void succeed(T result) {
    value = result;
    offered = true;
    delivery.execute(() -> future.complete(result));
  }

  void fail(LockyardException error) {
    delivery.execute(() -> future.completeExceptionally(error));
  }

  /** A request's callback that passes its outcome on. */
  <R> BiConsumer<R, LockyardException> relay(Function<R, T> decode) {
    return (result, error) -> {
      if (error == null) {
        succeed(decode.apply(result));
      } else {
        fail(error);
      }
    };
  }

  boolean done() {
    return future.isDone();
  }

  /** Whether the caller has the value. Any thread may ask. */
  boolean accepted() {
    return offered
        && future.isDone()
        && !future.isCompletedExceptionally()
        && future.join() == value;
  }

  private static <T> T join(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException failed) {
      throw rethrown(failed);
    }
  }

  /** The loop's stack says nothing to the caller, so this gives the error the caller's own. */
  private static LockyardException rethrown(Exception wrapper) {
    return (LockyardException) wrapper.getCause().fillInStackTrace();
  }
}
