package lockyard;

import io.grpc.Metadata;
import io.grpc.Status;
import java.time.Instant;
import java.util.List;
import java.util.Objects;
import lockyard.v1.Common;
import lockyard.v1.LockOuterClass;

/** Between the protocol's messages and this package's types. */
final class Wire {
  private static final Metadata.Key<byte[]> DETAILS =
      Metadata.Key.of("grpc-status-details-bin", Metadata.BINARY_BYTE_MARSHALLER);

  private Wire() {}

  static com.google.protobuf.Duration duration(long nanos) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(nanos / Time.SECOND)
        .setNanos((int) (nanos % Time.SECOND))
        .build();
  }

  /** What remains until {@code deadline}. */
  static com.google.protobuf.Duration timeout(long deadline) {
    return duration(Math.max(0, deadline - Time.now()));
  }

  static long nanos(com.google.protobuf.Duration duration) {
    return duration.getSeconds() * Time.SECOND + duration.getNanos();
  }

  static Common.Mode mode(Mode mode) {
    return switch (mode) {
      case READ -> Common.Mode.MODE_READ;
      case WRITE -> Common.Mode.MODE_WRITE;
    };
  }

  static LockInfo lock(LockOuterClass.Lock lock) {
    return new LockInfo(
        lock.getName(), claims(lock.getHoldersList()), claims(lock.getWaitersList()));
  }

  static Resource resource(Common.LentResource lent) {
    return new Resource(lent.getName(), lent.getLabelsMap(), lent.getPayload());
  }

  static LockyardException error(Common.Error error) {
    String message = error.getMessage();
    return switch (error.getReason()) {
      case REASON_BUSY -> new BusyException(message, claims(error.getHoldersList()));
      case REASON_LEASE_LOST -> new LeaseLostException(message);
      case REASON_DEADLOCK -> new DeadlockException(message);
      case REASON_INVALID_ARGUMENT -> new InvalidArgumentException(message);
      case REASON_NOT_FOUND -> new NotFoundException(message);
      case REASON_PERMISSION_DENIED -> new PermissionDeniedException(message);
      case REASON_LIMIT_EXCEEDED -> new LimitExceededException(message);
      default -> new UnavailableException(message);
    };
  }

  /** Why a gRPC call ended. Even OK is a failure when more was expected of it. */
  static LockyardException error(Status status, Metadata trailers) {
    String message = firstLine(Objects.requireNonNullElse(status.getDescription(), "it has ended"));
    // The innermost cause is the one that says what is wrong with a certificate or a socket.
    String detail = "";
    for (Throwable cause = status.getCause(); cause != null; cause = cause.getCause()) {
      detail = cause.getMessage() == null ? detail : ": " + firstLine(cause.getMessage());
    }
    message += detail;
    return switch (status.getCode()) {
      case INVALID_ARGUMENT, UNIMPLEMENTED -> new InvalidArgumentException(message);
      case NOT_FOUND -> new NotFoundException(message);
      case PERMISSION_DENIED, UNAUTHENTICATED -> new PermissionDeniedException(message);
      // gRPC also makes this status itself, when a server drops a client that missed a ping.
      case RESOURCE_EXHAUSTED ->
          trailers.containsKey(DETAILS)
              ? new LimitExceededException(message)
              : new UnavailableException(message);
      default -> new UnavailableException(message);
    };
  }

  private static String firstLine(String text) {
    return text.lines().findFirst().orElse("");
  }

  private static List<ClaimInfo> claims(List<Common.Claim> claims) {
    return claims.stream().map(Wire::claim).toList();
  }

  private static ClaimInfo claim(Common.Claim claim) {
    Mode mode =
        switch (claim.getMode()) {
          case MODE_READ -> Mode.READ;
          case MODE_WRITE -> Mode.WRITE;
          default -> null;
        };
    var expiry = claim.getExpireTime();
    return new ClaimInfo(
        claim.getOwner(),
        mode,
        claim.getFencingToken(),
        claim.getValue(),
        Instant.ofEpochSecond(expiry.getSeconds(), expiry.getNanos()),
        claim.getKept(),
        claim.getRevoked());
  }
}
