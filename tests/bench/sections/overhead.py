"""What Lockyard's own tools cost."""

import sqlite3
import statistics
import sys
import timeit

from sqlalchemy.pool import QueuePool

from lockyard_server.connpool import ConnectionPool, PoolConfig
from tests.bench import rig
from tests.bench.sections.bench import row
from tests.harness.server import LOCKYARD

CHECKOUTS = 20_000


def run(bench):
    """From starting a command until it has ended."""
    yield row("python -c pass", bench.repeat(lambda: rig.run(sys.executable, "-c", "pass")))
    with bench.server() as server:
        command = LOCKYARD, "run", "--server", server.address, "job", "--", "true"
        found = rig.repeat(lambda: rig.run(*command), bench.seconds * 2)
    yield row("lockyard run job -- true", found, found["p50_ms"], "ms, p50", most=250)


class _InMemory:
    def connect(self):
        return sqlite3.connect(":memory:", check_same_thread=False)

    def is_valid(self, conn):
        conn.execute("SELECT 1")

    def has_broken(self, conn):
        return conn.in_transaction

    def close(self, conn):
        conn.close()


def connpool(bench):
    """Checkout and return on one thread, median of 9. QueuePool is spared its rollback."""
    theirs = QueuePool(_InMemory().connect, reset_on_return=None)

    def borrow_ours():
        with ours.connection():
            pass

    def borrow_theirs():
        theirs.connect().close()

    with ConnectionPool(_InMemory(), PoolConfig()) as ours:
        rounds = [
            [timeit.timeit(step, number=CHECKOUTS) for step in (borrow_theirs, borrow_ours)]
            for _ in range(9)
        ]
    theirs.dispose()
    their_s, our_s = (statistics.median(times) / CHECKOUTS for times in zip(*rounds, strict=True))
    yield row("SQLAlchemy's QueuePool", None, their_s * 1e6, "microseconds")
    yield row("ConnectionPool", None, our_s * 1e6, "microseconds")
    yield row("ConnectionPool", None, our_s / their_s, "x QueuePool's time", most=1)
