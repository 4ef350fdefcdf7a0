package lockyard;

import static org.junit.jupiter.api.Assertions.assertInstanceOf;

import io.grpc.Metadata;
import io.grpc.Status;
import org.junit.jupiter.api.Test;

class WireTest {
  /** This is how grpc-java reports the GOAWAY that a client gets after a long pause. */
  @Test
  void exhaustionIsRetriedUnlessTheServerItselfReportedIt() {
    Metadata trailers = new Metadata();
    assertInstanceOf(UnavailableException.class, Wire.error(Status.RESOURCE_EXHAUSTED, trailers));
    trailers.put(
        Metadata.Key.of("grpc-status-details-bin", Metadata.BINARY_BYTE_MARSHALLER), new byte[0]);
    assertInstanceOf(LimitExceededException.class, Wire.error(Status.RESOURCE_EXHAUSTED, trailers));
  }
}
