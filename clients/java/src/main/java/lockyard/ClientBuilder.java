package lockyard;

import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;

/** A client's settings. Each one that is not set here comes from its environment variable. */
public final class ClientBuilder {
  private final Map<String, String> environment;
  private List<String> addresses;
  private String owner;
  private long connectTimeout = 5 * Time.SECOND;
  private String apiKey;
  private Path apiKeyFile;
  private Boolean tls;
  private Path serverCa;
  private Path clientCert;
  private Path clientKey;
  private Boolean allowPlaintextKey;

  ClientBuilder(Map<String, String> environment) {
    this.environment = environment;
    addresses = List.of(Objects.requireNonNullElse(variable("SERVER"), "127.0.0.1:7420"));
    owner = variable("OWNER");
    apiKey = variable("API_KEY");
    apiKeyFile = file("API_KEY_FILE");
    serverCa = file("SERVER_CA");
    clientCert = file("CLIENT_CERT");
    clientKey = file("CLIENT_KEY");
  }

  /** Sets the servers, each HOST:PORT or unix:PATH, in the order to try them. LOCKYARD_SERVER. */
  public ClientBuilder addresses(String... addresses) {
    this.addresses = List.of(addresses);
    return this;
  }

  /** Sets the label on claims, by default the host, process and thread. LOCKYARD_OWNER. */
  public ClientBuilder owner(String owner) {
    this.owner = Text.checked(owner, "owner");
    return this;
  }

  /**
   * Sets how long a call goes on while nothing answers, by default 5 s. A wait that a server has
   * accepted goes on for as long as its claim can be alive.
   */
  public ClientBuilder connectTimeout(Duration timeout) {
    if (timeout.isZero()) {
      throw new InvalidArgumentException("connectTimeout must not be zero");
    }
    connectTimeout = Time.span(timeout, "connectTimeout");
    return this;
  }

  /** Sets the API key. LOCKYARD_API_KEY. */
  public ClientBuilder apiKey(String key) {
    apiKey = Objects.requireNonNull(key, "key");
    apiKeyFile = null;
    return this;
  }

  /** Reads the API key from a file, again for each new connection. LOCKYARD_API_KEY_FILE. */
  public ClientBuilder apiKeyFile(Path file) {
    apiKeyFile = Objects.requireNonNull(file, "file");
    apiKey = null;
    return this;
  }

  /** Turns on TLS with the JVM's roots. Any TLS file turns it on as well. LOCKYARD_TLS. */
  public ClientBuilder tls(boolean on) {
    tls = on;
    return this;
  }

  /** Turns on TLS, trusting only the roots in this PEM file. LOCKYARD_SERVER_CA. */
  public ClientBuilder serverCa(Path file) {
    serverCa = Objects.requireNonNull(file, "file");
    return this;
  }

  /** Sets the PEM certificate for mutual TLS, read for each connection. LOCKYARD_CLIENT_CERT. */
  public ClientBuilder clientCert(Path file) {
    clientCert = Objects.requireNonNull(file, "file");
    return this;
  }

  /** Sets that certificate's private key, as PKCS#8 PEM. LOCKYARD_CLIENT_KEY. */
  public ClientBuilder clientKey(Path file) {
    clientKey = Objects.requireNonNull(file, "file");
    return this;
  }

  /** Lets the API key leave this machine without TLS. LOCKYARD_ALLOW_PLAINTEXT_KEY. */
  public ClientBuilder allowPlaintextKey(boolean allow) {
    allowPlaintextKey = allow;
    return this;
  }

  /**
   * Makes the client, without connecting.
   *
   * @throws InvalidArgumentException if a setting is wrong or a file cannot be used
   */
  public LockyardClient build() {
    List<Address> servers =
        addresses.stream()
            .flatMap(list -> Arrays.stream(list.split(",", -1)))
            .map(Address::parse)
            .distinct()
            .toList();
    if (servers.isEmpty()) {
      throw new InvalidArgumentException("at least one server's address must be given");
    }
    var credentials =
        new Credentials(apiKey, apiKeyFile, flag(tls, "TLS"), serverCa, clientCert, clientKey);
    credentials.check(servers, flag(allowPlaintextKey, "ALLOW_PLAINTEXT_KEY"));
    return new LockyardClient(new Session(servers, credentials, connectTimeout, owner));
  }

  /** An empty variable counts as one that is not set. */
  private String variable(String name) {
    String value = environment.get("LOCKYARD_" + name);
    return value == null || value.isEmpty() ? null : value;
  }

  private Path file(String name) {
    return variable(name) == null ? null : Path.of(variable(name));
  }

  private boolean flag(Boolean given, String name) {
    if (given != null) {
      return given;
    }
    // A misspelt "on" must not quietly mean no TLS.
    return switch (Objects.requireNonNullElse(variable(name), "0").toLowerCase(Locale.ROOT)) {
      case "1", "true" -> true;
      case "0", "false" -> false;
      default -> throw new InvalidArgumentException("LOCKYARD_" + name + " must be 1 or 0");
    };
  }
}
