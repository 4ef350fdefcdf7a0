"""Which requests go into which batch.

Batches run side by side in lanes, never two on one name. A name that other servers keep changing,
or have locked, goes to a lane of its own kind, so that it cannot hold up the rest.

Requests go in the order of their arrival while they fit into one batch. Beyond that they join the
backlog, where callers take turns.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from .backlog import Backlog
from .ops import Op

# A batch stops growing at this many requests or names. One request may have more names.
_BATCH_SIZE = 2000
# While there is a backlog, this much of a batch goes to the requests that came before it.
_HEAD_START = 500
_CONFLICTS_BEFORE_LOCKING = 2
_MOST_STRIKES = 4
_TROUBLE_S = 2.0


class Lane(IntEnum):
    # Decides on the cache, and commits if the versions still hold.
    FAST = 0
    # Locks the names, then loads, decides and commits.
    CONTESTED = 1
    # The same, for names that another transaction has kept locked.
    BLOCKED = 2


@dataclass(slots=True)
class _Trouble:
    until_s: float
    strikes: int = 0
    blocked: bool = False


_Batches = dict[Lane, tuple[list[Op], set[str]]]


class _Picking:
    """One batch for each free lane. Requests on one name go in the order offered."""

    def __init__(self, lanes: "Lanes", lane_for: Callable[[Op], Lane]) -> None:
        self.batches: _Batches = {}
        # Names whose requests must wait, because a batch or an earlier request has them.
        self.closed = set(lanes.busy_keys)
        self._busy_lanes, self._lane_for = lanes.busy_lanes, lane_for

    def offer(self, op: Op) -> bool:
        lane, keys, batches = self._lane_for(op), op.keys, self.batches
        fits = lane not in self._busy_lanes and self.closed.isdisjoint(keys)
        for other, (_, taken) in batches.items():
            fits = fits and (other is lane or taken.isdisjoint(keys))
        if not fits:
            self.closed.update(keys)
            return False
        ops, taken = batches.get(lane) or batches.setdefault(lane, ([], set()))
        ops.append(op)
        taken.update(keys)
        return True


class Lanes:
    def __init__(self) -> None:
        self.backlog = Backlog()
        self.busy_keys: set[str] = set()
        self.busy_lanes: set[Lane] = set()
        # In order, and all ahead of the backlog.
        self._next: list[Op] = []
        self._room = _BATCH_SIZE
        # None of them has been put back or passed over.
        self._all_new = True
        self._trouble: dict[str, _Trouble] = {}

    @property
    def pending(self) -> bool:
        return bool(self._next or self.backlog.weight)

    def could_start(self, size: int) -> bool:
        """Whether a batch of this size is waiting for a lane, rather than for its names."""
        return len(self._next) >= size and self.busy_keys.isdisjoint(self._next[0].keys)

    def add(self, op: Op) -> None:
        if self._room > 0:
            self._room -= op.weight
            self._next.append(op)
        else:
            self.backlog.add(op)

    def put_back(self, ops: list[Op]) -> None:
        if ops:
            self._next[:0] = ops
            self._all_new = False

    def take(self) -> Iterator[tuple[Lane, list[Op], set[str]]]:
        """A batch for each free lane that has work."""
        while self.pending and (Lane.FAST not in self.busy_lanes or self._trouble):
            batches = self._pick()
            self._all_new = not self._next
            self._room = 0 if self.backlog.weight else _BATCH_SIZE - len(self._next)
            for lane, (ops, keys) in batches.items():
                self.busy_lanes.add(lane)
                self.busy_keys |= keys
                yield lane, ops, keys
            # Otherwise slow lanes may have had all the room, and the fast one must not idle.
            if not batches or Lane.FAST in self.busy_lanes:
                return

    def _pick(self) -> _Batches:
        ops, self._next = self._next, []
        crowded = self.backlog.weight > 0
        if self._all_new and not (crowded or self._trouble):
            keys = {key for op in ops for key in op.keys}
            if keys.isdisjoint(self.busy_keys):
                return {Lane.FAST: (ops, keys)}
        picking = _Picking(self, self._lane_for)
        room = _HEAD_START if crowded else _BATCH_SIZE
        for op in ops:
            if room > 0 and picking.offer(op):
                # It may have gained the other names of its lease.
                room -= max(op.weight, len(op.keys))
            else:
                picking.closed.update(op.keys)
                self._next.append(op)
        if crowded:
            self.backlog.serve(picking.offer)
        return picking.batches

    def _lane_for(self, op: Op) -> Lane:
        lane = Lane.CONTESTED if op.setbacks >= _CONFLICTS_BEFORE_LOCKING else Lane.FAST
        for key in op.keys:
            if trouble := self._trouble.get(key):
                if trouble.blocked:
                    return Lane.BLOCKED
                if trouble.strikes >= _CONFLICTS_BEFORE_LOCKING:
                    lane = Lane.CONTESTED
        return lane

    def _note(self, key: str, now_s: float) -> _Trouble:
        trouble = self._trouble.setdefault(key, _Trouble(0))
        trouble.until_s = now_s + _TROUBLE_S
        return trouble

    def note_contest(self, keys: Iterable[str], now_s: float) -> None:
        """Another server changed these under a commit of ours, or would have."""
        for key in keys:
            trouble = self._note(key, now_s)
            trouble.strikes = min(trouble.strikes + 1, _MOST_STRIKES)

    def note_calm(self, keys: Iterable[str]) -> None:
        """These were locked, and nobody had changed them."""
        for key in keys:
            if trouble := self._trouble.get(key):
                trouble.strikes -= 1
                if trouble.strikes <= 0:
                    del self._trouble[key]

    def note_blocked(self, blocked: Iterable[str], free: Iterable[str], now_s: float) -> None:
        for key in blocked:
            self._note(key, now_s).blocked = True
        for key in free:
            if trouble := self._trouble.get(key):
                trouble.blocked = False

    def forgive(self, now_s: float) -> None:
        self._trouble = {key: t for key, t in self._trouble.items() if t.until_s > now_s}
