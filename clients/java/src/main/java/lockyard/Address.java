package lockyard;

import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import io.grpc.netty.shaded.io.netty.channel.socket.nio.NioDomainSocketChannel;
import io.grpc.netty.shaded.io.netty.channel.socket.nio.NioSocketChannel;
import io.grpc.netty.shaded.io.netty.util.NetUtil;
import java.net.InetAddress;
import java.net.UnixDomainSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Where a server listens: HOST:PORT, or unix:PATH, in which case {@code host} is null. */
record Address(String text, String host, int port) {
  private static final String UNIX = "unix:";
  private static final Pattern TCP =
      Pattern.compile("(?:\\[([\\p{XDigit}:.]+)\\]|([A-Za-z0-9_.-]+)):(\\d{1,5})");

  /** Each new connection to a name with several addresses gets a chance at a healthy one. */
  private static final Map<String, ?> SHUFFLE =
      Map.of(
          "loadBalancingConfig", List.of(Map.of("pick_first", Map.of("shuffleAddressList", true))));

  static Address parse(String given) {
    String text = given.strip();
    if (text.startsWith(UNIX) && text.length() > UNIX.length() && text.indexOf(0) < 0) {
      return new Address(text, null, 0);
    }
    Matcher match = TCP.matcher(text);
    if (match.matches() && (match.group(1) == null || NetUtil.isValidIpV6Address(match.group(1)))) {
      int port = Integer.parseInt(match.group(3));
      if (port > 0 && port < 65536) {
        return new Address(text, Objects.requireNonNullElse(match.group(1), match.group(2)), port);
      }
    }
    // A database URL given by mistake has a password in it.
    String shown = text.contains("@") ? "a URL" : '"' + text + '"';
    throw new InvalidArgumentException(
        "a server's address must be HOST:PORT or unix:PATH, not " + shown);
  }

  /** Whether traffic stays on this machine. It asks no resolver, whose answer could change. */
  boolean isLocal() {
    if (host == null || host.equalsIgnoreCase("localhost")) {
      return true;
    }
    InetAddress literal = NetUtil.createInetAddressFromIpAddressString(host);
    return literal != null && literal.isLoopbackAddress();
  }

  NettyChannelBuilder channelBuilder() {
    if (host == null) {
      var path = UnixDomainSocketAddress.of(text.substring(UNIX.length()));
      return NettyChannelBuilder.forAddress(path)
          .channelType(NioDomainSocketChannel.class, UnixDomainSocketAddress.class)
          // gRPC sets this by default, and Netty then warns that a unix socket lacks it.
          .withOption(ChannelOption.SO_KEEPALIVE, null)
          .overrideAuthority("localhost");
    }
    // To the system and to other clients this means loopback. The JDK would dial its host name.
    String target = host.equals("0.0.0.0") ? "127.0.0.1:" + port : text;
    return NettyChannelBuilder.forTarget("dns:///" + target.replace("[", "%5B").replace("]", "%5D"))
        .channelType(NioSocketChannel.class)
        .disableServiceConfigLookUp()
        .defaultServiceConfig(SHUFFLE)
        // The JVM's proxy is meant for the web.
        .proxyDetector(server -> null);
  }
}
