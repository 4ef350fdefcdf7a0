package lockyard;

/** The request is wrong, or what it was made on is closed. Repeating it will not help. */
public final class InvalidArgumentException extends LockyardException {
  private static final long serialVersionUID = 1L;

  InvalidArgumentException(String message) {
    super(message);
  }
}
