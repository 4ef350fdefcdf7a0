"""Figures about state that lives in the database.

Only one server at a time, the reporter, exports them, so that a sum over all servers is right. The
first server that is scraped takes the role, and keeps it for as long as it lives and is scraped.
"""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from lockyard.v1 import pool_pb2

from ..core.claim import Mode
from ..core.errors import Failure
from ..core.keys import POOL, name_of
from ..core.limits import SECOND_US
from ..core.txn import Txn
from ..engine.engine import Engine
from ..engine.metrics import MAX_POOL_SERIES
from ..rpc.views import pool_view
from ..store import StoreError
from ..store.session import Session

T = TypeVar("T")

# The role is free at most this long after its holder dies.
_TERM_S = 8
_RENEW_S = _TERM_S / 4
# A reporter that nobody scrapes for this long lets the role go.
_UNSCRAPED_S = 150
_PATIENCE_S = 1.0
# A count that took longer than this is reused for ten times as long as it took, within a limit.
_COSTLY_S = 0.1
_LONGEST_REUSE_S = 30


class Count(NamedTuple):
    holders: dict[Mode, int]
    pools: list[pool_pb2.Pool]


class Census:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._now_s = engine.clock.monotonic
        # Random, because servers can share a host name and an address.
        self._claim = partial(Session.claim_reporting, server=secrets.token_hex(8))
        self._counting: asyncio.Task[None] | None = None
        self._latest: Count | None = None
        self._scraped_s = self._reuse_until_s = -math.inf
        # No other server can have the role before this.
        self._reports_until_s = -math.inf
        self._renewing = self._resigned = False

    async def take(self) -> Count | None:
        """None unless this server is the reporter. If counting is slow, the previous count."""
        self._scraped_s = self._now_s()
        if not self._counting or (self._counting.done() and self._scraped_s >= self._reuse_until_s):
            self._counting = asyncio.create_task(self._count())
        await asyncio.wait([self._counting], timeout=_PATIENCE_S)
        return self._latest if self._now_s() < self._reports_until_s else None

    async def resign(self) -> None:
        self._resigned, self._reports_until_s = True, -math.inf
        if self._renewing:
            with suppress(Failure, StoreError, TimeoutError):
                await asyncio.wait_for(self._read(partial(self._claim, for_us=0)), _PATIENCE_S)

    async def _read(self, work: Callable[[Session], T]) -> T:
        # Not Engine.query, which would take a wait for the reporter's row for an outage.
        self._engine.check_open()
        return await self._engine.store.read(work)

    async def _count(self) -> None:
        # After a failure the previous count serves until the role is in doubt.
        with suppress(Failure, StoreError):
            keys = await self._label_pools()
            if not await self._hold_role():
                return
            started_s = self._now_s()
            holders = await self._read(Session.count_holders)
            pools = await asyncio.gather(
                *[self._engine.look(key, partial(_view, key=key)) for key in keys]
            )
            self._latest = Count(holders, [pool for pool in pools if pool])
            if (took_s := self._now_s() - started_s) > _COSTLY_S:
                self._reuse_until_s = started_s + min(10 * took_s, _LONGEST_REUSE_S)

    async def _label_pools(self) -> list[str]:
        """Every server labels the same pools: the first by name. Returns their keys."""
        metrics = self._engine.metrics
        # Taken first, so that a pool made during the query keeps its figures.
        labelled = set(filter(None, metrics.pools))
        keys = await self._read(
            partial(Session.page, prefix=POOL, after=POOL, limit=MAX_POOL_SERIES)
        )
        for name in labelled.difference(map(name_of, keys)):
            metrics.forget_pool(name)
        for key in keys:
            metrics.note_pool(name_of(key))
        return keys

    async def _hold_role(self) -> bool:
        sent_s = self._now_s()
        if sent_s >= self._reports_until_s:
            self._latest, self._reuse_until_s = None, -math.inf
        claim = partial(self._claim, for_us=_TERM_S * SECOND_US)
        if self._resigned or not await self._read(claim):
            return False
        # The store writes only when half of the term has gone.
        self._reports_until_s = sent_s + _TERM_S / 2
        if not self._renewing:
            self._renewing = True
            self._engine.spawn(self._renew())
        return True

    async def _renew(self) -> None:
        while self._now_s() - self._scraped_s < _UNSCRAPED_S:
            await asyncio.sleep(_RENEW_S)
            with suppress(Failure, StoreError):
                if not await self._hold_role():
                    break
        self._renewing = False


def _view(txn: Txn, key: str) -> pool_pb2.Pool | None:
    pool = txn.pool(key)
    return pool_view(pool, limit=0) if pool.stored_config else None
