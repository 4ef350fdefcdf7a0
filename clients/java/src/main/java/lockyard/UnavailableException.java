package lockyard;

/** No server, or no database behind one, answered in time. */
public final class UnavailableException extends LockyardException {
  private static final long serialVersionUID = 1L;

  UnavailableException(String message) {
    super(message);
  }
}
