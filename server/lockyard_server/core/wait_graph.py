"""Which waits can never end.

Assume the best of everybody: each lease is released unless a wait has pinned it, and each waiter
that is granted finishes at once. Whoever still waits when nothing more can happen is stuck.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from .claim import HELD, WRITE, Claim, Selector, WaitId
from .errors import NeedKeys
from .lock import Lock
from .pool import Pool
from .pool_config import Kind
from .queue import Queue
from .txn import Txn

# Behind a stuck wait that has an edge to every holder, the others need only a few of their own.
_DIRECT_EDGES = 4


class Edge(NamedTuple):
    """Why a wait cannot end before `to` does."""

    to: WaitId
    key: str
    # True: `to` pins a lease on the key. False: `to` is ahead in its queue.
    holds: bool


@dataclass(slots=True)
class Wait:
    claim: Claim
    keys: list[str] = field(default_factory=list)
    # The keys on which it pins a lease.
    pinning: set[str] = field(default_factory=set)


def wait_id(key: str, claim: Claim) -> WaitId:
    return WaitId(claim.detail.anchor or key, claim.detail.upgrade or claim.seq)


def pending(queue: Queue) -> Iterator[Claim]:
    """A name's waits in the order of service."""
    if isinstance(queue, Lock) and queue.upgrader:
        yield queue.upgrader
    yield from queue.waiting.values()


def is_pending(txn: Txn, wait: WaitId) -> bool:
    queue = txn.queues[wait.key]
    upgrader = queue.upgrader if isinstance(queue, Lock) else None
    return wait.seq in queue.waiting or bool(upgrader and upgrader.detail.upgrade == wait.seq)


class WaitGraph:
    """Every name that the waits on `start` depend on."""

    def __init__(self, txn: Txn, start: str) -> None:
        self._txn = txn
        self.waits: dict[WaitId, Wait] = {}
        # By key: the leases that a live wait has pinned.
        self._pinned: dict[str, list[tuple[Claim, list[WaitId]]]] = {}
        # By key: its waits in the order of service.
        self._lines: dict[str, list[tuple[WaitId, Claim]]] = {}
        missing: set[str] = set()
        todo = [start]
        while todo:
            key = todo.pop()
            if key not in txn.queues:
                missing.add(key)
            elif key not in self._pinned:
                todo += self._visit(txn.queues[key], missing)
        if missing:
            raise NeedKeys(sorted(missing))
        for key, leases in self._pinned.items():
            for _, pins in leases:
                for pin in pins:
                    self.waits[pin].pinning.add(key)

    @property
    def keys(self) -> Iterable[str]:
        return self._pinned.keys()

    @property
    def has_pins(self) -> bool:
        return any(self._pinned.values())

    def _visit(self, queue: Queue, missing: set[str]) -> list[str]:
        reached: list[str] = []
        pinned = self._pinned[queue.key] = []
        for claim in queue.held.values():
            # A revoked lease will run out, whatever its holder does.
            if claim.detail.pins and claim.state is HELD and not claim.detail.revoked:
                missing.update(p.key for p in claim.detail.pins if p.key not in self._txn.queues)
                known = (pin for pin in claim.detail.pins if pin.key in self._txn.queues)
                if pins := [pin for pin in known if is_pending(self._txn, pin)]:
                    pinned.append((claim, pins))
                    reached += (pin.key for pin in pins)
        line = [(wait_id(queue.key, claim), claim) for claim in pending(queue)]
        self._lines[queue.key] = line
        for wait, claim in line:
            self.waits.setdefault(wait, Wait(claim)).keys.append(queue.key)
            if not claim.detail.upgrade:
                reached += claim.detail.keys or filter(None, [claim.detail.anchor])
        return reached

    def stuck(self, ended: Iterable[WaitId] = ()) -> dict[WaitId, list[Edge]]:
        """The waits that can never end, supposing that those given have, each with its causes."""
        done = set(ended)
        cleared: dict[WaitId, set[str]] = defaultdict(set)
        lines = {key: deque(self._lines[key]) for key in sorted(self._lines)}
        todo = dict.fromkeys(lines)
        while todo:
            key, _ = todo.popitem()
            queue, line = self._txn.queues[key], lines[key]
            # A line can be walked once for each wait in it, so a walk covers only what may move.
            while line and line[0][0] in done:
                line.popleft()
            for wait, edges in self._walk(queue, line, done):
                if edges and isinstance(queue, Lock):
                    break
                if edges:
                    continue
                cleared[wait].add(key)
                if len(cleared[wait]) == len(self.waits[wait].keys):
                    done.add(wait)
                    others = (other for other in self.waits[wait].keys if other != key)
                    todo.update(dict.fromkeys([*others, *sorted(self.waits[wait].pinning)]))
        stuck: dict[WaitId, list[Edge]] = defaultdict(list)
        for key, line in lines.items():
            for wait, edges in self._walk(self._txn.queues[key], line, done):
                if edges:
                    stuck[wait] += edges
        return dict(stuck)

    def _walk(
        self, queue: Queue, line: Iterable[tuple[WaitId, Claim]], done: set[WaitId]
    ) -> Iterator[tuple[WaitId, list[Edge]]]:
        """Each unfinished wait with what blocks it here. `done` may grow between steps."""
        blocked = [
            (claim, edges)
            for claim, pins in self._pinned[queue.key]
            if (edges := [Edge(pin, queue.key, True) for pin in pins if pin not in done])
        ]
        open_waits = ((wait, claim) for wait, claim in line if wait not in done)
        if not isinstance(queue, Pool):
            return _walk_lock(queue.key, open_waits, blocked, done)
        if queue.stored_config and queue.config.kind is Kind.SLOTS:
            return _walk_slots(queue, open_waits, blocked)
        return _walk_resources(queue, open_waits, blocked)


_Waits = Iterator[tuple[WaitId, Claim]]
_Blocked = list[tuple[Claim, list[Edge]]]
_Steps = Iterator[tuple[WaitId, list[Edge]]]


class _Holders:
    """The edges to all stuck holders, without a copy for each of those who wait for them."""

    def __init__(self, key: str, blocked: _Blocked) -> None:
        self._key = key
        self._edges = list(dict.fromkeys(edge for _, causes in blocked for edge in causes))
        self._pins = {edge.to for edge in self._edges}
        self._first: WaitId | None = None

    def blocking(self, wait: WaitId) -> list[Edge]:
        """To be asked in the order of the queue."""
        if len(self._edges) <= _DIRECT_EDGES:
            return self._edges
        if self._first is None:
            self._first = wait
            return self._edges
        own = [Edge(wait, self._key, True)] if wait in self._pins else []
        return [*own, *self._edges[:_DIRECT_EDGES], Edge(self._first, self._key, False)]


def _walk_lock(key: str, waits: _Waits, blocked: _Blocked, done: set[WaitId]) -> _Steps:
    holders = _Holders(key, blocked)
    writing = _Holders(key, [each for each in blocked if each[0].mode is WRITE])
    # The nearest stuck writer ahead stands for all who are ahead of it.
    writer: list[Edge] = []
    readers: list[Edge] = []
    for wait, claim in waits:
        upgrading = bool(claim.detail.upgrade)
        exclusive = claim.mode is WRITE or upgrading
        if upgrading:
            others = (causes for holder, causes in blocked if holder.family != claim.family)
            edges = [edge for causes in others for edge in causes]
        else:
            edges = (holders if exclusive else writing).blocking(wait)
        yield wait, edges + writer + (readers if exclusive else [])
        if wait in done:
            continue
        if exclusive:
            writer, readers = [Edge(wait, key, False)], []
        else:
            readers.append(Edge(wait, key, False))


def _walk_slots(pool: Pool, waits: _Waits, blocked: _Blocked) -> _Steps:
    free = pool.config.max_size - sum(holder.detail.count for holder, _ in blocked)
    holders = _Holders(pool.key, blocked)
    ahead: list[Edge] = []
    for wait, claim in waits:
        edges = (holders.blocking(wait) if claim.detail.count > free else []) + ahead
        yield wait, edges
        if edges:
            ahead = [Edge(wait, pool.key, False)]


def _walk_resources(pool: Pool, waits: _Waits, blocked: _Blocked) -> _Steps:
    # Resources that a stuck lease holds, or that a stuck waiter further ahead has first call on.
    tied = {
        pool.resources[n]: causes for holder, causes in blocked for n in holder.detail.resources
    }
    room_tied: list[Edge] = []
    served: set[tuple[Selector, int]] = set()
    for wait, claim in waits:
        selector, count = want = claim.detail.selector, claim.detail.count
        if want in served:
            yield wait, []
            continue
        free = list(islice((r for r in pool.lasting.find(selector) if r not in tied), count))
        supply = len(free)
        makeable = pool.config.sort_for(selector) is not None
        if makeable and not room_tied:
            room = pool.config.tended_size - pool.added - sum(r.made or r.removing for r in tied)
            supply = max(supply, room + sum(not resource.made for resource in free))
        edges = []
        if supply < count:
            for resource, causes in tied.items():
                takes_room = makeable and (resource.made or resource.removing)
                if takes_room or (resource.matches(selector) and not resource.removing):
                    edges += causes
            edges = list(dict.fromkeys(edges + (room_tied if makeable else [])))
        yield wait, edges
        if not edges:
            served.add(want)
            continue
        served.clear()
        ahead = [Edge(wait, pool.key, False)]
        tied.update(dict.fromkeys(free, ahead))
        if makeable:
            room_tied = room_tied or ahead
