"""The connection pool's events as metrics and log lines."""

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ..connpool import ConnectionPool, Events
from ..engine.metrics import SECONDS
from ..store.session import Session

log = structlog.get_logger()


class ConnectionEvents(Events):
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"lockyard_db_connection_{name}", meaning, registry=registry)

        self._registry = registry
        self._opened = counter("opens", "Database connections opened.")
        self._errors = counter("errors", "Failed attempts to connect to the database.")
        self._timeouts = counter("timeouts", "Times that no connection could be had.")
        self._leaks = counter("leaks", "Connections kept out beyond the leak threshold.")
        self._waits = Histogram(
            "lockyard_db_connection_wait_seconds",
            "Time spent waiting for a database connection.",
            buckets=SECONDS,
            registry=registry,
        )

    def export_state(self, pool: ConnectionPool[Session], max_size: int) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"lockyard_db_{name}", meaning, labels, registry=self._registry)

        connections = gauge("connections", "Open database connections.", "state")
        connections.labels("idle").set_function(lambda: pool.state().idle)
        connections.labels("in_use").set_function(lambda: pool.state().in_use)
        gauge("connections_max", "The most connections that this server opens.").set(max_size)
        waiters = gauge("connection_waiters", "Threads that wait for a database connection.")
        waiters.set_function(lambda: pool.state().waiting)

    def on_connect(self) -> None:
        self._opened.inc()

    def on_connect_error(self, error: Exception) -> None:
        self._errors.inc()

    def on_checkout(self, waited_s: float) -> None:
        self._waits.observe(waited_s)

    def on_timeout(self) -> None:
        self._timeouts.inc()

    def on_leak(self, held_s: float, where: str) -> None:
        self._leaks.inc()
        log.warning(
            "a database connection has not come back", seconds=round(held_s, 1), taken=where
        )
