package lockyard.tools;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.stream.LongStream;
import lockyard.Lease;
import lockyard.LockyardClient;
import lockyard.LockyardException;

/** Times cycles of lock and release. A worker is a chain of futures, or a thread that blocks. */
public final class Load {
  private static final String USAGE =
      "usage: run --server ADDR --workers N --seconds S --names distinct|one"
          + " [--form async|blocking]";
  private static final Map<String, String> FLAG_PATTERNS =
      Map.of(
          "--server",
          ".+",
          "--workers",
          "[1-9]\\d{0,3}",
          "--seconds",
          "\\d{1,5}(\\.\\d+)?",
          "--names",
          "distinct|one",
          "--form",
          "async|blocking");

  /** Long enough for the JIT compiler to have done most of its work. */
  private static final Duration WARM_UP = Duration.ofSeconds(4);

  private final LockyardClient client;
  private final long start = System.nanoTime() + WARM_UP.toNanos();
  private final long end;

  private Load(LockyardClient client, double seconds) {
    this.client = client;
    end = start + (long) (seconds * 1e9);
  }

  /** Prints one line of JSON. */
  public static void main(String[] args) {
    Map<String, String> flags = new HashMap<>(Map.of("--form", "async"));
    for (int i = 0; i < args.length; i += 2) {
      flags.put(args[i], i + 1 < args.length ? args[i + 1] : "");
    }
    if (!flags.keySet().equals(FLAG_PATTERNS.keySet())
        || !flags.keySet().stream()
            .allMatch(flag -> flags.get(flag).matches(FLAG_PATTERNS.get(flag)))) {
      exit(USAGE);
    }
    double seconds = Double.parseDouble(flags.get("--seconds"));
    try (LockyardClient client = LockyardClient.create(flags.get("--server"))) {
      report(new Load(client, seconds).run(flags), seconds);
    } catch (LockyardException error) {
      exit(error.getMessage());
    } catch (CompletionException error) {
      exit(error.getCause().getMessage());
    }
  }

  /** Returns the length of each cycle that finished after the warm-up and before the end. */
  private LongStream run(Map<String, String> flags) {
    String prefix = "load/" + UUID.randomUUID().toString().substring(0, 8) + "/";
    List<Worker> workers = new ArrayList<>();
    for (int i = Integer.parseInt(flags.get("--workers")); i > 0; i--) {
      Worker worker = new Worker(prefix + (flags.get("--names").equals("one") ? 0 : i));
      workers.add(worker);
      if (flags.get("--form").equals("async")) {
        worker.cycleAsync();
      } else {
        new Thread(worker::cycleBlocking).start();
      }
    }
    return workers.stream().flatMapToLong(worker -> worker.done.join());
  }

  private final class Worker {
    private final String name;
    private final LongStream.Builder times = LongStream.builder();
    private final CompletableFuture<LongStream> done = new CompletableFuture<>();
    private long began = System.nanoTime();

    Worker(String name) {
      this.name = name;
    }

    void cycleAsync() {
      client
          .lockAsync(name)
          .thenCompose(Lease::closeAsync)
          .whenComplete(
              (unused, error) -> {
                if (error != null) {
                  done.completeExceptionally(error);
                } else if (countCycle()) {
                  cycleAsync();
                }
              });
    }

    void cycleBlocking() {
      try {
        do {
          client.lock(name).close();
        } while (countCycle());
      } catch (InterruptedException | LockyardException error) {
        done.completeExceptionally(error);
      }
    }

    /** Returns whether there is time for another. */
    private boolean countCycle() {
      long now = System.nanoTime();
      if (now - end >= 0) {
        done.complete(times.build());
        return false;
      }
      if (now - start >= 0) {
        times.add(now - began);
      }
      began = now;
      return true;
    }
  }

  private static void report(LongStream cycles, double seconds) {
    long[] times = cycles.sorted().toArray();
    if (times.length == 0) {
      exit("no cycle was finished in that time");
    }
    System.out.printf(
        Locale.ROOT,
        "{\"cycles_per_s\": %.1f, \"p50_ms\": %.3f, \"p99_ms\": %.3f}%n",
        times.length / seconds,
        times[times.length / 2] / 1e6,
        times[(int) (times.length * 0.99)] / 1e6);
  }

  private static void exit(String message) {
    System.err.println(message);
    System.exit(1);
  }
}
