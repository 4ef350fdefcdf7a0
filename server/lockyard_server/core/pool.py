"""Who may borrow from a pool."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice

from .claim import WAITING, Claim, Selector
from .errors import Failure, Reason, invalid
from .keys import describe
from .limits import MAX_RESOURCES_PER_CHECKOUT, MAX_RESOURCES_PER_POOL, NEVER_US
from .pool_config import Kind, PoolConfig
from .queue import Gate, Offer, Queue
from .resource import LabelIndex, Resource, Stage


class Pool(Queue):
    __slots__ = (
        "_lines",
        "added",
        "by_stage",
        "lasting",
        "lent",
        "next_check_us",
        "next_retire_us",
        "ready",
        "reshaped",
        "resources",
        "stored_config",
        "tenders",
    )

    def __init__(self, key: str) -> None:
        super().__init__(key)
        # None: there is no such pool.
        self.stored_config: PoolConfig | None = None
        # Slots or resources checked out.
        self.lent = 0
        # The waiters again, by what they want, so that all who cannot be served are skipped.
        self._lines: dict[Selector, OrderedDict[int, Claim]] = {}
        # Tenders' claims, which are in neither `held` nor `waiting`.
        self.tenders: dict[int, Claim] = {}
        self.resources: dict[str, Resource] = {}
        self.by_stage: dict[Stage, dict[str, Resource]] = {stage: {} for stage in Stage}
        self.ready = LabelIndex()
        # Those that are not on their way out.
        self.lasting = LabelIndex()
        # How many lasting resources were not made by a tender.
        self.added = 0
        # No ready resource is due for a check, or for retirement by age, before these.
        self.next_check_us = NEVER_US
        self.next_retire_us = NEVER_US
        # Something has happened that may leave a waiter with no hope.
        self.reshaped = False

    @property
    def config(self) -> PoolConfig:
        if self.stored_config is None:
            raise Failure(Reason.NOT_FOUND, f"{describe(self.key)} does not exist")
        return self.stored_config

    def reconfigure(self, config: PoolConfig | None) -> None:
        if config != self.stored_config:
            self.stored_config = config
            self.next_check_us = self.next_retire_us = 0
            self.reshaped = self.unsettled = True

    def resource(self, name: str) -> Resource:
        if name not in self.resources:
            raise Failure(Reason.NOT_FOUND, f"{describe(self.key)} has no resource {name!r}")
        return self.resources[name]

    def _index(self, claim: Claim) -> None:
        if claim.detail.jobs:
            self.tenders[claim.seq] = claim
        elif claim.state is WAITING:
            self.waiting = self.waiting or OrderedDict()
            self.waiting[claim.seq] = claim
            if claim.detail.selector not in self._lines:
                self._lines[claim.detail.selector] = OrderedDict()
            self._lines[claim.detail.selector][claim.seq] = claim
        else:
            self.held[claim.seq] = claim
            self.lent += claim.detail.count

    def _unindex(self, claim: Claim) -> None:
        if claim.detail.jobs:
            del self.tenders[claim.seq]
        elif claim.state is WAITING:
            del self.waiting[claim.seq]
            line = self._lines[claim.detail.selector]
            del line[claim.seq]
            if not line:
                del self._lines[claim.detail.selector]
        else:
            del self.held[claim.seq]
            self.lent -= claim.detail.count

    def put_resource(self, resource: Resource) -> None:
        self.resources[resource.name] = resource
        if not resource.removing:
            self.lasting.add(resource)
            self.added += not resource.made
        self._enter_stage(resource)

    def drop_resource(self, resource: Resource) -> None:
        del self.resources[resource.name]
        if not resource.removing:
            self.lasting.discard(resource)
            self.added -= not resource.made
        self._leave_stage(resource)

    def move(self, resource: Resource, stage: Stage) -> None:
        self._leave_stage(resource)
        resource.stage = stage
        self._enter_stage(resource)

    def _enter_stage(self, resource: Resource) -> None:
        self.by_stage[resource.stage][resource.name] = resource
        if not resource.lendable:
            return
        self.ready.add(resource)
        config = self.config
        self.next_check_us = min(self.next_check_us, resource.checked_us + config.check_interval_us)
        if resource.made:
            self.next_retire_us = min(self.next_retire_us, *self.retirement_us(resource))

    def _leave_stage(self, resource: Resource) -> None:
        del self.by_stage[resource.stage][resource.name]
        self.ready.discard(resource)

    def retirement_us(self, resource: Resource) -> tuple[int, int]:
        """When it will be too old, and when it will have been idle for too long."""
        lifetime_us, idle_us = self.config.max_lifetime_us, self.config.idle_timeout_us
        return (
            resource.created_us + lifetime_us if lifetime_us else NEVER_US,
            resource.idle_since_us + idle_us if idle_us else NEVER_US,
        )

    def merge_resources(self, changed: Iterable[Resource], present: set[int]) -> None:
        """Keeps those in `present` that have not changed. The config must be up to date already."""
        loaded = sorted(changed, key=lambda resource: resource.idle_since_us)
        unchanged = present.difference(resource.seq for resource in loaded)
        for resource in [old for old in self.resources.values() if old.seq not in unchanged]:
            self.drop_resource(resource)
        for resource in loaded:
            self.put_resource(resource)

    def offers(self) -> Iterator[Offer]:
        if not self.waiting:
            return iter(())
        return self._slot_offers() if self.config.kind is Kind.SLOTS else self._resource_offers()

    def _slot_offers(self) -> Iterator[Offer]:
        free = self.config.max_size - self.lent
        for claim in self.waiting.values():
            free -= claim.detail.count
            if free < 0:
                return
            yield claim, ()

    def _resource_offers(self) -> Iterator[Offer]:
        if not self.ready:
            return
        # A waiter that wants more than there is takes what there is all the same: nobody behind it
        # may have a resource that it could use.
        taken: set[str] = set()
        # Resources that are on their way out can still be lent when their successors have come.
        room = (self.config.max_size or MAX_RESOURCES_PER_POOL) - self.lent
        heads = [(next(iter(line)), selector) for selector, line in self._lines.items()]
        heapq.heapify(heads)
        cursors: dict[Selector, tuple[Iterator[Claim], Iterator[Resource]]] = {}
        while heads and len(taken) < len(self.ready):
            seq, selector = heapq.heappop(heads)
            if selector not in cursors:
                cursors[selector] = (
                    islice(self._lines[selector].values(), 1, None),
                    (found for found in self.ready.find(selector) if found.name not in taken),
                )
            behind, supply = cursors[selector]
            claim = self.waiting[seq]
            picks = tuple(islice(supply, claim.detail.count))
            taken.update(pick.name for pick in picks)
            if len(picks) == claim.detail.count:
                room -= len(picks)
                if room < 0:
                    return
                yield claim, picks
                if follower := next(behind, None):
                    heapq.heappush(heads, (follower.seq, selector))

    def gate(self, claim: Claim) -> Gate | None:
        if len(self._lines) > 1 or self.tenders:
            return None
        size = len(self.resources) if self.config.kind is Kind.RESOURCES else self.config.max_size
        return Gate(claim.seq, False, size - claim.detail.count)

    def hopeless(self, selector: Selector, count: int) -> Failure | None:
        """Why no amount of waiting would serve such a checkout, if that is so."""
        config = self.config
        if config.kind is Kind.SLOTS:
            if selector.labels or selector.resource:
                return invalid(f"{describe(self.key)} lends slots, which have no names or labels")
            if count > config.max_size:
                return invalid(f"{describe(self.key)} has {config.max_size} slots, not {count}")
            return None
        if count > MAX_RESOURCES_PER_CHECKOUT:
            return Failure(
                Reason.LIMIT_EXCEEDED,
                f"a checkout takes at most {MAX_RESOURCES_PER_CHECKOUT} resources, not {count}",
            )
        matching = list(islice(self.lasting.find(selector), count))
        capacity = len(matching)
        makeable = capacity < count and config.sort_for(selector) is not None
        if makeable:
            room = config.tended_size - self.added
            capacity = max(capacity, room + sum(not found.made for found in matching))
        if count <= capacity:
            return None
        wanted = f" named {selector.resource!r}" if selector.resource else ""
        wanted += f" with labels {dict(selector.labels)!r}" if selector.labels else ""
        if not capacity:
            return Failure(
                Reason.NOT_FOUND,
                f"{describe(self.key)} has no resource{wanted}, and no tender can make one",
            )
        return invalid(f"{describe(self.key)} can hold {capacity} resources{wanted}, not {count}")
