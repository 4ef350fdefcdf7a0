"""Watching locks. All who watch one name or prefix share a feed of its latest changes.

A watcher is only a position in that feed, so a slow one costs no memory: it falls off the end, and
is given the current state again.
"""

import asyncio
import secrets
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from heapq import nsmallest
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ..core.claim import Claim
from ..core.errors import Failure, Reason
from ..core.limits import MAX_PAGE, MAX_WATCH_TARGETS, MAX_WATCHED_NAMES
from ..core.queue import Queue
from ..store.session import Session

if TYPE_CHECKING:
    from .engine import Engine

# A feed keeps its latest events, and fewer if they have many holders.
_BACKLOG = 4096
_BACKLOG_HOLDERS = 16_384
# How long a feed outlives its last watcher, who may be reconnecting.
_LINGER_S = 10.0
_PREFIX_POLL_S = 0.05
# A large prefix is polled less often, so that it takes about this share of the time.
_PREFIX_DUTY = 0.1


class LockEvent(NamedTuple):
    key: str
    holders: list[Claim]
    holder_count: int
    waiter_count: int
    skipped: bool


def _state(queue: Queue, skipped: bool) -> LockEvent:
    oldest = nsmallest(MAX_PAGE, queue.held.values(), key=lambda claim: claim.token)
    holders = [copy(claim) for claim in oldest]
    return LockEvent(queue.key, holders, len(queue.held), len(queue.waiting), skipped)


class Changes(NamedTuple):
    snapshot: bool
    events: list[LockEvent]
    cursor: str


class Feed:
    def __init__(self) -> None:
        self._ready = False
        self.failure: Failure | None = None
        self.watchers = 0
        self.used_s = 0.0
        self.task: asyncio.Task[None] | None = None
        self.revisions: dict[str, int] = {}
        # Of the locks that are held: the latest event, and a time before which no claim ends.
        self.held: dict[str, LockEvent] = {}
        self.deadlines_us: dict[str, int] = {}
        self._epoch = secrets.token_hex(8)
        self._position = 0
        self._events: deque[LockEvent] = deque()
        self._holders_kept = 0
        self._news = asyncio.Event()

    def observe(self, queue: Queue) -> None:
        key, known = queue.key, self.revisions.pop(queue.key, 0)
        if queue.version:
            self.revisions[key] = queue.revision
        was_held = key in self.held
        renewed = was_held and self.deadlines_us[key] != queue.next_deadline_us
        if queue.held:
            self.deadlines_us[key] = queue.next_deadline_us
        if queue.revision in (known, 0) and was_held == bool(queue.held):
            # That is no event, but a later snapshot must not show an end that has passed.
            if renewed:
                self.held[key] = _state(queue, skipped=False)
            return
        # A name that is cleaned up and used again counts from 1.
        skipped = queue.revision != known + 1 and (was_held or queue.revision != 1)
        event = _state(queue, skipped)
        if holders := event.holders:
            self.held[key] = event._replace(skipped=False)
        elif was_held:
            del self.held[key], self.deadlines_us[key]
        self._events.append(event)
        self._holders_kept += len(holders)
        while len(self._events) > _BACKLOG or self._holders_kept > _BACKLOG_HOLDERS:
            self._holders_kept -= len(self._events.popleft().holders)
        self._position += 1
        self.announce()

    def open(self) -> None:
        """It now has the whole current state."""
        if not self._ready:
            self._ready = True
            self.announce()

    def announce(self) -> None:
        self._news.set()
        self._news.clear()

    async def after(self, cursor: str) -> Changes:
        """Waits until there is something after the cursor."""
        while not self.failure and (not self._ready or cursor == self._cursor):
            await self._news.wait()
        if self.failure:
            raise Failure(self.failure.reason, self.failure.message)
        epoch, _, position = cursor.partition(":")
        with suppress(ValueError):
            if epoch == self._epoch and 0 < (count := self._position - int(position)) <= len(
                self._events
            ):
                events = list(islice(reversed(self._events), count))
                return Changes(False, events[::-1], self._cursor)
        return Changes(True, [self.held[key] for key in sorted(self.held)], self._cursor)

    @property
    def _cursor(self) -> str:
        return f"{self._epoch}:{self._position}"


class Feeds:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._names: dict[str, Feed] = {}
        self._prefixes: dict[str, Feed] = {}
        self._prefix_lengths: set[int] = set()
        # The feeds without watchers, and where they are listed. The longest unwatched comes first.
        self._idle: OrderedDict[Feed, tuple[str, dict[str, Feed]]] = OrderedDict()

    def observe(self, queues: Iterable[Queue]) -> None:
        if not (self._names or self._prefixes):
            return
        for queue in queues:
            key = queue.key
            if feed := self._names.get(key):
                feed.observe(queue)
            for length in self._prefix_lengths:
                if length <= len(key) and (feed := self._prefixes.get(key[:length])):
                    feed.observe(queue)

    @contextmanager
    def watching(self, key: str, is_prefix: bool, is_modest: bool) -> Iterator[Feed]:
        """A modest caller has few watchers."""
        self._engine.check_open()
        feeds = self._prefixes if is_prefix else self._names
        if key not in feeds:
            self._make_room(is_modest)
            feeds[key] = Feed()
            if is_prefix:
                self._prefix_lengths = set(map(len, self._prefixes))
            self._engine.spawn(self._run(key, feeds, feeds[key]))
        feed = feeds[key]
        feed.watchers += 1
        self._idle.pop(feed, None)
        try:
            yield feed
        finally:
            feed.watchers -= 1
            feed.used_s = self._engine.clock.monotonic()
            if not feed.watchers and feeds.get(key) is feed:
                self._idle[feed] = key, feeds

    def _make_room(self, is_modest: bool) -> None:
        count = len(self._names) + len(self._prefixes)
        most = MAX_WATCH_TARGETS * (2 if is_modest else 1)
        if count - len(self._idle) >= most:
            message = f"this server watches {most} names and prefixes already"
            raise Failure(Reason.LIMIT_EXCEEDED, message)
        if count >= MAX_WATCH_TARGETS and self._idle:
            # Whoever comes back with a cursor of this feed is given the current state again.
            feed, (key, feeds) = self._idle.popitem(last=False)
            del feeds[key]
            if feed.task:
                feed.task.cancel()

    def close(self, failure: Failure) -> None:
        for feed in (*self._names.values(), *self._prefixes.values()):
            feed.failure = failure
            feed.announce()

    async def _run(self, key: str, feeds: dict[str, Feed], feed: Feed) -> None:
        if feeds.get(key) is not feed:
            # It had to make room before it could start.
            return
        feed.task = asyncio.current_task()
        follow = self._follow_prefix if feeds is self._prefixes else self._follow_name
        try:
            await follow(key, feed)
        except Failure as failure:
            feed.failure = failure
            feed.announce()
        finally:
            if feeds.get(key) is feed:
                del feeds[key]
                self._idle.pop(feed, None)

    def _is_wanted(self, feed: Feed) -> bool:
        return bool(feed.watchers) or self._engine.clock.monotonic() - feed.used_s < _LINGER_S

    async def _follow_name(self, key: str, feed: Feed) -> None:
        await self._engine.look(key, lambda _: None)
        feed.open()
        self._engine.poller.follow(key)
        try:
            while self._is_wanted(feed):
                await asyncio.sleep(_LINGER_S / 10)
                if not self._engine.metrics.database_up:
                    # Fails if it is really down: a watcher must not take silence for no change.
                    await self._engine.look(key, lambda _: None)
        finally:
            self._engine.poller.unfollow(key)

    async def _follow_prefix(self, prefix: str, feed: Feed) -> None:
        engine = self._engine
        read = partial(Session.revisions, prefix=prefix, limit=MAX_WATCHED_NAMES + 1)
        while True:
            started_s = engine.clock.monotonic()
            stored = await engine.query(read)
            pause_s = max(_PREFIX_POLL_S, (engine.clock.monotonic() - started_s) / _PREFIX_DUTY)
            if len(stored) > MAX_WATCHED_NAMES:
                message = f"more than {MAX_WATCHED_NAMES} names in recent use have this prefix"
                raise Failure(Reason.LIMIT_EXCEEDED, message)
            keys = {key for key, _ in stored.items() ^ feed.revisions.items()}
            now_us = engine.clock.earliest_us() if feed.deadlines_us else 0
            keys.update(key for key, end_us in feed.deadlines_us.items() if end_us <= now_us)
            await asyncio.gather(*[engine.look(key, lambda _: None) for key in keys])
            feed.open()
            if not self._is_wanted(feed):
                return
            await asyncio.sleep(pause_s)
