"""What goes beyond a plain lock."""

import queue
import time
from functools import partial

import grpc

from tests.bench import rig
from tests.bench.sections.bench import page_of, ratio, row
from tests.harness.rpc import new_id

ONE = {"names": "one"}
CYCLES = {
    "plain lock, 64 workers": {},
    "2 names at once": {"action": "multi", "count": 2},
    "1,000 names at once, 1 worker": {"action": "multi", "count": 1000, "workers": 1},
    "read, upgrade, downgrade": {"action": "convert"},
    "lock, re-enter": {"action": "reenter"},
    "at_least, new names": {"action": "at-least", "names": "fresh"},
    "lock, check its token": {"action": "check"},
    "lock, revoke": {"action": "revoke"},
    "campaign, ask for the leader, 16 workers": {"action": "campaign", "workers": 16, **ONE},
    "own lock, then a common one": {"action": "undeclared", **ONE},
    "the same, declared to the deadlock detector": {"action": "nested", **ONE},
    "1,000 watchers see grant and release, 1 worker": {
        "action": "watch",
        "count": 1000,
        "workers": 1,
        "warm_up": 2,
    },
}


def features(bench):
    """Through the Go client, with 64 workers unless it says otherwise. Cycles end in a release."""
    with bench.server_and_stubs() as (server, rpc):
        for what, flags in CYCLES.items():
            yield row(what, bench.load(server, **{"workers": 64} | flags))
        found = bench.repeat(partial(_deadlock, rpc))
        yield row("from closing a cycle to Deadlock", found, found["p99_ms"], "ms, p99", most=1000)
    yield from _recording(bench)
    yield from _history_queries(bench)


def _deadlock(rpc):
    names = new_id(), new_id()
    leases = [rpc.acquire(name) for name in names]
    waits = []
    for own, lease, other in zip(names, leases, reversed(names), strict=True):
        began = time.perf_counter()
        holding = [{"name": own, "lease_id": lease.lease_id}]
        waits.append(rpc.locks.Acquire.start(name=other, holding=holding))
    ended = queue.SimpleQueue()
    for call in waits:
        call.add_done_callback(ended.put)
    failure = ended.get().exception()
    took = time.perf_counter() - began
    if failure is None or failure.code() != grpc.StatusCode.ABORTED:
        raise rig.Failed(f"a cycle of waits ended in {failure or 'a grant'}")
    for call in waits:
        call.cancel()
    for name, lease in zip(names, leases, strict=True):
        rpc.release(name, lease)
    return took


def _recording(bench):
    with bench.server() as plain, bench.server("--history-all") as recording:
        contenders = {
            server: partial(bench.load, server, workload="shared") for server in (plain, recording)
        }
        default, everything = rig.alternate(contenders, 5).values()
    yield row("256 workers, median of 5", default)
    what = "the same with --history-all"
    yield row(what, everything, ratio(everything, default), "x default", least=0.9)


def _history_queries(bench):
    with bench.server_and_stubs("--history-all") as (server, rpc):
        rpc.release("first", rpc.acquire("first"))
        # 100 entries for each of 10,000 names.
        name = "CONCAT(LEFT(name, 1), 'job/', LPAD(n MOD 10000, 4, '0'))"
        bench.multiply(server, "lockyard_history", id="id + n", name=name)
        queries = {
            "the latest": ({}, 100),
            "one name": ({"name": "job/5000"}, 100),
            "a prefix that all have": ({"prefix": "job/"}, 100),
            "a prefix that a tenth have": ({"prefix": "job/1"}, 100),
            "a prefix that only the oldest has": ({"prefix": "fir"}, 1),
        }
        for what, (target, expected) in queries.items():
            page = partial(page_of, rpc.locks.History, "entries", expected, **target)
            yield row(f"history of a million: {what}", rig.repeat(page, bench.seconds / 3))
