package lockyard;

import io.grpc.netty.shaded.io.netty.channel.EventLoop;
import io.grpc.netty.shaded.io.netty.channel.SingleThreadIoEventLoop;
import io.grpc.netty.shaded.io.netty.channel.nio.NioIoHandler;
import java.util.Collections;
import java.util.Queue;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * A client's threads. One of them, the loop, does all I/O, runs all timers and owns all state that
 * is not marked otherwise. Users' code never runs on it, so cannot hold up a renewal.
 */
final class Loop implements Executor {
  static final long STOP_PATIENCE_MS = 1000;

  private final Set<Thread> threads =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));
  final EventLoop netty =
      new SingleThreadIoEventLoop(null, daemons("lockyard-loop"), NioIoHandler.newFactory());
  private final ThreadFactory workerThreads = daemons("lockyard-worker");
  private final ExecutorService workers = Executors.newCachedThreadPool(workerThreads);
  private final Queue<Runnable> offloaded = new ConcurrentLinkedQueue<>();
  private final AtomicBoolean summoned = new AtomicBoolean();

  /** Drops the task if the loop has stopped. */
  @Override
  public void execute(Runnable task) {
    offer(task);
  }

  /** Returns false if the loop has stopped. */
  boolean offer(Runnable task) {
    try {
      netty.execute(task);
      return true;
    } catch (RejectedExecutionException stopped) {
      return false;
    }
  }

  Future<?> at(long moment, Runnable task) {
    return netty.schedule(task, moment - Time.now(), TimeUnit.NANOSECONDS);
  }

  /** Runs what may block: users' code and name look-ups. */
  void offload(Runnable task) {
    offloaded.add(task);
    summon();
  }

  /**
   * Sees to it that one worker is on its way while any task waits. So no task waits for another
   * that blocks, and yet a burst of short ones does not wake a thread each.
   */
  private void summon() {
    if (!offloaded.isEmpty() && summoned.compareAndSet(false, true)) {
      try {
        workers.execute(this::work);
      } catch (RejectedExecutionException stopped) {
        // The client is closed. What is left still runs, on a thread that then ends.
        workerThreads.newThread(this::work).start();
      }
    }
  }

  private void work() {
    summoned.set(false);
    for (Runnable task = offloaded.poll(); task != null; task = offloaded.poll()) {
      summon();
      task.run();
      // One callback's interrupt is not the next one's.
      Thread.interrupted();
    }
  }

  /** Ends the threads. It does not wait long for one that is still in a user's callback. */
  void stop() {
    netty.shutdownGracefully(0, STOP_PATIENCE_MS, TimeUnit.MILLISECONDS).awaitUninterruptibly();
    workers.shutdown();
    long deadline = Time.now() + STOP_PATIENCE_MS * Time.MILLISECOND;
    try {
      for (Thread thread : threads.toArray(new Thread[0])) {
        if (thread != Thread.currentThread()) {
          TimeUnit.NANOSECONDS.timedJoin(thread, deadline - Time.now());
        }
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private ThreadFactory daemons(String name) {
    return task -> {
      Thread thread = new Thread(task, name);
      thread.setDaemon(true);
      threads.add(thread);
      return thread;
    };
  }
}
