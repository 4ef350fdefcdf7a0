package lockyard;

/** The lease has ended or was revoked, and somebody else may hold it. Stop work. */
public final class LeaseLostException extends LockyardException {
  private static final long serialVersionUID = 1L;

  LeaseLostException(String message) {
    super(message);
  }
}
