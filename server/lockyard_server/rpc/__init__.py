"""The gRPC face of the engine: it checks requests, and turns results and failures into messages."""
