"""The pool's settings and their checks."""

import math
from dataclasses import dataclass

_LONGEST_WAIT_S = 86_400


@dataclass(frozen=True, kw_only=True)
class PoolConfig:
    """Times are seconds. `math.inf` turns off max_lifetime, idle_timeout or leak_threshold."""

    max_size: int = 4
    """The most connections at once, counting those being opened or closed."""
    min_idle: int = 1
    """How many connections stay open without demand. Lent ones count toward it."""
    max_lifetime: float = 1800
    """Connections are replaced at 90 to 100% of this age, but never while lent."""
    idle_timeout: float = 600
    """Connections beyond min_idle are closed after this long unused."""
    connection_timeout: float = 30
    """How long a checkout waits, unless it says otherwise."""
    leak_threshold: float = 60
    """A connection lent for longer is reported to `Events.on_leak`."""
    validate_after: float = 0.5
    """A connection unused for this long is validated before it is lent; 0 means always."""
    io_timeout: float = 5
    """How long one call to the manager may take before the pool goes on without it."""
    min_backoff: float = 0.05
    """The pause after a failed connect. It doubles with each further failure."""
    max_backoff: float = 0.5
    """The longest such pause. Jitter shortens each by up to half."""

    def __post_init__(self) -> None:
        for name, least in ("max_size", 1), ("min_idle", 0):
            count = getattr(self, name)
            if type(count) is not int or count < least:
                raise ValueError(f"{name} must be a whole number, {least} or more, not {count!r}")
        for name in "max_lifetime", "idle_timeout", "leak_threshold":
            check_seconds(name, getattr(self, name), most=math.inf)
        for name in "connection_timeout", "io_timeout", "min_backoff", "max_backoff":
            check_seconds(name, getattr(self, name))
        check_seconds("validate_after", self.validate_after, zero_ok=True, most=math.inf)
        for low, high in ("min_idle", "max_size"), ("min_backoff", "max_backoff"):
            if getattr(self, low) > getattr(self, high):
                raise ValueError(
                    f"{low} ({getattr(self, low)}) must not exceed {high} ({getattr(self, high)})"
                )


def check_seconds(
    name: str, value: object, *, zero_ok: bool = False, most: float = _LONGEST_WAIT_S
) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{name} must be a number of seconds, not {value!r}")
    if value > most:
        raise ValueError(f"{name} must be at most {most} seconds, not {value}")
    if not (value > 0 or (zero_ok and value == 0)):
        least = "0 or more" if zero_ok else "more than 0"
        raise ValueError(f"{name} must be {least} seconds, not {value}")
