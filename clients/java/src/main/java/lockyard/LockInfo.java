package lockyard;

import java.util.List;

/**
 * The state of one lock.
 *
 * @param name the lock's name
 * @param holders the first 1,000, oldest grant first; none if it is free
 * @param waiters the first 1,000 in queue order; a watch reports none
 */
public record LockInfo(String name, List<ClaimInfo> holders, List<ClaimInfo> waiters) {}
