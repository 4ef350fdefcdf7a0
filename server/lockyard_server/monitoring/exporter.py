"""The engine's figures in Prometheus's terms."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from lockyard.cli.text import escape

from ..engine.engine import Engine
from ..engine.metrics import Histogram, Series
from .census import Census, Count

_SCRAPE_TIMEOUT_S = 8

_Samples = Iterable[tuple[list[str], float]]


def _label(name: str) -> str:
    """Safe to print. Backslashes are doubled, so that two names never share a label."""
    return escape(name.replace("\\", "\\\\"))


def _gauge(name: str, meaning: str, labels: list[str], samples: _Samples) -> Metric:
    family = GaugeMetricFamily(f"lockyard_{name}", meaning, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _counter(name: str, meaning: str, labels: list[str], samples: _Samples) -> Metric:
    family = CounterMetricFamily(f"lockyard_{name}", meaning, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _histogram(
    name: str, meaning: str, labels: list[str], samples: Iterable[tuple[list[str], Histogram]]
) -> Metric:
    family = HistogramMetricFamily(f"lockyard_{name}", meaning, labels=labels)
    for values, histogram in samples:
        bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        family.add_metric(values, buckets, histogram.total)
    return family


class Exporter(Collector):
    def __init__(self, engine: Engine, census: Census) -> None:
        self._engine, self._census = engine, census
        self._loop = asyncio.get_running_loop()
        self._version = version("lockyard")

    def collect(self) -> list[Metric]:
        """Called on an HTTP thread. The figures belong to the event loop."""
        return asyncio.run_coroutine_threadsafe(self._read(), self._loop).result(_SCRAPE_TIMEOUT_S)

    async def _read(self) -> list[Metric]:
        count = await self._census.take()
        metrics, now_s = self._engine.metrics, self._engine.clock.monotonic()
        locks = {_label(group): series for group, series in metrics.locks.items()}
        pools = {_label(pool): series for pool, series in metrics.pools.items()}
        # Each costs over sixty series, which a sidecar should not export for every pool there is.
        used = {pool: series for pool, series in pools.items() if _is_used(series)}
        return [
            *_claim_families("lock", "group", "acquires", locks, now_s),
            *_claim_families("pool", "pool", "checkouts", used, now_s),
            _expiries("lock", "group", locks),
            _expiries("pool", "pool", pools),
            _counter(
                "pool_cleaning_failures",
                "Cleaning jobs that failed or expired.",
                ["pool"],
                (([pool], series.cleaning_failures) for pool, series in pools.items()),
            ),
            *_shared_families(count),
            _histogram("batch_size", "Requests in a commit.", [], [([], metrics.batch_size)]),
            _histogram(
                "commit_seconds",
                "Time to decide and commit a batch.",
                [],
                [([], metrics.commit_time)],
            ),
            _counter(
                "commit_conflicts",
                "Batches decided again because a name had changed or was locked.",
                [],
                [([], metrics.conflicts)],
            ),
            _counter(
                "refusals",
                "Requests refused for their API key, or past a limit.",
                ["reason"],
                (([reason.name.lower()], count) for reason, count in metrics.refusals.items()),
            ),
            _gauge(
                "backlog",
                "Requests that did not fit into the next batch.",
                [],
                [([], self._engine.lanes.backlog.weight)],
            ),
            _gauge(
                "database_up",
                "Whether the latest use of the database succeeded.",
                [],
                [([], metrics.database_up)],
            ),
            _gauge(
                "grants_paused",
                "Whether grants are held back because a failover may have lost leases.",
                [],
                [([], self._is_paused())],
            ),
            _gauge("build_info", "The server's release.", ["version"], [([self._version], 1)]),
        ]

    def _is_paused(self) -> bool:
        until_us = self._engine.epochs.current.paused_until_us
        return bool(until_us) and until_us > self._engine.clock.earliest_us()


def _is_used(series: Series) -> bool:
    return bool(series.parked or series.outcomes.total() or any(series.hold.counts))


def _expiries(kind: str, label: str, groups: Mapping[str, Series]) -> Metric:
    return _counter(
        f"{kind}_expiries",
        "Leases that ran out without a release.",
        [label],
        (([name], series.expiries) for name, series in groups.items()),
    )


def _claim_families(
    kind: str, label: str, requests: str, groups: Mapping[str, Series], now_s: float
) -> Iterator[Metric]:
    items = groups.items()
    yield _histogram(
        f"{kind}_wait_seconds",
        "Time from a request to its grant.",
        [label],
        (([name], series.wait) for name, series in items),
    )
    yield _histogram(
        f"{kind}_hold_seconds",
        "Time from a grant to its end.",
        [label],
        (([name], series.hold) for name, series in items),
    )
    yield _counter(
        f"{kind}_{requests}",
        "Requests for a grant, by how they ended. A timeout is busy.",
        [label, "outcome"],
        (([name, how], n) for name, series in items for how, n in series.outcomes.items()),
    )
    yield _gauge(
        f"{kind}_waiters",
        "Requests that wait on this server.",
        [label],
        (([name], len(series.parked)) for name, series in items),
    )
    yield _gauge(
        f"{kind}_longest_wait_seconds",
        "How long the oldest of the requests that wait on this server has waited.",
        [label],
        (([name], now_s - next(iter(series.parked.values()), now_s)) for name, series in items),
    )


def _shared_families(count: Count | None) -> Iterator[Metric]:
    holders, pools = count or ({}, [])
    yield _gauge(
        "reporter",
        "Whether this server exports the figures that live in the database.",
        [],
        [([], count is not None)],
    )
    yield _gauge(
        "lock_holders",
        "Live leases on locks.",
        ["mode"],
        (([mode.name.lower()], number) for mode, number in holders.items()),
    )
    for field, meaning in (
        ("size", "A slot pool's max_size, or a resource pool's resources."),
        ("in_use", "Slots or resources checked out."),
        ("available", "Slots or resources that could be lent now."),
    ):
        samples = [([_label(pool.name)], getattr(pool, field)) for pool in pools]
        yield _gauge(f"pool_{field}", meaning, ["pool"], samples)
    yield _gauge(
        "pool_resources",
        "Resources by state.",
        ["pool", "state"],
        (
            ([_label(pool.name), state], number)
            for pool in pools
            for state, number in sorted(pool.resources_by_state.items())
        ),
    )
