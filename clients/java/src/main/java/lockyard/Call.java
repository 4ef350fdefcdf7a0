package lockyard;

import lockyard.v1.LockOuterClass;
import lockyard.v1.LockOuterClass.Result;

/** A request on the stream. */
final class Call extends Request<Result> {
  /** Writes one attempt into a message. */
  interface Writer {
    void write(LockOuterClass.Call.Builder message, boolean repeated);
  }

  private final Writer writer;
  private Connection connection;
  private long tag;

  Call(Writer writer) {
    this.writer = writer;
  }

  @Override
  void send(Connection connection) {
    var message = LockOuterClass.Call.newBuilder();
    writer.write(message, attempts > 1);
    this.connection = connection;
    tag = connection.add(this, message);
  }

  @Override
  void stop() {
    if (connection != null) {
      connection.forget(tag);
      connection = null;
    }
  }
}
