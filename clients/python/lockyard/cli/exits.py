"""Exit statuses, and the one map from errors to them."""

from enum import IntEnum

import click

import lockyard


class Exit(IntEnum):
    """Statuses from the range of sysexits.h, which commands under `run` seldom use."""

    USAGE = 64
    BAD_FILE = 65
    NOT_FOUND = 66
    UNAVAILABLE = 69
    INTERNAL = 70
    LIMIT_EXCEEDED = 71
    DEADLOCK = 73
    IO = 74
    BUSY = 75
    LEASE_LOST = 76
    PERMISSION_DENIED = 77


_STATUSES = {
    lockyard.InvalidArgument: Exit.USAGE,
    lockyard.NotFound: Exit.NOT_FOUND,
    lockyard.Unavailable: Exit.UNAVAILABLE,
    lockyard.LimitExceeded: Exit.LIMIT_EXCEEDED,
    lockyard.Deadlock: Exit.DEADLOCK,
    lockyard.Busy: Exit.BUSY,
    lockyard.LeaseLost: Exit.LEASE_LOST,
    lockyard.PermissionDenied: Exit.PERMISSION_DENIED,
    lockyard.Error: Exit.INTERNAL,
}


class Failure(click.ClickException):
    """An expected failure, with the status that it ends the program with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, or another signal that is to be taken like it."""

    def __init__(self, number: int) -> None:
        self.number = number


def explain(error: Exception) -> tuple[int, str]:
    """The exit status and message for an expected error. Any other is raised again."""
    match error:
        case Failure():
            return error.status, error.message
        case click.UsageError():
            return Exit.USAGE, error.format_message()
        case click.ClickException():
            return error.exit_code, error.format_message()
        case OSError():
            place = f"{error.filename}: " if error.filename else ""
            return Exit.IO, f"{place}{error.strerror or error}"
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    raise error
