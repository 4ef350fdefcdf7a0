package lockyard;

import java.util.List;

/** It was not granted in time. Nothing is left in the queue. */
public final class BusyException extends LockyardException {
  private static final long serialVersionUID = 1L;

  private final ClaimInfo[] holders;

  BusyException(String message, List<ClaimInfo> holders) {
    super(message);
    this.holders = holders.toArray(ClaimInfo[]::new);
  }

  /** Returns the first few holders. */
  public List<ClaimInfo> holders() {
    return List.of(holders);
  }
}
