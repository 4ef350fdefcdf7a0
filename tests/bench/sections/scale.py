"""Large numbers, and long stretches of time."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from tests.bench import rig
from tests.bench.sections.bench import memory_mb, page_of, ratio, row

SOAK_SAMPLES = 30


def leases(bench):
    """100,000 leases of one Go client on one server, held for longer than their TTL."""
    ttl = bench.options.lease_ttl
    keep = {"action": "keep", "workers": 100_000, "ttl": f"{ttl}s", "seconds": ttl + 1}
    scrapes = []
    with ThreadPoolExecutor() as background, bench.server() as server:
        keeping = background.submit(bench.load, server, **keep)
        while wait([keeping], ttl / 12).not_done:
            began = time.perf_counter()
            status, _ = server.get("/metrics")
            scrapes.append((time.perf_counter() - began) * 1000)
            if status != 200:
                raise rig.Failed(f"/metrics answered with status {status}")
        found = keeping.result()
        yield row("lost", None, found["lost"], "leases", most=0)
        yield row("peak memory", None, memory_mb(server, "VmHWM"), "MB", most=500)
    yield row(f"the slowest of {len(scrapes)} scrapes", None, max(scrapes), "ms")
    yield row("taking them all", None, found["acquire_s"], "s")
    yield row("releasing them all", None, found["release_s"], "s")


def waiters(bench):
    """One write lock. Each cycle is one hand-off, so its cost is the inverse of the rate."""
    with bench.server() as server:
        few = bench.load(server, workload="hot")
        yield row("16 workers", few)
        many = bench.load(server, workload="hot", workers=10_000, warm_up=3)
        yield row("10,000 workers", many, ratio(few, many), "x the cost with 16", most=2)


def listing(bench):
    """One page of 100 among a million held locks, through the Python stubs."""
    with bench.server_and_stubs() as (server, rpc):
        rpc.acquire("first", ttl=3600)
        name = "CONCAT(LEFT(name, 1), 'job/', LPAD(n - 1, 6, '0'))"
        for table in ("lockyard_names", "lockyard_claims"):
            bench.multiply(server, table, name=name)
        middle = rpc.locks.List(prefix="job/5").next_page_token
        for what, request in {
            "the first page": {},
            "a page in the middle": {"page_token": middle},
            "a prefix near the end": {"prefix": "job/999"},
        }.items():
            found = bench.repeat(partial(page_of, rpc.locks.List, "locks", 100, **request))
            yield row(what, found, found["p50_ms"], "ms, p50", most=50)


def soak(bench):
    """Workload `fresh` without a break. Flat: the last third stays near the middle third's peak."""
    seconds = bench.options.soak_minutes * 60
    samples = []
    with ThreadPoolExecutor() as background, bench.server() as server:
        flags = {"workload": "fresh", "seconds": seconds, "timeout": seconds + 300}
        running = background.submit(bench.load, server, **flags)
        began = time.monotonic()
        while len(samples) < SOAK_SAMPLES:
            due = began + seconds * (len(samples) + 1) / SOAK_SAMPLES
            if wait([running], due - time.monotonic()).done:
                break
            samples.append(_sizes(bench, server))
            what = f"after {(time.monotonic() - began) / 60:.1f} minutes"
            print(what, samples[-1], file=sys.stderr)
            yield row(what) | samples[-1]
        yield row("all of it", running.result())
    third = len(samples) // 3
    for size in samples[0]:
        middle, last = ([each[size] for each in samples[n * third :][:third]] for n in (1, 2))
        growth = max(last) / max(1, *middle)
        yield row(f"peak of {size}", None, growth, "x the middle third", most=1.1)


def _sizes(bench, server):
    sizes = {"memory_mb": memory_mb(server)}
    for table in ("names", "history"):
        count = f"SELECT COUNT(*) FROM lockyard_{table}"
        sizes[f"{table}_rows"] = bench.database.query(server.db_url, count)[0][0]
    files = bench.database.directory.glob("data/test_*/*.ibd")
    return sizes | {"tables_mb": sum(file.stat().st_size for file in files) / 1e6}
