"""The core's state as protocol messages. Nothing here shows a lease id or a payload."""

from collections.abc import Iterable
from heapq import nsmallest
from itertools import islice
from operator import attrgetter
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from lockyard.v1 import common_pb2, lock_pb2, pool_pb2

from ..core.claim import KEPT, Claim
from ..core.keys import is_pool, name_of
from ..core.limits import SECOND_US
from ..core.pool import Pool
from ..core.pool_config import Kind, PoolConfig
from ..core.queue import Queue
from ..core.resource import Resource
from ..engine.feeds import Changes
from ..store import HistoryEntry

# The core's enums are numbered as the protocol's, which the stubs' types cannot express.
_Number = Any

DURATION_SETTINGS = (
    "max_lifetime",
    "idle_timeout",
    "retry_delay",
    "check_interval",
    "create_interval",
)
PLAIN_SETTINGS = ("max_size", "min_idle", "cleaning", "max_uses", "max_failures")


def number(member: int) -> _Number:
    return int(member)


def timestamp(time_us: int) -> Timestamp | None:
    return (
        Timestamp(seconds=time_us // SECOND_US, nanos=time_us % SECOND_US * 1000)
        if time_us
        else None
    )


def duration(length_us: int) -> Duration:
    return Duration(seconds=length_us // SECOND_US, nanos=length_us % SECOND_US * 1000)


def claim_view(claim: Claim) -> common_pb2.Claim:
    detail = claim.detail
    view = common_pb2.Claim(
        owner=claim.owner,
        mode=number(claim.mode),
        fencing_token=claim.token,
        queue_time=timestamp(claim.queued_us),
        grant_time=timestamp(claim.granted_us),
        lock_time=timestamp(claim.lock_time_us),
        expire_time=timestamp(claim.deadline_us),
        value=detail.value,
        upgrading=bool(detail.upgrade),
        kept=claim.state is KEPT,
        revoked=bool(detail.revoked),
    )
    if not claim.mode:
        view.count = detail.count
        view.resources.extend(detail.resources or filter(None, [detail.selector.resource]))
        view.labels.update(detail.selector.labels)
    return view


def _claims(queue: Queue, limit: int) -> dict[str, Any]:
    oldest = nsmallest(limit, queue.held.values(), key=attrgetter("token"))
    return {
        "name": name_of(queue.key),
        "holders": map(claim_view, oldest),
        "waiters": map(claim_view, islice(queue.waiting.values(), limit)),
        "holder_count": len(queue.held),
        "waiter_count": len(queue.waiting),
    }


def lock_view(queue: Queue, limit: int) -> lock_pb2.Lock:
    return lock_pb2.Lock(**_claims(queue, limit))


def pool_view(pool: Pool, limit: int) -> pool_pb2.Pool:
    config = pool.config
    view = pool_pb2.Pool(
        settings=_settings_view(config),
        in_use=pool.lent,
        tender_count=len(pool.tenders),
        **_claims(pool, limit),
    )
    if config.kind is Kind.SLOTS:
        view.size, view.available = config.max_size, max(0, config.max_size - pool.lent)
    else:
        view.size, view.available = len(pool.resources), len(pool.ready)
        for stage, resources in pool.by_stage.items():
            view.resources_by_state[stage.name.lower()] = len(resources)
    return view


def _settings_view(config: PoolConfig) -> pool_pb2.PoolSettings:
    if config.kind is Kind.SLOTS:
        return pool_pb2.PoolSettings(kind=number(config.kind), max_size=config.max_size)
    values = {name: getattr(config, name) for name in PLAIN_SETTINGS}
    values |= {name: duration(getattr(config, f"{name}_us")) for name in DURATION_SETTINGS}
    values["cleaning"] = config.cleans
    sorts = [pool_pb2.Labels(labels=dict(sort)) for sort in config.sorts]
    return pool_pb2.PoolSettings(
        kind=number(config.kind), makes=pool_pb2.Makes(sorts=sorts), **values
    )


def resource_view(resource: Resource) -> pool_pb2.Resource:
    return pool_pb2.Resource(
        name=resource.name,
        labels=dict(resource.labels),
        state=number(resource.stage),
        drained=resource.drained,
        removing=resource.removing,
        made=resource.made,
        reason=resource.reason,
        uses=resource.uses,
        busy_time=duration(resource.busy_us),
        failures=resource.failures,
        create_time=timestamp(resource.created_us),
        owner=resource.owner,
    )


def changes_view(changes: Changes) -> lock_pb2.WatchResponse:
    response = lock_pb2.WatchResponse(snapshot=changes.snapshot, cursor=changes.cursor)
    for event in changes.events:
        lock = lock_pb2.Lock(
            name=name_of(event.key),
            holders=map(claim_view, event.holders),
            holder_count=event.holder_count,
            waiter_count=event.waiter_count,
        )
        response.events.add(lock=lock, skipped=event.skipped)
    return response


def history_view(entries: Iterable[HistoryEntry]) -> lock_pb2.HistoryResponse:
    response = lock_pb2.HistoryResponse()
    for entry in entries:
        view = response.entries.add(
            resource=entry.resource,
            owner=entry.owner,
            mode=number(entry.mode),
            fencing_token=entry.token,
            queue_time=timestamp(entry.queued_us),
            grant_time=timestamp(entry.granted_us),
            end_time=timestamp(entry.ended_us),
            outcome=number(entry.outcome),
            reason=entry.reason,
        )
        setattr(view, "pool" if is_pool(entry.key) else "name", name_of(entry.key))
    return response
