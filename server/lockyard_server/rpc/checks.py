"""Checking the fields that many requests share. Everything here raises Failure."""

from collections.abc import Mapping
from typing import TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import DecodeError, Message

from ..core import limits
from ..core.claim import Labels
from ..core.errors import Failure, Reason, invalid
from ..core.keys import LOCK, POOL

M = TypeVar("M", bound=Message)

_DEFAULT_PAGE = 100
# Longer than any real wait or lifetime, and short enough that sums of times stay within 64 bits.
_LONGEST_US = 100 * 365 * 86_400 * limits.SECOND_US


def decode(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise invalid(f"the message is no {kind.__name__}, or its text is not UTF-8") from None


def too_many(what: str, limit: int, count: int) -> Failure:
    return Failure(Reason.LIMIT_EXCEEDED, f"at most {limit} {what} are allowed, not {count}")


def name(text: str, what: str) -> str:
    if not 0 < len(text) <= limits.MAX_NAME_CHARS:
        raise invalid(f"{what} must have 1 to {limits.MAX_NAME_CHARS} characters, not {len(text)}")
    return text


def text(value: str, what: str, limit: int = limits.MAX_NAME_CHARS) -> str:
    if len(value) > limit:
        raise invalid(f"{what} can have at most {limit} characters, not {len(value)}")
    return value


def lock_key(lock: str) -> str:
    # Nearly every request comes here, and a good name is spared a call.
    return LOCK + (lock if 0 < len(lock) <= limits.MAX_NAME_CHARS else name(lock, "a lock's name"))


def pool_key(pool: str) -> str:
    return POOL + name(pool, "a pool's name")


def target_key(lock: str, pool: str) -> str:
    return pool_key(pool) if pool else lock_key(lock)


def lease_id(value: str, what: str = "lease_id") -> str:
    if not (0 < len(value) <= limits.MAX_ID_CHARS and value.isascii() and value.isprintable()):
        raise invalid(f"{what} must be 1 to {limits.MAX_ID_CHARS} printable ASCII characters")
    return value


def duration_us(value: Duration, what: str, longest_us: int = _LONGEST_US) -> int:
    seconds, nanos = value.seconds, value.nanos
    total_us = seconds * limits.SECOND_US + nanos // 1000
    if seconds < 0 or not 0 <= nanos < 10**9 or total_us > longest_us:
        most_h = longest_us // (3600 * limits.SECOND_US)
        raise invalid(f"{what} must be from 0 to {most_h} h, not {seconds + nanos / 1e9:g} s")
    return total_us


def ttl_us(value: Duration) -> int:
    total_us = value.seconds * limits.SECOND_US + value.nanos // 1000
    if not limits.MIN_TTL_US <= total_us <= limits.MAX_TTL_US:
        raise invalid(f"ttl must be from 1 s to 24 h, not {total_us / 1e6:g} s")
    return total_us


def labels(values: Mapping[str, str]) -> Labels:
    if len(values) > limits.MAX_LABELS:
        raise too_many("labels", limits.MAX_LABELS, len(values))
    pairs = ((name(k, "a label's key"), text(v, "a label's value")) for k, v in values.items())
    return tuple(sorted(pairs))


def payload(value: str) -> str:
    if (size := len(value.encode())) > limits.MAX_PAYLOAD_BYTES:
        raise too_many("bytes of payload", limits.MAX_PAYLOAD_BYTES, size)
    return value


def page_size(size: int) -> int:
    return min(size or _DEFAULT_PAGE, limits.MAX_PAGE)


def page_token(token: str) -> str:
    """Listings go on after the name that the token is."""
    return text(token, "page_token")
