"""Telling the operator who is turned away, in few lines however often it happens."""

from collections import Counter

import structlog

from ..core.errors import Failure
from ..engine.engine import Engine

log = structlog.get_logger()

_REPORT_EVERY_S = 10
_CALLERS_REPORTED = 20


class Refusals:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._counts: Counter[str] = Counter()
        self._causes: dict[str, str] = {}
        self._quiet_until_s = 0.0

    def note(self, caller: str, failure: Failure, count: int = 1) -> None:
        totals = self._engine.metrics.refusals
        if failure.reason not in totals:
            return
        totals[failure.reason] += count
        if caller in self._counts or len(self._counts) < _CALLERS_REPORTED:
            self._counts[caller] += count
            self._causes[caller] = failure.message

    def report(self) -> None:
        now_s = self._engine.clock.monotonic()
        if self._counts and now_s >= self._quiet_until_s:
            self._quiet_until_s = now_s + _REPORT_EVERY_S
            for caller, count in self._counts.items():
                cause = self._causes.pop(caller)
                log.warning("refused requests", caller=caller, count=count, latest_cause=cause)
            self._counts.clear()
