"""Checks of users' arguments. Errors name the argument, and never show text that may be secret."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from lockyard._errors import InvalidArgument, LimitExceeded

_T = TypeVar("_T")

MAX_NAME_CHARS = 255
MAX_NOTE_CHARS = 1024
_MAX_PAYLOAD_BYTES = 65_536
_DAY_S = 86_400
_CENTURY_S = 36_500 * _DAY_S
_ADDRESS = re.compile(r"unix:[^\0]+|(?:\[[\w:.%]+\]|[\w.-]+):(?P<port>\d{1,5})", re.ASCII)


def _wrong_type(value: object, what: str, expected: str) -> InvalidArgument:
    return InvalidArgument(f"{what} must be {expected}, not {type(value).__name__}")


def instance(value: object, what: str, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise _wrong_type(value, what, f"a {kind.__name__}")
    return value


def function(value: object, what: str) -> None:
    if not callable(value):
        raise _wrong_type(value, what, "a function")


def text(value: object, what: str, max_chars: float = MAX_NAME_CHARS) -> str:
    if not isinstance(value, str):
        raise _wrong_type(value, what, "text")
    if len(value) > max_chars:
        raise InvalidArgument(f"{what} has {len(value)} characters; at most {max_chars} fit")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidArgument(f"{what} is not valid Unicode: it has a lone surrogate") from None
    return value


def name(value: object, what: str = "name", max_chars: int = MAX_NAME_CHARS) -> str:
    checked = text(value, what, max_chars)
    if not checked:
        raise InvalidArgument(f"{what} must not be empty")
    return checked


def printable(value: str, max_chars: int) -> str:
    """Text that the client composes itself, made to fit instead of being refused."""
    return value.encode(errors="backslashreplace").decode()[:max_chars]


def payload(value: object) -> str:
    checked = text(value, "payload", math.inf)
    if len(checked.encode()) > _MAX_PAYLOAD_BYTES:
        raise LimitExceeded(f"payload is larger than {_MAX_PAYLOAD_BYTES} bytes")
    return checked


def choice(value: object, what: str, choices: Mapping[str, _T]) -> _T:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{what} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong_type(value, what, "True or False")
    return value


def count(value: object, what: str, least: int = 0, most: int = 2**32 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise _wrong_type(value, what, "a whole number")
    if not least <= value <= most:
        raise InvalidArgument(f"{what} must be from {least} to {most}")
    return value


def token(value: object) -> int:
    return count(value, "fencing_token", 1, 2**64 - 1)


def seconds(value: object, what: str, least: float = 0, most: float = _CENTURY_S) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _wrong_type(value, what, "seconds or a timedelta")
    if not least <= value <= most:
        raise InvalidArgument(f"{what} must be from {least} to {most} seconds, not {value}")
    return float(value)


def ttl(value: object) -> float:
    return seconds(value, "ttl", 1, _DAY_S)


def at_least(value: object) -> float:
    return seconds(value, "at_least", 0, _DAY_S)


def timeout(value: object) -> float:
    """Infinite for a wait without end."""
    return math.inf if value is None or value == math.inf else seconds(value, "timeout")


def items(value: object, what: str) -> list[Any]:
    # Text is iterable too, but nobody means its characters.
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise _wrong_type(value, what, "a list")
    return list(value)


def labels(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise _wrong_type(value, "labels", "a mapping")
    return {name(key, "a label's key"): text(value[key], f"label {key!r}") for key in value}


def addresses(value: object) -> list[str]:
    given = value.split(",") if isinstance(value, str) else items(value, "address")
    found = [text(address, "address", math.inf).strip() for address in given]
    if not found:
        raise InvalidArgument("address must name at least one server")
    for address in found:
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match["port"] or 1) < 65536:
            # A database URL given by mistake has a password in it.
            shown = "a URL" if "@" in address else repr(address)
            raise InvalidArgument(f"a server's address must be HOST:PORT or unix:PATH, not {shown}")
    return list(dict.fromkeys(found))
