"""The requests that did not fit into the next batch, in lines that take turns.

Each caller has a line for its renewals and releases, and one for the rest. Picking a batch costs
the same however long the lines are.
"""

from collections import Counter, deque
from collections.abc import Callable

from ..core.errors import Failure
from .ops import Account, Op

# What one batch takes from the lines of each sort. Small, so that the next renewal waits little.
_URGENT_WEIGHT = 1000
_OTHER_WEIGHT = 500
# How many requests that cannot go yet are passed over for one batch: in all, and in any one line.
_SKIPS = 2000
_LEAST_SKIPS = 16
# What all callers together need in their lines to keep the batches full.
_USEFUL_WEIGHT = 4000
_LEAST_SHARE = 32
# While a line is trimmed, this many are refused for each one that is served.
_TRIM_RATIO = 8


class _Line:
    __slots__ = ("claims", "debt", "ops", "refusal", "served", "skipped", "weight")

    def __init__(self) -> None:
        self.ops: deque[Op] = deque()
        # The weight that stands in it, and that which has left it since `progress` last asked.
        self.weight = self.served = 0
        # By how much it has overrun its turns, as a request for many names does.
        self.debt = 0
        # Set while it is being trimmed.
        self.refusal: Failure | None = None
        # Taken off the front while a batch is picked, and put back afterwards.
        self.skipped: list[Op] = []
        # The ids of the claims that are asked for here.
        self.claims: Counter[str] = Counter()


# In the order of their next turn. The server's own work is under None.
_Lines = dict[Account | None, _Line]


class Backlog:
    def __init__(self) -> None:
        self.weight = 0
        self._urgent: _Lines = {}
        self._other: _Lines = {}

    @property
    def share(self) -> int:
        """With more than this in line, a caller is served no faster."""
        return max(_USEFUL_WEIGHT // max(len(self._urgent), len(self._other), 1), _LEAST_SHARE)

    def has_share_of_urgent(self, account: Account) -> bool:
        line = self._urgent.get(account)
        return line is not None and line.weight >= self.share

    def progress(self, account: Account) -> tuple[int, int]:
        """Of what does not go first: the weight in line, and that served since the last call."""
        line = self._other.get(account)
        if line is None:
            return 0, 0
        served, line.served = line.served, 0
        return line.weight, served

    def trim(self, account: Account, refusal: Failure) -> None:
        """Refuses its oldest requests for claims, bit by bit, until it is down to its share."""
        if line := self._other.get(account):
            line.refusal = refusal

    def goes_first(self, op: Op) -> bool:
        """A renewal or release does, unless it would pass the request for its own claim."""
        line = self._other.get(op.account)
        return op.urgent and not (line and op.lease_id in line.claims)

    def add(self, op: Op) -> None:
        lines = self._urgent if self.goes_first(op) else self._other
        line = lines.get(op.account) or lines.setdefault(op.account, _Line())
        line.ops.append(op)
        if op.claims:
            line.claims[op.lease_id] += 1
        line.weight += op.weight
        self.weight += op.weight

    def serve(self, offer: Callable[[Op], bool]) -> None:
        """`offer` says whether it took the request. If not, it takes no later one on its names."""
        skips = max(_SKIPS // (len(self._urgent) + len(self._other)), _LEAST_SKIPS)
        self._go_round(self._urgent, list(self._urgent), _URGENT_WEIGHT, skips, offer)
        # A try for a lock must not pass the release that was sent before it.
        behind = {account for account, line in self._urgent.items() if line.ops}
        ready = [account for account in self._other if account not in behind]
        self._go_round(self._other, ready, _OTHER_WEIGHT, skips, offer)
        for lines in (self._urgent, self._other):
            for account, line in list(lines.items()):
                line.ops.extendleft(reversed(line.skipped))
                line.skipped.clear()
                if not line.ops:
                    del lines[account]

    def _go_round(
        self,
        lines: _Lines,
        accounts: list[Account | None],
        room: int,
        skips: int,
        offer: Callable[[Op], bool],
    ) -> None:
        while accounts:
            turn = max(room // len(accounts), 1)
            for account in accounts:
                lines[account] = line = lines.pop(account)
                room -= self._take_turn(line, turn, skips, offer)
                if room <= 0:
                    return
            accounts = [a for a in accounts if lines[a].ops and len(lines[a].skipped) < skips]

    def _take_turn(self, line: _Line, room: int, skips: int, offer: Callable[[Op], bool]) -> int:
        if line.weight <= self.share:
            line.refusal = None
        room -= line.debt
        taken, to_refuse = 0, min(line.weight - self.share, _TRIM_RATIO * room)
        while line.ops and taken < room and len(line.skipped) < skips:
            op = line.ops.popleft()
            if line.refusal and op.claims and to_refuse > 0:
                to_refuse -= op.weight
                op.fail(line.refusal)
            # One that is over, as when its caller has gone, costs the database nothing.
            if op.is_open:
                if not offer(op):
                    line.skipped.append(op)
                    continue
                taken += op.weight
            line.weight -= op.weight
            self.weight -= op.weight
            if op.claims and (others := line.claims.pop(op.lease_id) - 1):
                line.claims[op.lease_id] = others
        line.served += taken
        line.debt = max(taken - room, 0)
        return taken
