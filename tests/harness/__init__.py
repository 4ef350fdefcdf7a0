"""Real databases, servers and network faults on loopback, for tests and benchmarks."""
