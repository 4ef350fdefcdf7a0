package lockyard;

import java.util.Objects;
import java.util.regex.Pattern;

/** Users' text on its way in and out. */
final class Text {
  private static final Pattern CONTROL = Pattern.compile("[\\p{Cc}\\p{Zl}\\p{Zp}]");

  private Text() {}

  /** Protobuf writes a lone surrogate as "?", which would make two names one. */
  static String checked(String text, String what) {
    Objects.requireNonNull(text, what);
    if (text.codePoints().anyMatch(point -> Character.getType(point) == Character.SURROGATE)) {
      throw new InvalidArgumentException(what + " is not valid Unicode: it has a lone surrogate");
    }
    return text;
  }

  static String printable(String text) {
    return CONTROL
        .matcher(text)
        .replaceAll(found -> "\\\\x" + Integer.toHexString(found.group().charAt(0)));
  }
}
