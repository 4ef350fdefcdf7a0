"""This server's copy of recently used names. It is only ever a guess that a commit checks."""

from collections.abc import Collection, Iterable
from itertools import chain

from ..core.claim import Claim
from ..core.keys import POOL
from ..core.lock import Lock
from ..core.pool import Pool
from ..core.queue import Queue
from ..core.resource import Resource
from ..core.txn import Txn
from ..store import Snapshot, Want, digest

_GENERATION_NAMES = 120_000
# A name with more rows than this is brought up to date by loading only those that changed.
_SMALL_ROWS = 32
# After this many unknown locks in a row have turned out to be new, the next is assumed to be.
_NEW_STREAK = 200


def _rows(queue: Queue) -> Iterable[Claim | Resource]:
    resources = queue.resources.values() if isinstance(queue, Pool) else ()
    return chain(queue.claims.values(), resources)


def _empty(key: str) -> Queue:
    return Pool(key) if key[0] == POOL else Lock(key)


class Cache:
    """Two generations: a name that is not used for a whole generation is dropped."""

    def __init__(self) -> None:
        self._young: dict[str, Queue] = {}
        self._old: dict[str, Queue] = {}
        # Names that must be loaded before use, each with the rows that a failed commit changed.
        self.stale: dict[str, set[int]] = {}
        # No version that this server has issued, or seen cleaned up, is higher.
        self.floor = 0
        self._new_streak = 0

    def peek(self, key: str) -> Queue | None:
        return self._young.get(key) or self._old.get(key)

    def take(self, keys: Iterable[str]) -> dict[str, Queue]:
        young, queues = self._young, {}
        for key in keys:
            queue = young.get(key)
            if queue is None:
                queue = self._old.pop(key, None)
                if queue is None:
                    queue = _empty(key)
                    if self._new_streak < _NEW_STREAK or key[0] == POOL:
                        self.stale[key] = set()
                young[key] = queue
            queues[key] = queue
        return queues

    @property
    def is_full(self) -> bool:
        return len(self._young) > _GENERATION_NAMES

    def age(self, in_use: Collection[str]) -> None:
        kept = {key: queue for key in in_use if (queue := self.peek(key))}
        for key in kept:
            self._young.pop(key, None)
        self._old, self._young = self._young, kept
        self.stale = {key: rows for key, rows in self.stale.items() if self.peek(key)}

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._young.pop(key, None)
            self._old.pop(key, None)
            self.stale.pop(key, None)

    def clear(self) -> None:
        self._young, self._old, self.stale = {}, {}, {}

    def suspect(self, key: str) -> None:
        self.stale.setdefault(key, set())

    def doubt(self, txn: Txn) -> None:
        """After a commit that failed, or may have."""
        for key in txn.changed:
            # No row has seq 0, but it keeps an unchanged version from being taken as good news.
            self.stale.setdefault(key, set()).add(0)
        for key, seq in chain(txn.claims, txn.resources):
            self.stale[key].add(seq)

    def want(self, queue: Queue) -> Want:
        rows = len(queue.claims) + (len(queue.resources) if isinstance(queue, Pool) else 0)
        if rows <= _SMALL_ROWS:
            return Want(queue.key)
        return Want(queue.key, queue.version, tuple(self.stale.get(queue.key, ())))

    def update(self, queue: Queue, want: Want, snapshot: Snapshot) -> bool:
        """False if a partial load did not add up. The name is then forgotten."""
        doubted = self.stale.pop(queue.key, None)
        if not queue.version:
            self._new_streak = 0 if snapshot.version else self._new_streak + 1
        if snapshot.version == queue.version and not doubted:
            return True
        if want.since and snapshot.version < want.since:
            self.forget([queue.key])
            return False
        # A row that a failed commit made is there only if it was loaded: another server may have
        # given its seq to a row of the other table.
        unloaded = snapshot.present.difference(want.doubted)
        queue.version, queue.revision = snapshot.version, snapshot.revision
        queue.merge_claims(snapshot.claims, unloaded.union(c.seq for c in snapshot.claims))
        if isinstance(queue, Pool):
            queue.reconfigure(snapshot.config)
            queue.merge_resources(snapshot.resources, unloaded)
            # The failed commit may have been the one that saw to these.
            if doubted:
                queue.reshaped, queue.next_check_us, queue.next_retire_us = True, 0, 0
        if want.since and digest(_rows(queue)) != snapshot.digest:
            self.forget([queue.key])
            return False
        return True
