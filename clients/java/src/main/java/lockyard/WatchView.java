package lockyard;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import lockyard.v1.LockOuterClass.LockEvent;
import lockyard.v1.LockOuterClass.WatchRequest;
import lockyard.v1.LockOuterClass.WatchResponse;

/** Who holds what, as far as a watcher has been told. It turns responses into events. */
final class WatchView {
  private final String target;
  private final boolean isPrefix;
  private final Map<String, List<?>> known = new LinkedHashMap<>();
  private boolean begun;

  WatchView(WatchRequest request) {
    isPrefix = request.hasPrefix();
    target = isPrefix ? request.getPrefix() : request.getName();
  }

  boolean begun() {
    return begun;
  }

  List<WatchEvent> update(WatchResponse response) {
    List<WatchEvent> events = new ArrayList<>();
    if (!response.getSnapshot()) {
      for (LockEvent event : response.getEventsList()) {
        events.add(tell(Wire.lock(event.getLock()), false, event.getSkipped()));
      }
      return events;
    }
    Map<String, LockInfo> changed = new LinkedHashMap<>();
    known.keySet().forEach(name -> changed.put(name, free(name)));
    response
        .getEventsList()
        .forEach(event -> changed.put(event.getLock().getName(), Wire.lock(event.getLock())));
    LockInfo ofTarget = changed.getOrDefault(target, free(target));
    changed
        .values()
        .removeIf(lock -> identity(lock).equals(known.getOrDefault(lock.name(), List.of())));
    // Holders may have come and gone unseen, so a gap is told even if nothing differs.
    if (changed.isEmpty() && (begun || !isPrefix)) {
      changed.put(target, ofTarget);
    }
    changed.values().forEach(lock -> events.add(tell(lock, !begun, begun)));
    begun = true;
    return events;
  }

  private WatchEvent tell(LockInfo lock, boolean initial, boolean gap) {
    if (lock.holders().isEmpty()) {
      known.remove(lock.name());
    } else {
      known.put(lock.name(), identity(lock));
    }
    return new WatchEvent(lock, initial, gap);
  }

  /** The holders, without what a renewal changes. */
  private static List<?> identity(LockInfo lock) {
    return lock.holders().stream()
        .map(
            holder ->
                List.of(holder.fencingToken(), holder.mode(), holder.kept(), holder.revoked()))
        .toList();
  }

  private static LockInfo free(String name) {
    return new LockInfo(name, List.of(), List.of());
  }
}
