package lockyard;

/** A failed call. There is one subclass for each way to react. */
public abstract sealed class LockyardException extends RuntimeException
    permits BusyException,
        DeadlockException,
        InvalidArgumentException,
        LeaseLostException,
        LimitExceededException,
        NotFoundException,
        PermissionDeniedException,
        UnavailableException {
  private static final long serialVersionUID = 1L;

  LockyardException(String message) {
    super(Text.printable(message));
  }
}
