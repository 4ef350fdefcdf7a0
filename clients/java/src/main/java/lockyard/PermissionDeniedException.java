package lockyard;

/** The API key is missing or unknown, or does not allow this. */
public final class PermissionDeniedException extends LockyardException {
  private static final long serialVersionUID = 1L;

  PermissionDeniedException(String message) {
    super(message);
  }
}
