"""One error for each way to react."""

from collections.abc import Sequence

from lockyard._values import ClaimInfo


class Error(Exception):
    """The base of every error that the client raises."""

    def __init_subclass__(cls) -> None:
        # Tracebacks then show the name that users import.
        if cls.__module__ == __name__:
            cls.__module__ = "lockyard"


class Busy(Error):
    """Not granted in time. `holders` has the first few holders."""

    def __init__(self, message: str, holders: Sequence[ClaimInfo] = ()) -> None:
        super().__init__(message)
        self.holders = tuple(holders)


class LeaseLost(Error):
    """The lease has ended, or may have. Stop the work that it protected."""


class Deadlock(Error):
    """This wait was part of a cycle and was ended. Leases already held are untouched."""


class Unavailable(Error):
    """No server, or no database behind it, answered in time."""


class InvalidArgument(Error):
    """Repeating the call will not help. Nothing was changed."""


class NotFound(Error):
    """No such pool or resource."""


class PermissionDenied(Error):
    """The caller may not do this."""


class LimitExceeded(Error):
    """Past a limit of size or number."""
