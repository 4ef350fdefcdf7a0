"""Real servers and clients on a simulated database, clock and network. See docs/testing.md."""
