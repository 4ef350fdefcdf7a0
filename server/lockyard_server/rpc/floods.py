"""Telling a flood from a burst.

A burst is served in full, however long that takes. A caller that goes on sending more than it can
be served would only fill its line with requests that are stale by their turn. So it is held to a
short line until it eases off, and the server is back to normal soon after.
"""

TICK_S = 0.5
# A line is long if serving it would take this many ticks.
_LONG_TICKS = 4
# It is a flood once a long line has grown, or been full, in this many.
_PATIENCE_TICKS = 20


class FloodGauge:
    def __init__(self) -> None:
        self.is_flood = False
        # A request was refused for lack of room since the last tick.
        self.refused = False
        self._peak = self._rises = 0

    def tick(self, in_line: int, served: int, share: int) -> bool:
        """`served` is since the last tick. Returns whether a flood begins."""
        refused, self.refused = self.refused, False
        if self.is_flood:
            self.is_flood = refused
        elif in_line <= max(_LONG_TICKS * served, share):
            self._peak = self._rises = 0
        # A fixed number of busy workers makes a line that wavers, and sets no new records.
        elif refused or in_line > self._peak + served:
            self._peak, self._rises = max(self._peak, in_line), self._rises + 1
            if self._rises == _PATIENCE_TICKS:
                self.is_flood, self._peak, self._rises = True, 0, 0
                return True
        return False
