package lockyard;

import io.grpc.netty.shaded.io.grpc.netty.GrpcSslContexts;
import io.grpc.netty.shaded.io.netty.handler.ssl.SslContext;
import io.grpc.netty.shaded.io.netty.handler.ssl.SslContextBuilder;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;

/** The API key and TLS files, each of which may be null. Files are read for each connection. */
record Credentials(
    String key, Path keyFile, boolean useTls, Path serverCa, Path clientCert, Path clientKey) {
  private static final Pattern HEADER_SAFE = Pattern.compile("[ -~]+");
  private static final int MAX_KEY_BYTES = 4096;
  private static final int MAX_FILE_BYTES = 1 << 20;

  /** Finds at once what would otherwise fail every connection. */
  void check(List<Address> addresses, boolean allowPlaintextKey) {
    if (key != null && keyFile != null) {
      throw new InvalidArgumentException("set LOCKYARD_API_KEY or LOCKYARD_API_KEY_FILE, not both");
    }
    if ((clientCert == null) != (clientKey == null)) {
      throw new InvalidArgumentException("a client certificate and its key must be given together");
    }
    boolean secure = tls().isPresent();
    if (apiKey().isEmpty() || secure || allowPlaintextKey) {
      return;
    }
    for (Address address : addresses) {
      if (!address.isLocal()) {
        throw new InvalidArgumentException(
            "refusing to send the API key to "
                + address.text()
                + " without TLS: set LOCKYARD_SERVER_CA, LOCKYARD_TLS=1 or"
                + " LOCKYARD_ALLOW_PLAINTEXT_KEY=1");
      }
    }
  }

  Optional<String> apiKey() {
    if (key == null && keyFile == null) {
      return Optional.empty();
    }
    String found = (key == null ? readKeyFile() : key).strip();
    if (found.length() > MAX_KEY_BYTES || !HEADER_SAFE.matcher(found).matches()) {
      throw new InvalidArgumentException(
          "the API key must be 1 to " + MAX_KEY_BYTES + " printable ASCII characters");
    }
    return Optional.of(found);
  }

  Optional<SslContext> tls() {
    if (!useTls && serverCa == null && clientCert == null) {
      return Optional.empty();
    }
    SslContextBuilder builder = GrpcSslContexts.forClient();
    if (clientCert != null) {
      addIdentity(builder);
    }
    try {
      if (serverCa != null) {
        builder.trustManager(serverCa.toFile());
      }
      return Optional.of(builder.build());
    } catch (IOException | IllegalArgumentException error) {
      throw new InvalidArgumentException("cannot set up TLS: " + error.getMessage());
    }
  }

  private void addIdentity(SslContextBuilder builder) {
    var chain = new ByteArrayInputStream(read(clientCert, "the client certificate"));
    var privateKey = new ByteArrayInputStream(read(clientKey, "the client key"));
    try {
      builder.keyManager(chain, privateKey);
    } catch (IllegalArgumentException error) {
      throw new InvalidArgumentException(
          "the client certificate must be PEM, and its key unencrypted PKCS#8 PEM, as from"
              + " 'openssl pkcs8 -topk8 -nocrypt -in KEY': "
              + error.getMessage());
    }
  }

  private String readKeyFile() {
    String text = new String(read(keyFile, "the API key"), StandardCharsets.UTF_8);
    return text.startsWith("\uFEFF") ? text.substring(1) : text;
  }

  private static byte[] read(Path path, String what) {
    try (var file = Files.newInputStream(path)) {
      return file.readNBytes(MAX_FILE_BYTES);
    } catch (IOException error) {
      // The path is left out, because it may be the secret itself, given by mistake.
      String reason = error instanceof FileSystemException e ? e.getReason() : error.getMessage();
      throw new InvalidArgumentException(
          "cannot read the file with "
              + what
              + ": "
              + (reason == null ? error.getClass().getSimpleName() : reason));
    }
  }

  /** Leaves out the key. */
  @Override
  public String toString() {
    return "Credentials";
  }
}
