"""What the pool asks of its user, and what it tells them."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

C = TypeVar("C")

CloseReason = Literal[
    "broken", "interrupted", "invalid", "expired", "idle", "discarded", "surplus", "closed"
]


class Manager(Protocol[C]):
    """Opens, checks and closes one kind of connection.

    Only `has_broken` runs on the borrower's thread. The others run on the pool's own threads and
    may block, but should have timeouts: the pool can stop waiting for a call, not end it.
    """

    def connect(self) -> C:
        """Open a connection and apply every setting that borrowers rely on."""

    def is_valid(self, conn: C, /) -> None:
        """Raise if an idle connection no longer works."""

    def has_broken(self, conn: C, /) -> bool:
        """Say, without I/O, whether a returned connection is unfit for the next borrower."""

    def close(self, conn: C, /) -> None:
        """Close a connection, which may be dead already. Errors are ignored."""


class Events:
    """Hooks to override. They run on any thread, outside the pool's lock, and must be quick.

    An exception from a hook is logged and otherwise ignored.
    """

    def on_connect(self) -> None:
        """A connection was opened."""

    def on_connect_error(self, error: Exception) -> None:
        """An attempt to connect failed or outlasted io_timeout."""

    def on_close(self, reason: CloseReason) -> None:
        """A connection was closed."""

    def on_checkout(self, waited_s: float) -> None:
        """A connection was lent."""

    def on_checkin(self, held_s: float) -> None:
        """A connection came back."""

    def on_timeout(self) -> None:
        """A checkout is about to raise `PoolTimeout`."""

    def on_leak(self, held_s: float, where: str) -> None:
        """A connection taken at `where` has been out for leak_threshold. Once per checkout."""


@dataclass(frozen=True, kw_only=True)
class PoolState:
    size: int
    """Open connections: idle, in use, or being validated or closed."""
    idle: int
    in_use: int
    waiting: int


class PoolTimeout(Exception):
    """No connection could be had in time."""

    def __init__(self, message: str, last_error: Exception | None = None) -> None:
        super().__init__(message)
        self.last_error = self.__cause__ = last_error
        """Why the latest attempt to connect failed; None if it did not."""


class PoolClosed(Exception):
    """The pool was closed before or during the checkout."""
