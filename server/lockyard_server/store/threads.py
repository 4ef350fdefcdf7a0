"""Running blocking work off the event loop.

`run_in_executor` does the same through two futures and a condition, which is a tenth of the time
of a small commit.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Job = tuple[Callable[[], Any], asyncio.Future[Any]]


class Threads:
    """Has as many threads as there have been jobs at once, so no job waits for another."""

    def __init__(self) -> None:
        # The one that finished last is at the end, and its memory is still in the CPU's cache.
        self._idle: list[SimpleQueue[_Job | None]] = []

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="store", daemon=True).start()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        inbox.put((work, future))
        return future

    def close(self) -> None:
        while self._idle:
            self._idle.pop().put(None)

    def _serve(self, inbox: SimpleQueue[_Job | None]) -> None:
        while job := inbox.get():
            work, future = job
            try:
                outcome = future.set_result, work()
            except Exception as error:
                outcome = future.set_exception, error
            self._idle.append(inbox)
            # The loop is closed if the server stopped without waiting for this.
            with suppress(RuntimeError):
                future.get_loop().call_soon_threadsafe(_settle, future, *outcome)


def _settle(future: asyncio.Future[Any], how: Callable[[Any], None], value: object) -> None:
    if not future.cancelled():
        how(value)
