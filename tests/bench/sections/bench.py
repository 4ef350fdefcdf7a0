"""What a section works with. A section yields the rows of its table."""

import sys
from contextlib import closing, contextmanager

from tests.bench import rig
from tests.harness.rpc import Rpc

PYTHON_LOAD = [sys.executable, "-m", "tests.bench.python_load"]


class Bench:
    def __init__(self, database, options):
        self.database, self.options, self.seconds = database, options, options.seconds

    def server(self, *flags):
        return rig.lockyard(self.database, *flags)

    @contextmanager
    def server_and_stubs(self, *flags):
        with self.server(*flags) as server, closing(Rpc(server.address)) as rpc:
            yield server, rpc

    def load(self, *servers, **flags):
        return rig.load(*servers, **{"seconds": self.seconds} | flags)

    def repeat(self, step):
        return rig.repeat(step, self.seconds)

    def multiply(self, server, table, **changed):
        """Add a million copies of a table's one row, changed by SQL in which `n` counts them.

        Through a server that would take minutes.
        """
        with self.database.connect(server.db_url, read_timeout=600) as db, db.cursor() as cursor:
            if cursor.execute(f"SELECT * FROM {table}") != 1:
                raise rig.Failed(f"{table} should have one row to copy")
            columns = ", ".join(changed.get(name, name) for name, *_ in cursor.description)
            cursor.execute(
                f"INSERT INTO {table} WITH RECURSIVE "
                "k(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM k WHERE i < 999) "
                f"SELECT {columns} FROM {table}, "
                "(SELECT a.i * 1000 + b.i + 1 AS n FROM k a, k b) numbers ORDER BY n"
            )
            cursor.execute(f"ANALYZE TABLE {table}")


def row(what, figures=None, figure=None, unit="", *, least=None, most=None):
    """`figures` are a load's; `figure` is what to look at, and may have a target."""
    found = {"what": what}
    if figures:
        found |= {key: figures[key] for key in ("cycles_per_s", "p50_ms", "p99_ms")}
    if figure is not None:
        found |= {"figure": figure, "unit": unit}
    if least is not None:
        found |= {"target": f">= {least}", "met": "yes" if figure >= least else "NO"}
    if most is not None:
        found |= {"target": f"<= {most}", "met": "yes" if figure <= most else "NO"}
    return found


def ratio(figures, other):
    return figures["cycles_per_s"] / other["cycles_per_s"]


def memory_mb(server, field="VmRSS"):
    """Resident now, or with VmHWM at its peak."""
    with open(f"/proc/{server.process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6


def page_of(call, field, expected, **request):
    """Fetch a page of a listing, which must be as full as expected."""
    if (found := len(getattr(call(**request), field))) != expected:
        raise rig.Failed(f"{request} gave {found} {field}, not {expected}")
