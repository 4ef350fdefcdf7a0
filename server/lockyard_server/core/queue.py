"""The one claim queue under locks and pools."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from .claim import TOMBSTONE, WAITING, Claim
from .limits import NEVER_US, SECOND_US
from .resource import Resource

# A waiter that could be granted now, with the resources that it would get.
Offer = tuple[Claim, tuple[Resource, ...]]

# Tombstones may outstay their time, so that many are cleared in one pass.
_TOMBSTONE_SLACK_US = 10 * SECOND_US

# Most names never have a waiter, and share this. Whoever adds to an empty queue replaces it first.
NOBODY: OrderedDict[int, Claim] = OrderedDict()


class Gate(NamedTuple):
    """A condition for granting a waiter that the database can check without sending the queue."""

    # The waiter's place. Claims with a lower seq count, held or not.
    seq: int
    writers_only: bool
    # It cannot be granted while there are more of them than this.
    most_ahead: int


class Queue(ABC):
    """One name's claims, with indexes that keep a decision's cost independent of their number.

    A field that an index depends on changes only between `drop` and `put`.
    """

    __slots__ = (
        "claims",
        "held",
        "key",
        "next_deadline_us",
        "revision",
        "unsettled",
        "version",
        "waiting",
        "wake_us",
    )

    def __init__(self, key: str) -> None:
        self.key = key
        # Rises with every write, and is never below a token or seq of this name. 0: no stored row.
        self.version = 0
        # Counts the commits that changed the holders.
        self.revision = 0
        self.claims: dict[str, Claim] = {}
        self.held: dict[int, Claim] = {}
        self.waiting = NOBODY
        # No claim ends before this.
        self.next_deadline_us = NEVER_US
        # When time alone may give a waiter something.
        self.wake_us = NEVER_US
        # Something has happened that may let a waiter in.
        self.unsettled = False

    @abstractmethod
    def offers(self) -> Iterator[Offer]:
        """The waiters that could all be granted now without harm to anyone ahead of them."""

    @abstractmethod
    def gate(self, claim: Claim) -> Gate | None:
        """One that holds for this waiter and all behind it, if there is such a simple one."""

    @abstractmethod
    def _index(self, claim: Claim) -> None: ...

    @abstractmethod
    def _unindex(self, claim: Claim) -> None: ...

    def admits(self, claim: Claim) -> bool:
        return any(offered is claim for offered, _ in self.offers())

    def put(self, claim: Claim) -> None:
        self.claims[claim.id] = claim
        self.note_deadline(claim)
        if claim.state is not TOMBSTONE:
            self._index(claim)

    def drop(self, claim: Claim) -> None:
        del self.claims[claim.id]
        if claim.state is not TOMBSTONE:
            self._unindex(claim)
        if not self.claims:
            self.next_deadline_us = NEVER_US

    def note_deadline(self, claim: Claim) -> None:
        deadline_us = claim.lock_time_us + claim.ttl_us
        if claim.state is TOMBSTONE:
            deadline_us += _TOMBSTONE_SLACK_US
        if deadline_us < self.next_deadline_us or len(self.claims) == 1:
            self.next_deadline_us = deadline_us

    def overdue(self, now_us: int) -> list[Claim]:
        """The claims whose time is up. The caller must remove them."""
        self.next_deadline_us = NEVER_US
        ended = []
        for claim in self.claims.values():
            if claim.lock_time_us + claim.ttl_us <= now_us:
                ended.append(claim)
            else:
                self.note_deadline(claim)
        return ended

    def merge_claims(self, changed: Iterable[Claim], present: set[int]) -> None:
        """Catch up with the store, given the rows that differ and the seqs of all its rows."""
        for claim in [claim for claim in self.claims.values() if claim.seq not in present]:
            self.drop(claim)
        loaded = {claim.seq: claim for claim in changed}
        for old in [claim for claim in self.claims.values() if claim.seq in loaded]:
            new = loaded[old.seq]
            if old.state is WAITING is new.state and (old.id, old.mode) == (new.id, new.mode):
                # A renewed waiter stays where it is, which saves sorting a long queue.
                old.lock_time_us, old.detail = new.lock_time_us, new.detail
                old.version = new.version
                self.note_deadline(old)
                del loaded[old.seq]
            else:
                self.drop(old)
        arrivals = list(loaded.values())
        first_seq = min((c.seq for c in arrivals if c.state is WAITING), default=NEVER_US)
        while self.waiting and (last_seq := next(reversed(self.waiting))) > first_seq:
            arrivals.append(self.waiting[last_seq])
            self.drop(arrivals[-1])
        for claim in sorted(arrivals, key=attrgetter("seq")):
            self.put(claim)
        self.unsettled = True
