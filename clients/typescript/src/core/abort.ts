const subscribers = new WeakMap<AbortSignal, Set<() => void>>();

function notify(this: AbortSignal): void {
  for (const subscriber of subscribers.get(this) ?? []) subscriber();
}

/**
 * Call `subscriber` when `signal` aborts, until the returned function is called.
 *
 * A signal gets one listener however many calls share it, since Node warns of a leak at eleven.
 */
export function onAbort(signal: AbortSignal, subscriber: () => void): () => void {
  const all = subscribers.get(signal) ?? new Set();
  if (all.size === 0) {
    subscribers.set(signal, all);
    signal.addEventListener("abort", notify);
  }
  all.add(subscriber);
  return () => {
    if (all.delete(subscriber) && all.size === 0) signal.removeEventListener("abort", notify);
  };
}

/**
 * Make every read of `signal` call `refresh` first. Its timer cannot fire while the event loop is
 * blocked, and the code that blocked it is the code that most needs a true answer.
 */
export function refreshOnRead(signal: AbortSignal, refresh: () => void): void {
  for (const property of ["aborted", "reason", "throwIfAborted"]) {
    Object.defineProperty(signal, property, {
      get(): unknown {
        refresh();
        return Reflect.get(AbortSignal.prototype, property, signal);
      },
    });
  }
}
