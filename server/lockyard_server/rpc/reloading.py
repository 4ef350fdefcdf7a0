"""A value that follows its files.

They are read again and again, which works however they are replaced: in place, by a rename, or by
swapping a link as Kubernetes does.
"""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import structlog

from lockyard._security import read_file

T = TypeVar("T")

log = structlog.get_logger()

_INTERVAL_S = 0.5


class Reloading(Generic[T]):
    def __init__(self, what: str, paths: Sequence[Path], load: Callable[[], T]) -> None:
        """Raises `load`'s ValueError."""
        self._what, self._paths, self._load = what, paths, load
        self._seen = self._tried = self._read()
        self.value = load()

    def _read(self) -> list[bytes] | str:
        try:
            return [read_file(path) for path in self._paths]
        except ValueError as error:
            return str(error)

    async def follow(self, on_change: Callable[[T], None] = lambda _: None) -> None:
        while True:
            await asyncio.sleep(_INTERVAL_S)
            if await asyncio.to_thread(self.refresh):
                on_change(self.value)
                log.info(f"reloaded {self._what}")

    def refresh(self) -> bool:
        """Whether there is a new value."""
        # The first half of a file can be valid, and allow more than the whole does. So a change
        # counts only once it has stood for an interval.
        before, self._seen = self._seen, self._read()
        if self._seen != before or self._seen == self._tried:
            return False
        try:
            value = self._load()
        except ValueError as error:
            self._tried = self._seen
            log.error(f"cannot reload {self._what}; keeping the old ones", cause=str(error))
            return False
        if self._read() != self._seen:
            return False
        self.value, self._tried = value, self._seen
        return True
