"""The leases that this server has granted to one caller, as far as it knows them to be held.

A lease can end without a word to this server: it expires, or is released on another. So the ledger
only errs upwards, and is recounted when it has grown.
"""

import asyncio
from contextlib import suppress
from functools import partial

from ..core.claim import HELD
from ..core.errors import Failure
from ..core.queue import Queue
from ..core.txn import ClaimId, Txn
from ..engine.engine import Engine
from ..engine.ops import Account

_PAGE = 500
# A recount is followed by a rest this many times as long.
_REST = 10


class Ledger(set[ClaimId]):
    def __init__(self, engine: Engine, limit: int) -> None:
        self._engine = engine
        # From this size on, an error could soon refuse somebody, so only the store is believed.
        self._critical = limit // 2
        self._due_size = min(_PAGE, self._critical)
        self._due_s = 0.0
        self._doubted = False

    def doubt(self) -> None:
        """It has refused a request, which an error can do at any size if the request is large."""
        self._due_size, self._doubted = 0, True

    def recount_if_due(self, account: Account) -> None:
        if len(self) > self._due_size and self._engine.clock.monotonic() >= self._due_s:
            self._due_s = float("inf")
            self._engine.spawn(self._recount(account))

    async def _recount(self, account: Account) -> None:
        monotonic = self._engine.clock.monotonic
        started_s, leases = monotonic(), list(self)
        with suppress(Failure):
            for start in range(0, len(leases), _PAGE):
                await self._check(leases[start : start + _PAGE], account)
        self._doubted = False
        self._due_size = min(2 * len(self) + _PAGE, self._critical)
        self._due_s = monotonic() + _REST * (monotonic() - started_s)

    async def _check(self, leases: list[ClaimId], account: Account) -> None:
        engine, looks = self._engine, []
        trusts_cache = len(self) <= self._critical and not self._doubted
        for lease in filter(self.__contains__, leases):
            queue = engine.cache.peek(lease[0])
            if queue:
                self._drop_if_ended(lease, queue)
            if lease in self and not (queue and trusts_cache):
                looks.append(engine.look(lease[0], partial(self._see, lease), account))
        await asyncio.gather(asyncio.sleep(0), *looks)

    def _see(self, lease: ClaimId, txn: Txn) -> None:
        self._drop_if_ended(lease, txn.queues[lease[0]])

    def _drop_if_ended(self, lease: ClaimId, queue: Queue) -> None:
        claim = queue.claims.get(lease[1])
        if not (claim and claim.state is HELD and claim.deadline_us > self._engine.clock.read_us):
            self.discard(lease)
