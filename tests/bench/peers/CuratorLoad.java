import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.LongStream;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.retry.RetryOneTime;

/**
 * What go/load does, for the ZooKeeper at the address given. Each line of input is a workload, such
 * as "workers=16 names=one seconds=3", and is answered with a line of JSON, so the JVM stays warm.
 */
public final class CuratorLoad {
  private static final long WARM_UP_MS = 500;
  private static final long OVERTIME_S = 120;

  // Straight under the root: Curator checks each ancestor when it creates a lock's node.
  private final String prefix = "/bench-" + UUID.randomUUID().toString().substring(0, 8);
  private final Map<String, String> flags =
      new HashMap<>(Map.of("connections", "1", "names", "distinct", "reads", "0", "slots", "0"));
  private final AtomicInteger inside = new AtomicInteger();
  private final Semaphore underWay = new Semaphore(0);
  private volatile long start = Long.MAX_VALUE;
  private volatile long end = Long.MAX_VALUE;

  public static void main(String[] args) {
    int status = 0;
    try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in))) {
      for (String line; (line = input.readLine()) != null; ) {
        new CuratorLoad().run(args[0], line);
      }
    } catch (Exception error) {
      System.err.println(error);
      status = 1;
    }
    System.exit(status);
  }

  private double number(String flag) {
    return Double.parseDouble(flags.get(flag));
  }

  private void run(String address, String line) throws Exception {
    for (String word : line.split(" ")) {
      flags.put(word.split("=")[0], word.split("=")[1]);
    }
    List<CuratorFramework> clients = new ArrayList<>();
    while (clients.size() < number("connections")) {
      CuratorFramework client =
          CuratorFrameworkFactory.builder()
              .connectString(address)
              .ensembleTracker(false)
              .retryPolicy(new RetryOneTime(100))
              .build();
      client.start();
      clients.add(client);
    }
    for (CuratorFramework client : clients) {
      if (!client.blockUntilConnected(30, TimeUnit.SECONDS)) {
        throw new IllegalStateException("no connection to " + address);
      }
    }
    ExecutorService threads = Executors.newCachedThreadPool();
    List<Future<LongStream>> workers = new ArrayList<>();
    while (workers.size() < number("workers")) {
      int index = workers.size();
      workers.add(threads.submit(() -> work(clients.get(index % clients.size()), index)));
    }
    Thread.sleep(WARM_UP_MS);
    // The first cycles create nodes and threads, which can take longer than that.
    underWay.tryAcquire(workers.size(), OVERTIME_S, TimeUnit.SECONDS);
    start = System.nanoTime();
    end = start + (long) (number("seconds") * 1e9);
    LongStream.Builder all = LongStream.builder();
    for (Future<LongStream> worker : workers) {
      worker.get((long) number("seconds") + OVERTIME_S, TimeUnit.SECONDS).forEach(all);
    }
    clients.forEach(client -> threads.execute(client::close));
    threads.shutdown();
    threads.awaitTermination(OVERTIME_S, TimeUnit.SECONDS);
    report(all.build().sorted().toArray());
  }

  private LongStream work(CuratorFramework client, int index) throws Exception {
    int slots = (int) number("slots");
    double reads = number("reads");
    boolean fresh = flags.get("names").equals("fresh");
    boolean shared = slots > 0 || flags.get("names").equals("one");
    String path = shared ? prefix : prefix + "-" + index;
    InterProcessMutex mutex = new InterProcessMutex(client, path);
    InterProcessReadWriteLock both = new InterProcessReadWriteLock(client, path);
    InterProcessSemaphoreV2 pool = new InterProcessSemaphoreV2(client, path, slots);
    // A writer needs all the room that there is. A reader or a borrower needs one place.
    int room = slots > 0 ? slots : (int) number("workers");

    LongStream.Builder times = LongStream.builder();
    for (long count = 0, began = System.nanoTime(); began < end; count++) {
      boolean read = ThreadLocalRandom.current().nextDouble() < reads;
      AutoCloseable held;
      if (slots > 0) {
        held = pool.acquire();
      } else if (reads > 0) {
        held = take(read ? both.readLock() : both.writeLock());
      } else {
        held = take(fresh ? new InterProcessMutex(client, path + "-" + count) : mutex);
      }
      if (shared) {
        int places = read || slots > 0 ? 1 : room;
        if (inside.addAndGet(places) > room) {
          throw new IllegalStateException("exclusion is broken");
        }
        Thread.yield();
        inside.addAndGet(-places);
      }
      held.close();
      long now = System.nanoTime();
      if (count == 0) {
        underWay.release();
      }
      if (now > start && now < end) {
        times.add(now - began);
      }
      began = now;
    }
    return times.build();
  }

  private static AutoCloseable take(InterProcessLock lock) throws Exception {
    lock.acquire();
    return lock::release;
  }

  private void report(long[] times) {
    if (times.length == 0) {
      throw new IllegalStateException("no cycle ended in the time given");
    }
    System.out.printf(
        Locale.ROOT,
        "{\"cycles_per_s\": %.1f, \"p50_ms\": %.3f, \"p99_ms\": %.3f}%n",
        times.length / number("seconds"),
        times[times.length / 2] / 1e6,
        times[times.length * 99 / 100] / 1e6);
  }
}
