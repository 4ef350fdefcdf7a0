"""Finds a server that answers."""

import math
from collections.abc import Sequence

from lockyard._core.alarm import Alarm
from lockyard._core.transport import Connection, OnEnd, OnFrame, Transport
from lockyard.v1 import lock_pb2

_SHORTEST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.5
# After this long without trouble, pauses start short again.
_CALM_S = 2.0
# How long an address has to itself before the next one is tried as well.
_HEAD_START_S = 0.1
_MAX_CANDIDATES = 8


class Backoff:
    """Pauses that grow with the length of an outage, however many callers ask."""

    def __init__(self) -> None:
        self._began = self._latest = -math.inf

    def pause(self, now: float) -> float:
        if now - self._latest > _CALM_S:
            self._began = now
        self._latest = now
        return min(max((now - self._began) / 2, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)


class Dialer:
    """While it runs, greets one address after another with an empty frame.

    A slow candidate is not dropped when the next is tried, so haste costs nothing.
    """

    def __init__(
        self, transport: Transport, addresses: Sequence[str], on_frame: OnFrame, on_end: OnEnd
    ) -> None:
        self._transport = transport
        self._addresses = addresses
        self._callbacks = on_frame, on_end
        self._alarm = Alarm(transport.now, self._dial_if_due)
        self._backoff = Backoff()
        self._next_index = 0
        self._dialed = 0
        self._due = math.inf
        self.candidates: list[Connection] = []

    def start(self, delay: float = 0) -> None:
        if self._due == math.inf:
            self._dialed = 0
            self._due = self._transport.now() + delay
            self._dial_if_due()

    def stop(self, chosen: Connection | None = None) -> None:
        """Close every candidate but `chosen`, whose address will be the last to be tried again."""
        self._due = math.inf
        if chosen is not None:
            self.candidates.remove(chosen)
            self._next_index = self._addresses.index(chosen.address) + 1
        while self.candidates:
            self.candidates.pop().close()

    def abandon(self) -> None:
        """Stop without touching the connections, which belong to another process."""
        self._due = math.inf

    def failed(self, candidate: Connection) -> None:
        self.candidates.remove(candidate)
        candidate.close()
        now = self._transport.now()
        end_of_round = self._dialed % len(self._addresses) == 0
        self._due = min(self._due, now + self._backoff.pause(now) if end_of_round else now)
        self._dial_if_due()

    def _dial_if_due(self) -> None:
        now = self._transport.now()
        if now >= self._due:
            if len(self.candidates) == _MAX_CANDIDATES:
                self.candidates.pop(0).close()
            address = self._addresses[self._next_index % len(self._addresses)]
            self._next_index += 1
            self._dialed += 1
            first_round = self._dialed < len(self._addresses)
            self._due = now + (_HEAD_START_S if first_round else _LONGEST_PAUSE_S)
            candidate = self._transport.connect(address, *self._callbacks)
            candidate.send(lock_pb2.StreamRequest())
            self.candidates.append(candidate)
        self._alarm.ring_by(self._due)
