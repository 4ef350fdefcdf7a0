package lockyard;

/** There is no such pool or resource. */
public final class NotFoundException extends LockyardException {
  private static final long serialVersionUID = 1L;

  NotFoundException(String message) {
    super(message);
  }
}
