"""Several servers, and a database that is not next door."""

import time
from contextlib import ExitStack, contextmanager

from tests.bench import rig
from tests.bench.sections.bench import memory_mb, ratio, row
from tests.harness.server import Server

SIDECARS = 32


class Delay(rig.Listener):
    READY = "listening"

    def __init__(self, target, round_trip_ms):
        super().__init__()
        self.flags = f"--target-port={target.port}", f"--round-trip={round_trip_ms}ms"

    def command(self):
        rig.make("build-bench")
        return [rig.BUILT / "delay", f"--port={self.port}", *self.flags]


@contextmanager
def distant(bench, url, round_trip_ms):
    """A server behind a delay, and the time that a trivial query really takes from there."""
    with Delay(bench.database, round_trip_ms) as proxy:
        url = url.replace(bench.database.address, proxy.address)
        with bench.database.connect(url) as db:
            ping = rig.repeat(lambda: db.query("DO 1"), 0.2)
        with Server(url) as server:
            yield server, ping["p50_ms"]


def hand_off(bench):
    """From sending a release until the waiter has its grant. Two workers take turns."""
    with bench.server() as first, Server(first.db_url) as second:
        for where, servers, hold_ms, length in (
            ("the same server", [first], 20, 1),
            ("another server", [first, second], 20, 3),
            ("another server", [first, second], 200, 4),
        ):
            turns = {"workers": 2, "names": "one", "hold": f"{hold_ms}ms"}
            found = bench.load(*servers, seconds=max(1, bench.seconds * length), **turns)
            count = sum(found["cycles_by_server"])
            for rank, most in {"p50": 5, "p99": 50}.items():
                what = f"{where}, after about {hold_ms} ms, {rank} of {count}"
                target = most if second in servers else None
                yield row(what, None, found[f"hand_off_{rank}_ms"], "ms", most=target)


def delay(bench):
    """Workload `shared` with more time for each round trip to the database."""
    with bench.server() as server:
        direct = bench.load(server, workload="shared")
    yield row("direct", direct)
    for added_ms, least in ((0, None), (1, 0.5), (2, None)):
        with distant(bench, bench.database.create_schema(), added_ms) as (server, ping_ms):
            found = bench.load(server, workload="shared")
        what = f"through a proxy that adds {added_ms} ms (a query takes {ping_ms:.2f})"
        yield row(what, found, ratio(found, direct), "x direct", least=least)


def sidecars(bench):
    """32 servers on one database, each with a client of its own."""
    with ExitStack() as stack:
        first = stack.enter_context(bench.server())
        near = [first, *(stack.enter_context(Server(first.db_url)) for _ in range(SIDECARS - 1))]
        yield from _idle(bench, near)
        far, ping_ms = stack.enter_context(distant(bench, first.db_url, 5))
        fleets = {"32 servers": near, f"one of them {ping_ms:.1f} ms away": [*near[1:], far]}
        for target, flags in {
            "32 workers, one lock": {"workers": 32, "names": "one"},
            "64 workers, 8 slots": {"workers": 64, "slots": 8},
        }.items():
            alone = bench.load(first, **flags)
            yield row(f"{target}: one server", alone)
            for name, servers in fleets.items():
                found = bench.load(*servers, warm_up=1, seconds=bench.seconds * 3, **flags)
                what, cycles = f"{target}: {name}", found["cycles_by_server"]
                yield row(what, found, ratio(found, alone), "x one server", least=0.25)
                unit = f"cycles; the mean is {sum(cycles) / len(cycles):.0f}"
                yield row(f"{what}, the least served", None, min(cycles), unit, least=1)


def _idle(bench, servers):
    def statements():
        cursor.execute("SHOW GLOBAL STATUS LIKE 'Questions'")
        return int(cursor.fetchone()[1]), time.monotonic()

    with bench.database.connect(bench.database.admin_url) as db, db.cursor() as cursor:
        # The last to start needs a moment to settle.
        time.sleep(1)
        before, began = statements()
        time.sleep(bench.seconds * 4)
        after, ended = statements()
    # One of them was the second count.
    rate = (after - before - 1) / (ended - began) / len(servers)
    yield row("idle: queries of each", None, rate, "a second", most=1)
    yield row("idle: memory of the largest", None, max(map(memory_mb, servers)), "MB", most=100)
