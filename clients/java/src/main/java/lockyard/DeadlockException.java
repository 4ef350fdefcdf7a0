package lockyard;

/** This wait was part of a cycle and has been ended. Held leases are untouched. */
public final class DeadlockException extends LockyardException {
  private static final long serialVersionUID = 1L;

  DeadlockException(String message) {
    super(message);
  }
}
