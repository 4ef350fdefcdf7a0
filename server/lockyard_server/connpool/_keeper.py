"""The pool's background threads: they keep the ledger's time and make its calls to the manager."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Generic, ParamSpec

from ._config import PoolConfig
from ._interface import C, Events, Manager
from ._ledger import Job, Ledger

P = ParamSpec("P")

_log = logging.getLogger(__package__)


def fire(hook: Callable[P, None], /, *args: P.args, **kwargs: P.kwargs) -> None:
    try:
        hook(*args, **kwargs)
    except Exception:
        _log.exception("a connection pool event hook raised")


class Keeper(Generic[C]):
    """One thread keeps time. Each call to the manager gets another, since any of them may hang."""

    def __init__(self, manager: Manager[C], config: PoolConfig, events: Events) -> None:
        self.manager = manager
        self.config = config
        self.events = events
        # Guards the ledger. Neither the manager nor a hook is ever called with it held.
        self.lock = threading.Lock()
        self.ledger: Ledger[C] = Ledger(config, lambda job: self.defer(partial(self._spawn, job)))
        self._job_ended = threading.Condition(self.lock)
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        threading.Thread(target=self._keep_time, name="connpool", daemon=True).start()

    def defer(self, action: Callable[[], None]) -> None:
        """Run `action` on the keeper's thread. Safe anywhere, even in the garbage collector."""
        self._inbox.put(action)

    def close(self) -> None:
        ledger = self.ledger
        with self.lock:
            ledger.close(monotonic())
            self._wake()
            self._job_ended.wait_for(lambda: not ledger.running("close"), self.config.io_timeout)

    def _wake(self) -> None:
        self.defer(lambda: None)

    def _keep_time(self) -> None:
        while True:
            with self.lock:
                now = monotonic()
                timed_out = self.ledger.sweep(now)
                leaks = self.ledger.new_leaks(now)
                next_sweep_at = self.ledger.next_sweep_at(now)
                if self.ledger.finished():
                    return
            if timed_out is not None:
                fire(self.events.on_connect_error, timed_out)
            for borrower in leaks:
                fire(self.events.on_leak, now - borrower.lent_at, borrower.where())
            try:
                action = self._inbox.get(timeout=max(0, next_sweep_at - monotonic()))
            except Empty:
                continue
            action()

    def _spawn(self, job: Job[C]) -> None:
        thread = threading.Thread(target=self._work, args=[job], name="connpool-io", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            # Out of threads. Keeping time badly is better than losing the slot or the keeper.
            self._work(job)

    def _work(self, job: Job[C]) -> None:
        if job.entry is None:
            self._connect(job)
        elif job.reason is None:
            valid = False
            with suppress(Exception):
                self.manager.is_valid(job.entry.conn)
                valid = True
            with self.lock:
                self.ledger.validated(job, job.entry, valid, monotonic())
        else:
            with suppress(Exception):
                self.manager.close(job.entry.conn)
            fire(self.events.on_close, job.reason)
            with self.lock:
                self.ledger.disconnected(job, monotonic())
                self._job_ended.notify_all()
        self._wake()

    def _connect(self, job: Job[C]) -> None:
        try:
            conn = self.manager.connect()
        except Exception as error:
            with self.lock:
                is_news = self.ledger.connect_failed(job, error, monotonic())
            if is_news:
                fire(self.events.on_connect_error, error)
        else:
            fire(self.events.on_connect)
            with self.lock:
                self.ledger.connected(job, conn, monotonic())
