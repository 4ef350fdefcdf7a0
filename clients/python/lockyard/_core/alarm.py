"""One timer for many deadlines."""

import asyncio
import math
from collections.abc import Callable

# The loop's clock stops while the machine sleeps, so no timer is trusted for longer than this.
_LONGEST_SLEEP_S = 0.5


class Alarm:
    """Rings at or before the earliest time asked for. `ring` finds out what is really due."""

    def __init__(self, now: Callable[[], float], ring: Callable[[], None]) -> None:
        self._now = now
        self._ring = ring
        self._when = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def ring_by(self, when: float) -> None:
        if when < self._when:
            self.cancel()
            now = self._now()
            self._when = min(when, now + _LONGEST_SLEEP_S)
            self._timer = asyncio.get_running_loop().call_later(self._when - now, self._fire)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        self._when = math.inf

    def _fire(self) -> None:
        self.cancel()
        self._ring()
