"""Loopback ports that stay free while their server is down, so that it can come back on them."""

import random
import socket

HOST = "127.0.0.1"

# Below Linux's ephemeral range (32768 and up), so no outgoing connection can take one.
_CANDIDATES = range(20000, 32000)

# Tests may seed the shared generator, which would make every process try the same ports.
_random = random.SystemRandom()
_reservations = {}


def free_port():
    """Reserve a port against every other test process, until `release_port` or exit."""
    for port in _random.sample(_CANDIDATES, 100):
        # An abstract socket name is a machine-wide lock that dies with its process.
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0lockyard-test-port-{port}")
            with socket.socket() as probe:
                # So that the copy in a child that is just starting cannot keep a server out.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((HOST, port))
        except OSError:
            reservation.close()
        else:
            _reservations[port] = reservation
            return port
    raise RuntimeError("found no free loopback port")


def release_port(port):
    if reservation := _reservations.pop(port, None):
        reservation.close()
