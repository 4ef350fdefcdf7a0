"""Finding out what other servers, and time, did to the names that someone here waits on.

MySQL cannot notify, so this asks: often for a waiter at the head of a moving queue, seldom for the
rest, and not at all when nobody waits. It also asks how many are still ahead, so that a busy queue
is loaded when a waiter's turn has come rather than at each change.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from ..core.errors import Failure, Reason
from ..core.lock import Lock
from ..core.queue import Gate, Queue
from ..store import Standing, StoreError
from .batch import DATABASE_DOWN
from .ops import Read, Turn

if TYPE_CHECKING:
    from .engine import Engine

_SLOWEST_S = 0.1
# By how long the queue has not moved, the least time between two polls.
_QUIET_INTERVALS_S = ((10.0, 0.04), (2.0, 0.01), (0.05, 0.002), (0.0, 0.001))
# A change that does not bring a waiter's turn may still concern it, as a withdrawal does.
_RELOAD_S = 0.3
# A waiter further back than this is just far away.
_PLACES = 200
# Bounds on the estimate of how long a queue takes to move by one place.
_FASTEST_PACE_S, _SLOWEST_PACE_S = 0.0005, 0.01
# The share of the expected wait that is slept before asking again.
_DARING = 0.7
# Keeps the cost of a poll to a fraction of the time between two.
_PER_NAME_S = 0.00005

_MISSING = Standing(0, 0)


@dataclass(slots=True)
class _Followed:
    # When it was last polled, last loaded or written, and last seen to move.
    checked_s: float
    known_s: float
    moved_s: float
    followers: int = 0
    revision: int = 0
    # Of the first who waits here: how many others must be granted before it, and its gate.
    place: int = _PLACES
    gate: Gate | None = None
    looking: bool = False


class Poller:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._names: dict[str, _Followed] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_s = self._not_before_s = 0.0
        self._pace_s = 0.002
        self._polling = False
        self._failed = False

    @property
    def keys(self) -> Collection[str]:
        return self._names.keys()

    def follow(self, key: str) -> None:
        if key not in self._names:
            now_s = self._engine.clock.monotonic()
            self._names[key] = _Followed(now_s, now_s, now_s)
            self._wake_at(now_s + _SLOWEST_S)
        self._names[key].followers += 1

    def unfollow(self, key: str) -> None:
        name = self._names[key]
        name.followers -= 1
        name.place, name.gate = _PLACES, None
        if not name.followers:
            del self._names[key]

    def observe(
        self, queues: Mapping[str, Queue], loaded: Collection[str], written: Collection[str]
    ) -> None:
        """Each load or commit of a name does the work of a poll."""
        if not self._names:
            return
        now_s = self._engine.clock.monotonic()
        for key, queue in queues.items():
            if (name := self._names.get(key)) and (key in written or key in loaded):
                name.checked_s = name.known_s = now_s
                name.place, name.gate = self._position(queue)
                if queue.revision != name.revision:
                    name.revision, name.moved_s = queue.revision, now_s
                self._wake_at(self._due_s(name))

    def _position(self, queue: Queue) -> tuple[int, Gate | None]:
        find = partial(self._engine.waiters.find, queue.key)
        if isinstance(queue, Lock) and queue.upgrader and find(queue.upgrader.id):
            return 0, None
        for place, claim in enumerate(islice(queue.waiting.values(), _PLACES)):
            if find(claim.id):
                gate = queue.gate(claim) if len(queue.claims) <= 5 * _PLACES else None
                # Readers go in together, and one that wants another resource need not wait at all.
                return place if gate and not gate.writers_only else place // 8, gate
        return _PLACES, None

    def _due_s(self, name: _Followed) -> float:
        quiet_s = name.checked_s - name.moved_s
        least_s = next((gap for after, gap in _QUIET_INTERVALS_S if quiet_s >= after), 0)
        return name.checked_s + max(least_s, min(name.place * self._pace_s * _DARING, _SLOWEST_S))

    def _wake_at(self, due_s: float) -> None:
        due_s = max(due_s, self._not_before_s)
        if self._polling or (self._timer and self._timer_s <= due_s):
            return
        if self._timer:
            self._timer.cancel()
        delay_s = max(0.001, due_s - self._engine.clock.monotonic())
        self._timer = asyncio.get_running_loop().call_later(delay_s, self._tick)
        self._timer_s = due_s

    def _tick(self) -> None:
        self._timer = None
        if not self._names or self._engine.stopping:
            return
        now_s = self._engine.clock.monotonic()
        self._not_before_s = now_s + min(_SLOWEST_S, len(self._names) * _PER_NAME_S)
        busy = self._engine.lanes.busy_keys
        for key, name in self._names.items():
            if name.looking or key in busy:
                name.checked_s = now_s
        # Timers are only good to a millisecond.
        if any(self._due_s(name) <= now_s + 0.0005 for name in self._names.values()):
            # Those that are halfway there come along, so that names fall into step.
            due = {
                key: name.checked_s
                for key, name in self._names.items()
                if self._due_s(name) + name.checked_s < 2 * now_s
            }
            if due:
                self._polling = True
                self._engine.spawn(self._poll(due))
        self._schedule()

    def _schedule(self) -> None:
        if self._names and not self._polling:
            self._wake_at(min(map(self._due_s, self._names.values())))

    async def _poll(self, due: dict[str, float]) -> None:
        engine = self._engine
        sent_s = engine.clock.monotonic()
        gates = {key: name.gate if (name := self._names.get(key)) else None for key in due}
        try:
            now_us, standings = await engine.store.poll(gates)
        except StoreError as error:
            engine.note_unreachable(error)
            # One failure may be one dead connection.
            if self._failed:
                engine.fail_waiters(Failure(Reason.UNAVAILABLE, DATABASE_DOWN))
                self._not_before_s = engine.clock.monotonic() + _SLOWEST_S
            self._failed = True
        else:
            self._failed = False
            engine.clock.observe(now_us, sent_s)
            for key, checked_s in due.items():
                # Otherwise a batch has seen something newer meanwhile.
                if (name := self._names.get(key)) and name.checked_s == checked_s:
                    self._consider(key, name, standings.get(key, _MISSING), now_us)
        self._polling = False
        self._schedule()

    def _consider(self, key: str, name: _Followed, standing: Standing, now_us: int) -> None:
        now_s, cache = self._engine.clock.monotonic(), self._engine.cache
        gate, queue = name.gate, cache.peek(key)
        in_the_way = standing.ahead - gate.most_ahead if gate else 0
        if gate and not gate.writers_only and 0 < in_the_way <= name.place:
            pace_s = (now_s - max(name.moved_s, name.known_s)) / (name.place - in_the_way + 1)
            self._pace_s += (min(max(pace_s, _FASTEST_PACE_S), _SLOWEST_PACE_S) - self._pace_s) / 2
            name.place, name.moved_s = in_the_way - 1, now_s
        name.checked_s = now_s
        if (
            queue is None
            or queue.unsettled
            or key in cache.stale
            or min(queue.next_deadline_us, queue.wake_us) <= now_us
        ):
            self._look(key, name, Read)
        elif queue.version == standing.version:
            pass
        elif gate and in_the_way <= 0:
            # The queue has moved further than expected.
            self._pace_s = max(self._pace_s / (2 if name.place > 1 else 1), _FASTEST_PACE_S)
            self._look(key, name, Turn)
        elif not gate or name.followers > 1 or now_s - name.known_s > _RELOAD_S:
            self._look(key, name, Read)

    def _look(self, key: str, name: _Followed, kind: type[Read]) -> None:
        def done(look: "asyncio.Future[None]") -> None:
            name.looking = False
            if isinstance(failure := look.exception(), Failure):
                for wait in self._engine.waiters.on(key):
                    wait.fail(failure)

        try:
            self._engine.look(key, lambda _: None, kind=kind).add_done_callback(done)
        except Failure:
            return
        name.looking = True
