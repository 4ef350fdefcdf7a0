package lockyard;

/**
 * What a watch reports.
 *
 * @param lock the state after the change
 * @param initial this is the state in which the watch found it
 * @param gap changes may have been missed before this one
 */
public record WatchEvent(LockInfo lock, boolean initial, boolean gap) {}
