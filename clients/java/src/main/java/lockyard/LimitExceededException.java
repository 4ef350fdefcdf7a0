package lockyard;

/** The request is past a limit of size or number. */
public final class LimitExceededException extends LockyardException {
  private static final long serialVersionUID = 1L;

  LimitExceededException(String message) {
    super(message);
  }
}
