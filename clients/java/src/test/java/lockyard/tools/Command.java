package lockyard.tools;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.nio.file.Path;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import lockyard.ClientBuilder;
import lockyard.LockyardClient;
import lockyard.Mode;

/** One line of the conformance suite's input. */
record Command(JsonObject fields) {
  long id() {
    return number("id").orElseThrow();
  }

  String required(String field) {
    return text(field).orElseThrow();
  }

  Optional<JsonElement> field(String field) {
    return Optional.ofNullable(fields.get(field));
  }

  Optional<String> text(String field) {
    return field(field).map(JsonElement::getAsString);
  }

  Optional<Path> file(String field) {
    return text(field).map(Path::of);
  }

  Optional<Long> number(String field) {
    return field(field).map(JsonElement::getAsLong);
  }

  Optional<Boolean> flag(String field) {
    return field(field).map(JsonElement::getAsBoolean);
  }

  Optional<Duration> duration(String field) {
    return number(field).map(Duration::ofMillis);
  }

  Optional<Mode> mode() {
    return text("mode").map(mode -> Mode.valueOf(mode.toUpperCase(Locale.ROOT)));
  }

  Map<String, Mode> locks() {
    Map<String, Mode> locks = new LinkedHashMap<>();
    for (JsonElement element : fields.getAsJsonArray("locks")) {
      Command lock = new Command(element.getAsJsonObject());
      locks.put(lock.required("name"), lock.mode().orElse(Mode.WRITE));
    }
    return locks;
  }

  LockyardClient connect() {
    ClientBuilder builder = LockyardClient.builder();
    field("addresses")
        .map(list -> new Gson().fromJson(list, String[].class))
        .ifPresent(builder::addresses);
    text("owner").ifPresent(builder::owner);
    duration("connect_timeout_ms").ifPresent(builder::connectTimeout);
    file("api_key_file").ifPresent(builder::apiKeyFile);
    text("api_key").ifPresent(builder::apiKey);
    flag("tls").ifPresent(builder::tls);
    file("server_ca").ifPresent(builder::serverCa);
    file("client_cert").ifPresent(builder::clientCert);
    file("client_key").ifPresent(builder::clientKey);
    flag("allow_plaintext_key").ifPresent(builder::allowPlaintextKey);
    return builder.build();
  }
}
