"""The pool's books and every decision about them: no I/O, no threads, time as an argument."""

import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Generic, Literal

from ._config import PoolConfig
from ._interface import C, CloseReason, PoolState

# A call that outlasts io_timeout keeps its thread. With this many stuck, connecting pauses until
# one returns, so that a manager without timeouts cannot use up the process's threads.
MAX_STUCK_JOBS = 64

JobKind = Literal["connect", "validate", "close"]


@dataclass(eq=False, slots=True)
class Entry(Generic[C]):
    """An open connection. It is in exactly one place: idle, with a borrower, or with a job."""

    conn: C
    generation: int
    expires_at: float
    idle_since: float
    trusted_until: float


@dataclass(eq=False, slots=True)
class Job(Generic[C]):
    """One call to the manager."""

    kind: JobKind
    generation: int
    deadline: float
    entry: Entry[C] | None  # what to validate or close
    reason: CloseReason | None  # why to close it


class Borrower(Generic[C]):
    """One checkout, first as a place in the queue and then as a loan."""

    fail_fast: bool
    # Tells a waiter that it has left the queue; false if nobody is there to hear it.
    wake: Callable[[], bool]
    entry: Entry[C] | None = None
    lent_at = 0.0
    leak_reported = False
    code: CodeType
    line: int

    def where(self) -> str:
        return f"{self.code.co_filename}:{self.line} in {self.code.co_qualname}"


class Ledger(Generic[C]):
    """The caller serialises access, runs each job passed to `start`, and reports its end."""

    def __init__(self, config: PoolConfig, start: Callable[[Job[C]], None]) -> None:
        self._config = config
        self._start = start
        self._idle: list[Entry[C]] = []  # most recently used last
        self._borrowers: set[Borrower[C]] = set()
        self._waiters: deque[Borrower[C]] = deque()
        self._jobs: set[Job[C]] = set()
        self._stuck: set[Job[C]] = set()  # overdue, and no longer counted toward max_size
        self._generation = 0  # connections of an earlier one are never lent again
        self._backoff_s = config.min_backoff
        self._retry_at = float("-inf")
        self.last_error: Exception | None = None
        self.closed = False

    def state(self) -> PoolState:
        return PoolState(
            size=self._slots_taken() - self.running("connect"),
            idle=len(self._idle),
            in_use=len(self._borrowers),
            waiting=len(self._waiters),
        )

    def running(self, kind: JobKind) -> int:
        return sum(job.kind == kind for job in self._jobs)

    def finished(self) -> bool:
        return self.closed and not self._slots_taken() and not self._stuck

    # Borrowers

    def lend_at_once(self, borrower: Borrower[C], now: float) -> bool:
        """The fast path: nobody to overtake, and nothing to ask the manager."""
        if self._waiters or not self._top_is_ready(now):
            return False
        self._lend(borrower, self._idle.pop(), now)
        return True

    def enqueue(self, waiter: Borrower[C], now: float) -> None:
        self._waiters.append(waiter)
        self._settle(now)

    def leave_queue(self, waiter: Borrower[C]) -> None:
        if waiter in self._waiters:
            self._waiters.remove(waiter)

    def withdraw(self, waiter: Borrower[C], now: float) -> None:
        """Undo a checkout that was given up, even if it has just been served."""
        self.leave_queue(waiter)
        if waiter.entry is not None:
            self._shelve(self._end_loan(waiter), now)
            self._settle(now)

    def give_back(self, borrower: Borrower[C], fault: CloseReason | None, now: float) -> None:
        entry = self._end_loan(borrower)
        if fault:
            self._retire(entry, fault, now)
        else:
            entry.idle_since = now
            entry.trusted_until = now + self._config.validate_after
            self._shelve(entry, now)
        if self._waiters:
            self._settle(now)

    # Jobs

    def connected(self, job: Job[C], conn: C, now: float) -> None:
        self._end_job(job)
        self.last_error = None
        self._backoff_s = self._config.min_backoff
        self._retry_at = now
        # Jitter keeps connections opened together from being replaced together.
        expires_at = now + self._config.max_lifetime * random.uniform(0.9, 1)
        entry = Entry(conn, job.generation, expires_at, idle_since=now, trusted_until=now)
        # An overdue attempt is still welcome if there is room: the database may just be slow.
        if self.state().size < self._config.max_size:
            self._offer_proven(entry, now)
        else:
            self._retire(entry, "surplus", now)
        self._settle(now)

    def connect_failed(self, job: Job[C], error: Exception, now: float) -> bool:
        """Return whether this is news; an overdue attempt has been counted as failed already."""
        on_time = self._end_job(job)
        if on_time:
            self._back_off(error, now)
        self._settle(now)
        return on_time

    def validated(self, job: Job[C], entry: Entry[C], valid: bool, now: float) -> None:
        on_time = self._end_job(job)
        if valid and on_time:
            self._offer_proven(entry, now)
        else:
            self._retire(entry, "invalid", now)
            self._retire_untrusted(now)
        self._settle(now)

    def disconnected(self, job: Job[C], now: float) -> None:
        self._end_job(job)
        self._settle(now)

    # The pool as a whole

    def discard_all(self, now: float) -> None:
        self._generation += 1
        while self._idle:
            self._retire_outdated(self._idle.pop(), now)
        self._settle(now)

    def close(self, now: float) -> None:
        self.closed = True
        while self._waiters:
            self._waiters.popleft().wake()
        self.discard_all(now)

    def sweep(self, now: float) -> Exception | None:
        """Act on the passing of time. Return the error of a connect that this timed out."""
        timed_out = None
        for job in [job for job in self._jobs if now >= job.deadline]:
            self._jobs.remove(job)
            self._stuck.add(job)
            if job.kind == "connect":
                timed_out = TimeoutError(f"connecting took over {self._config.io_timeout:g} s")
                self._back_off(timed_out, now)
            elif job.kind == "validate":
                self._retire_untrusted(now)
        self._retire_idle(lambda entry: now >= entry.expires_at, "expired", now)
        unused_since = now - self._config.idle_timeout
        self._retire_idle(
            lambda entry: entry.idle_since <= unused_since and self._shortfall() < 0, "idle", now
        )
        self._settle(now)
        return timed_out

    def new_leaks(self, now: float) -> list[Borrower[C]]:
        lent_before = now - self._config.leak_threshold
        leaks = [b for b in self._borrowers if b.lent_at <= lent_before and not b.leak_reported]
        for borrower in leaks:
            borrower.leak_reported = True
        return leaks

    def next_sweep_at(self, now: float) -> float:
        # Ages are polled, so that the fast path never has to wake anyone.
        config = self._config
        shortest_age = min(config.max_lifetime, config.idle_timeout, config.leak_threshold)
        times = [now + max(0.01, min(shortest_age / 10, 1)), *(job.deadline for job in self._jobs)]
        if self._retry_at > now:
            times.append(self._retry_at)
        return min(times)

    # Decisions

    def _settle(self, now: float) -> None:
        """Serve waiters in order, and start whatever work the rest of them need."""
        if self.closed:
            return
        while self._waiters and self._top_is_ready(now):
            if self._hand_over(self._idle[-1], now):
                self._idle.pop()
        # A job belongs to no waiter: whichever connection is ready first goes to the head.
        while self._idle and len(self._waiters) > self.running("validate"):
            entry = self._idle.pop()
            if now >= entry.expires_at:
                self._retire(entry, "expired", now)
            else:
                self._begin("validate", now, entry)
        if now < self._retry_at or len(self._stuck) >= MAX_STUCK_JOBS:
            self._turn_away_impatient()
        elif self._wants_connection():
            self._begin("connect", now)

    def _wants_connection(self) -> bool:
        # One at a time, so that a database coming back meets no stampede.
        if self.running("connect") or self._slots_taken() >= self._config.max_size:
            return False
        return len(self._waiters) > self.running("validate") or self._shortfall() > 0

    def _turn_away_impatient(self) -> None:
        if self._borrowers or self.running("validate"):
            return
        for waiter in [waiter for waiter in self._waiters if waiter.fail_fast]:
            self._waiters.remove(waiter)
            waiter.wake()

    def _back_off(self, error: Exception, now: float) -> None:
        self.last_error = error
        self._retry_at = now + self._backoff_s * random.uniform(0.5, 1)
        self._backoff_s = min(2 * self._backoff_s, self._config.max_backoff)

    def _offer_proven(self, entry: Entry[C], now: float) -> None:
        """Lend a connection just opened or validated, however short the settings' times are."""
        entry.trusted_until = now + self._config.validate_after
        if entry.generation != self._generation or not self._hand_over(entry, now):
            self._shelve(entry, now)

    def _shelve(self, entry: Entry[C], now: float) -> None:
        if entry.generation != self._generation:
            self._retire_outdated(entry, now)
        elif now >= entry.expires_at:
            self._retire(entry, "expired", now)
        else:
            self._idle.append(entry)

    def _retire_untrusted(self, now: float) -> None:
        # What killed one idle connection has very likely killed those idle for longer, and
        # finding out could cost a waiter io_timeout for each.
        self._retire_idle(lambda entry: now >= entry.trusted_until, "invalid", now)

    # Bookkeeping

    def _slots_taken(self) -> int:
        return len(self._idle) + len(self._borrowers) + len(self._jobs)

    def _shortfall(self) -> int:
        usable = len(self._idle) + len(self._borrowers) + self.running("validate")
        return self._config.min_idle - usable

    def _top_is_ready(self, now: float) -> bool:
        if not self._idle:
            return False
        entry = self._idle[-1]
        return now < entry.trusted_until and now < entry.expires_at

    def _hand_over(self, entry: Entry[C], now: float) -> bool:
        while self._waiters:
            waiter = self._waiters.popleft()
            # The waiter looks only once it has the pool's lock, so waking first is safe.
            if waiter.wake():
                # Else this would keep a task alive, and its loan, if its loop never runs again.
                del waiter.wake
                self._lend(waiter, entry, now)
                return True
        return False

    def _lend(self, borrower: Borrower[C], entry: Entry[C], now: float) -> None:
        borrower.entry = entry
        borrower.lent_at = now
        self._borrowers.add(borrower)

    def _end_loan(self, borrower: Borrower[C]) -> Entry[C]:
        entry, borrower.entry = borrower.entry, None
        assert entry is not None
        self._borrowers.remove(borrower)
        return entry

    def _retire_idle(
        self, is_due: Callable[[Entry[C]], bool], reason: CloseReason, now: float
    ) -> None:
        for entry in list(self._idle):
            if is_due(entry):
                self._idle.remove(entry)
                self._retire(entry, reason, now)

    def _retire_outdated(self, entry: Entry[C], now: float) -> None:
        self._retire(entry, "closed" if self.closed else "discarded", now)

    def _retire(self, entry: Entry[C], reason: CloseReason, now: float) -> None:
        self._begin("close", now, entry, reason)

    def _begin(
        self,
        kind: JobKind,
        now: float,
        entry: Entry[C] | None = None,
        reason: CloseReason | None = None,
    ) -> None:
        job = Job(kind, self._generation, now + self._config.io_timeout, entry, reason)
        self._jobs.add(job)
        self._start(job)

    def _end_job(self, job: Job[C]) -> bool:
        """Forget a job; return whether it ended before the pool gave up on it."""
        on_time = job in self._jobs
        (self._jobs if on_time else self._stuck).remove(job)
        return on_time
