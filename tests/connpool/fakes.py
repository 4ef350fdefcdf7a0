"""A manager and hooks that record everything and fail on demand."""

import threading
import time
from dataclasses import dataclass

from lockyard_server.connpool import Events


@dataclass(eq=False)
class Connection:
    number: int
    valid: bool = True
    broken: bool = False
    closed: bool = False


class Gate:
    """Makes a manager's method hang from `shut()` until `open()`."""

    def __init__(self):
        self._open = threading.Event()
        self._open.set()
        self._opened = [self._open]
        self.arrivals = []

    def shut(self):
        self._open = threading.Event()
        self._opened.append(self._open)

    def admit_newcomers(self):
        """Let later calls through, and leave those that hang hanging."""
        self.shut()
        self._open.set()

    def open(self):
        for event in self._opened:
            event.set()

    def pass_through(self):
        event = self._open
        self.arrivals.append(time.monotonic())
        event.wait()


class FakeManager:
    def __init__(self):
        self.connecting, self.validating, self.closing = Gate(), Gate(), Gate()
        self.connect_error = None
        self.made = []
        self.most_open = 0
        self._lock = threading.Lock()

    def open_connections(self):
        return [conn for conn in self.made if not conn.closed]

    def connect(self):
        self.connecting.pass_through()
        if error := self.connect_error:
            raise error
        with self._lock:
            conn = Connection(len(self.made))
            self.made.append(conn)
            self.most_open = max(self.most_open, len(self.open_connections()))
        return conn

    def is_valid(self, conn):
        self.validating.pass_through()
        if not conn.valid:
            raise ConnectionResetError

    def has_broken(self, conn):
        return conn.broken

    def close(self, conn):
        self.closing.pass_through()
        conn.closed = True


class Recorder(Events):
    def __init__(self):
        self.connects = self.timeouts = 0
        self.errors, self.closes, self.waits, self.holds, self.leaks = [], [], [], [], []

    def on_connect(self):
        self.connects += 1

    def on_connect_error(self, error):
        self.errors.append(error)

    def on_close(self, reason):
        self.closes.append(reason)

    def on_checkout(self, waited_s):
        self.waits.append(waited_s)

    def on_checkin(self, held_s):
        self.holds.append(held_s)

    def on_timeout(self):
        self.timeouts += 1

    def on_leak(self, held_s, where):
        self.leaks.append((held_s, where))


def borrow(pool, **options):
    """Take a connection, give it back, and say which it was."""
    with pool.connection(**options) as conn:
        return conn


async def borrow_async(pool, **options):
    async with pool.connection_async(**options) as conn:
        return conn
