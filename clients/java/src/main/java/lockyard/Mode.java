package lockyard;

/** How a lock is held. */
public enum Mode {
  /** Shared with other readers. */
  READ,
  /** Held alone. */
  WRITE
}
