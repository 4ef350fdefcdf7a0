"""The public pool, and how threads and tasks wait for a connection and give it back."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Generic, Self

from ._config import PoolConfig, check_seconds
from ._interface import C, CloseReason, Events, Manager, PoolClosed, PoolState, PoolTimeout
from ._keeper import Keeper, fire
from ._ledger import Borrower


class ConnectionPool(Generic[C]):
    """Lends a manager's connections, first come, first served, to threads and tasks alike.

    Creating it does no I/O: min_idle connections are opened in the background.
    """

    def __init__(
        self, manager: Manager[C], config: PoolConfig | None = None, events: Events | None = None
    ) -> None:
        self._keeper = Keeper(manager, config or PoolConfig(), events or Events())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def connection(
        self, timeout: float | None = None, *, fail_fast: bool = False
    ) -> AbstractContextManager[C, None]:
        """Borrow a connection for a `with` block.

        Raises `PoolTimeout` after `timeout` seconds (default: connection_timeout). With
        `fail_fast` it does so as soon as connecting fails while no connection can come back.
        """
        return _ThreadCheckout(self._keeper, timeout, fail_fast)

    def connection_async(
        self, timeout: float | None = None, *, fail_fast: bool = False
    ) -> AbstractAsyncContextManager[C, None]:
        """The same for `async with`. It never blocks the loop and may be cancelled at any time."""
        return _TaskCheckout(self._keeper, timeout, fail_fast)

    def state(self) -> PoolState:
        with self._keeper.lock:
            return self._keeper.ledger.state()

    def discard_all(self) -> None:
        """Drop idle connections now and lent ones on their return, as after a failover."""
        with self._keeper.lock:
            self._keeper.ledger.discard_all(monotonic())

    def close(self) -> None:
        """Fail waiters with `PoolClosed` and close idle connections, waiting up to io_timeout.

        Lent connections are closed on their return.
        """
        self._keeper.close()


class _Checkout(Borrower[C]):
    """Everything about a checkout except how it sleeps."""

    _asked_at: float | None = None

    def __init__(self, keeper: Keeper[C], timeout: float | None, fail_fast: bool) -> None:
        if timeout is None:
            timeout = keeper.config.connection_timeout
        else:
            check_seconds("timeout", timeout, zero_ok=True)
        self._keeper = keeper
        self._timeout_s = timeout
        self.fail_fast = fail_fast
        # A whole traceback would cost many times as much as the checkout itself.
        caller = sys._getframe(2)
        self.code = caller.f_code
        self.line = caller.f_lineno

    def _take_at_once(self) -> bool:
        if self._asked_at is not None:
            raise RuntimeError("a checkout can be entered only once: ask the pool for another")
        keeper = self._keeper
        with keeper.lock:
            self._asked_at = now = monotonic()
            return keeper.ledger.lend_at_once(self, now)

    @contextmanager
    def _queued(self, wake: Callable[[], bool]) -> Iterator[None]:
        """Stand in the queue while the body sleeps. Afterwards, hold a connection or raise."""
        keeper, ledger = self._keeper, self._keeper.ledger
        self.wake = wake
        try:
            with keeper.lock:
                if ledger.closed:
                    raise PoolClosed("the connection pool is closed")
                ledger.enqueue(self, monotonic())
            yield
            with keeper.lock:
                if self.entry is not None:
                    return
                ledger.leave_queue(self)
                error = self._why_unserved()
        except GeneratorExit:
            # The garbage collector sends this, possibly while this very thread has the lock.
            keeper.defer(self._withdraw)
            raise
        except BaseException:
            self._withdraw()
            raise
        if isinstance(error, PoolTimeout):
            fire(keeper.events.on_timeout)
        raise error

    def _why_unserved(self) -> PoolClosed | PoolTimeout:
        ledger = self._keeper.ledger
        if ledger.closed:
            return PoolClosed("the connection pool was closed")
        if ledger.last_error is not None:
            return PoolTimeout(f"cannot connect: {ledger.last_error}", ledger.last_error)
        return PoolTimeout(
            f"no connection within {self._timeout_s:g} s"
            f" ({ledger.state().in_use} of {self._keeper.config.max_size} in use)"
        )

    def _withdraw(self) -> None:
        with self._keeper.lock:
            self._keeper.ledger.withdraw(self, monotonic())

    def _accept(self) -> C:
        assert self.entry is not None
        assert self._asked_at is not None
        try:
            fire(self._keeper.events.on_checkout, self.lent_at - self._asked_at)
        except BaseException:
            self._withdraw()
            raise
        return self.entry.conn

    def _leave(self, raised: type[BaseException] | None) -> None:
        assert self.entry is not None
        if raised is None or issubclass(raised, Exception):
            fault: CloseReason | None = "broken"
            try:
                if not self._keeper.manager.has_broken(self.entry.conn):
                    fault = None
            except Exception:
                pass  # A manager that cannot tell has not vouched for the connection.
            finally:
                self._give_back(fault)
        elif raised is GeneratorExit:
            self._keeper.defer(partial(self._give_back, "interrupted"))  # as in _queued
        else:
            # Cancellation and Ctrl-C strike anywhere, and a cancelled task's worker thread may
            # still be using the connection, so the manager's opinion is not enough.
            self._give_back("interrupted")

    def _give_back(self, fault: CloseReason | None) -> None:
        keeper = self._keeper
        with keeper.lock:
            now = monotonic()
            keeper.ledger.give_back(self, fault, now)
        fire(keeper.events.on_checkin, now - self.lent_at)


class _ThreadCheckout(_Checkout[C]):
    def __enter__(self) -> C:
        if not self._take_at_once():
            woken = threading.Event()

            def wake() -> bool:
                woken.set()
                return True

            with self._queued(wake):
                woken.wait(self._timeout_s)
        return self._accept()

    def __exit__(self, raised: type[BaseException] | None, *details: object) -> None:
        self._leave(raised)


class _TaskCheckout(_Checkout[C]):
    async def __aenter__(self) -> C:
        if not self._take_at_once():
            loop = asyncio.get_running_loop()
            woken = asyncio.Event()

            def wake() -> bool:
                with suppress(RuntimeError):  # The loop was closed with this task still waiting.
                    loop.call_soon_threadsafe(woken.set)
                    return True
                return False

            timer = loop.call_later(self._timeout_s, woken.set)
            try:
                with self._queued(wake):
                    await woken.wait()
            finally:
                timer.cancel()
        return self._accept()

    async def __aexit__(self, raised: type[BaseException] | None, *details: object) -> None:
        # Nothing is awaited here, so a cancellation cannot cut the return short.
        self._leave(raised)
