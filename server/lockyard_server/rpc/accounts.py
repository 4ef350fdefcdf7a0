"""What each caller has on this server, and whether it may have more.

A caller is an API key's name, or else a connection.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from enum import Enum, auto
from typing import NamedTuple

from ..core import limits
from ..core.errors import Failure, Reason
from ..core.limits import CallerLimits
from ..engine.engine import Engine
from ..engine.ops import LeaseOp
from .floods import TICK_S, FloodGauge
from .ledger import Ledger
from .refusals import Refusals
from .rights import Rights

_FORGET_AFTER_S = 60
_BACKPRESSURE_POLL_S = 0.005
# Reads and administration can each cost as much as a thousand requests for leases.
_ERRANDS_AT_ONCE = 16


class Sort(Enum):
    """Of a gRPC call."""

    CLAIM = auto()
    # It keeps or ends leases, so it has room even when the caller's waits have used up the rest.
    KEEP = auto()
    WATCH = auto()
    ERRAND = auto()


class Flooded(Failure):
    """Until the server has done some work, each further claim would be refused alike."""


def _beyond(flag: str, limit: int, what: str, kind: type[Failure] = Failure) -> Failure:
    message = f"a caller can have at most {limit} {what} on a server (--max-{flag})"
    return kind(Reason.LIMIT_EXCEEDED, message)


def _overloaded(what: str, kind: type[Failure] = Failure) -> Failure:
    message = f"the server is overloaded, and this caller has its share of {what}"
    return kind(Reason.LIMIT_EXCEEDED, message)


class Account:
    """Checks raise Failure."""

    def __init__(self, accounts: "Accounts", name: str) -> None:
        self.name = name
        self.leases = Ledger(accounts.engine, accounts.limits.leases)
        self.errands = asyncio.Semaphore(_ERRANDS_AT_ONCE)
        self.refusals = accounts.refusals
        self.calls = 0
        self.used_s = 0.0
        self._all, self._backlog = accounts, accounts.engine.lanes.backlog
        self._max_requests, self._max_leases = accounts.limits.requests, accounts.limits.leases
        self._turn = asyncio.Lock()
        # The weights of unanswered requests: for claims, for anything else, and those that wait.
        self._claiming = self._keeping = self._waiting = 0
        self._watchers = 0
        self._gauge = FloodGauge()

    def tick(self) -> None:
        if self._gauge.tick(*self._backlog.progress(self), self._backlog.share):
            self._backlog.trim(self, _overloaded("requests in flight"))
        self.leases.recount_if_due(self)

    def admit(self, op: LeaseOp) -> None:
        """`settle` must follow, when it is answered or abandoned."""
        op.account = self
        if op.claims:
            claiming = self._claiming + op.weight
            if (
                claiming - self._waiting > self._max_requests
                or self._gauge.is_flood
                or self._backlog.weight > limits.CROWD_OF_REQUESTS
            ):
                self._check_share(op)
            if claiming + len(self.leases) > self._max_leases and not self._is_repeat(op):
                self.leases.doubt()
                raise _beyond("leases", self._max_leases, "leases, held or asked for,")
            self._claiming = claiming
            return
        # What stands in line behind a claim is its renewal and its release, or else mere repeats.
        if (
            self._backlog.weight > limits.CROWD_OF_REQUESTS
            and self._keeping > 2 * self._claiming + self._backlog.share
            and not self._backlog.goes_first(op)
        ):
            raise _overloaded("requests in flight")
        self._keeping += op.weight

    def _is_repeat(self, op: LeaseOp) -> bool:
        return (op.keys[0], op.lease_id) in self.leases or self._all.engine.waiters.is_repeat(op)

    def _check_share(self, op: LeaseOp) -> None:
        in_flight = self._claiming - self._waiting
        if in_flight + op.weight > self._max_requests:
            kind = Flooded if in_flight >= self._max_requests else Failure
            failure = _beyond("requests", self._max_requests, "requests in flight", kind)
        elif in_flight >= self._backlog.share:
            failure = _overloaded("requests in flight", Flooded)
        else:
            return
        self._gauge.refused = True
        raise failure

    def settle(self, op: LeaseOp) -> None:
        """It loses its sink, so that nothing can settle it twice."""
        op.sink = None
        if op.claims:
            self._claiming -= op.weight
        else:
            self._keeping -= op.weight

    def start_waiting(self, weight: int) -> Failure | None:
        self._waiting += weight
        self._all.waiting += weight
        if self._waiting > self._all.limits.waiters:
            return _beyond("waiters", self._all.limits.waiters, "waiters")
        if self._all.waiting > limits.CROWD_OF_WAITERS and self._waiting > limits.SMALL_SHARE:
            return _overloaded("waiters")
        return None

    def stop_waiting(self, weight: int) -> None:
        self._waiting -= weight
        self._all.waiting -= weight

    def count_call(self, sort: Sort, weight: int) -> None:
        """Before a call, and with the weight's negative after it."""
        if weight > 0:
            self._check_call(sort, self.calls + weight)
        self.calls += weight
        self._all.calls += weight
        if sort is Sort.WATCH:
            self._watchers += 1 if weight > 0 else -1

    def _check_call(self, sort: Sort, calls: int) -> None:
        most = limits.MAX_CALLS_PER_CALLER
        if calls > (2 * most if sort is Sort.KEEP else most):
            message = f"a caller can have at most {most} calls open on a server: use the stream"
            raise Failure(Reason.LIMIT_EXCEEDED, message)
        crowd = limits.CROWD_OF_CALLS * (2 if sort is Sort.KEEP else 1)
        if self._all.calls > crowd and calls > limits.SMALL_SHARE:
            raise _overloaded("open calls")
        if sort is Sort.WATCH and self._watchers >= self._all.limits.watchers:
            raise _beyond("watchers", self._all.limits.watchers, "watchers")

    @property
    def watchers(self) -> int:
        return self._watchers

    @property
    def must_pause(self) -> bool:
        """Renewals and releases are never refused. Rather, the caller's streams are not read."""
        return self._backlog.has_share_of_urgent(self)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a moment's work. Callers get one each in rotation, and the loop runs in between."""
        async with self._turn:
            while self.must_pause:
                await asyncio.sleep(_BACKPRESSURE_POLL_S)
            async with self._all.turn:
                yield
                await asyncio.sleep(0)


class Caller(NamedTuple):
    rights: Rights
    account: Account


class Accounts:
    def __init__(self, engine: Engine, caller_limits: CallerLimits) -> None:
        self.engine, self.limits = engine, caller_limits
        self.refusals = Refusals(engine)
        self.turn = asyncio.Lock()
        # Of all callers together.
        self.calls = self.waiting = 0
        self._by_name: dict[str, Account] = {}

    @contextmanager
    def call(self, name: str, sort: Sort, weight: int) -> Iterator[Account]:
        account = self._by_name.get(name) or Account(self, name)
        account.count_call(sort, weight)
        self._by_name[name] = account
        try:
            yield account
        finally:
            account.count_call(sort, -weight)
            account.used_s = self.engine.clock.monotonic()
            if not (account.calls or account.leases):
                del self._by_name[name]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self.refusals.report()
            # gRPC does not say when a connection closes.
            gone_s = self.engine.clock.monotonic() - _FORGET_AFTER_S
            for name, account in list(self._by_name.items()):
                if account.calls or account.used_s > gone_s:
                    account.tick()
                else:
                    del self._by_name[name]
