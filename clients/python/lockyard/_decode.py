"""From the contract's messages to the client's values and errors."""

from datetime import UTC, datetime
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from lockyard import _errors, _values
from lockyard.v1 import common_pb2, lock_pb2, pool_pb2

_ERRORS: dict[int, type[_errors.Error]] = {
    common_pb2.REASON_LEASE_LOST: _errors.LeaseLost,
    common_pb2.REASON_DEADLOCK: _errors.Deadlock,
    common_pb2.REASON_UNAVAILABLE: _errors.Unavailable,
    common_pb2.REASON_INVALID_ARGUMENT: _errors.InvalidArgument,
    common_pb2.REASON_NOT_FOUND: _errors.NotFound,
    common_pb2.REASON_PERMISSION_DENIED: _errors.PermissionDenied,
    common_pb2.REASON_LIMIT_EXCEEDED: _errors.LimitExceeded,
}
_MODES: dict[int, str] = {common_pb2.MODE_READ: "read", common_pb2.MODE_WRITE: "write"}


def error(message: common_pb2.Error) -> _errors.Error:
    if message.reason == common_pb2.REASON_BUSY:
        return _errors.Busy(message.message, [claim(holder) for holder in message.holders])
    return _ERRORS.get(message.reason, _errors.Error)(message.message)


def seconds(duration: Duration) -> float:
    return duration.seconds + duration.nanos / 1e9


def word(message: Any, field: str) -> str:
    """An enum field in lower case and without its prefix. A newer server's value is "unknown"."""
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    value = enum.values_by_number.get(getattr(message, field))
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return str(value.name.removeprefix(prefix).lower()) if value else "unknown"


def _time(timestamp: Timestamp) -> datetime:
    return timestamp.ToDatetime(UTC)


def _grant_time(message: common_pb2.Claim | lock_pb2.HistoryEntry) -> datetime | None:
    return _time(message.grant_time) if message.HasField("grant_time") else None


def claim(message: common_pb2.Claim) -> _values.ClaimInfo:
    return _values.ClaimInfo(
        owner=message.owner,
        mode=_MODES.get(message.mode),
        fencing_token=message.fencing_token,
        queue_time=_time(message.queue_time),
        grant_time=_grant_time(message),
        lock_time=_time(message.lock_time),
        expire_time=_time(message.expire_time),
        value=message.value,
        upgrading=message.upgrading,
        kept=message.kept,
        revoked=message.revoked,
        count=message.count,
        resources=tuple(message.resources),
        labels=dict(message.labels),
    )


def lock(message: lock_pb2.Lock, now: Timestamp | None = None) -> _values.LockInfo:
    return _values.LockInfo(
        name=message.name,
        holders=tuple(map(claim, message.holders)),
        waiters=tuple(map(claim, message.waiters)),
        holder_count=message.holder_count,
        waiter_count=message.waiter_count,
        now=None if now is None else _time(now),
    )


def history_entry(message: lock_pb2.HistoryEntry) -> _values.HistoryEntry:
    return _values.HistoryEntry(
        name=message.name,
        pool=message.pool,
        resource=message.resource,
        owner=message.owner,
        mode=_MODES.get(message.mode),
        fencing_token=message.fencing_token,
        queue_time=_time(message.queue_time),
        grant_time=_grant_time(message),
        end_time=_time(message.end_time),
        outcome=word(message, "outcome"),
        reason=message.reason,
    )


def lent_resource(message: common_pb2.LentResource) -> _values.Resource:
    return _values.Resource(message.name, dict(message.labels), message.payload)


def resource(message: pool_pb2.Resource) -> _values.ResourceInfo:
    return _values.ResourceInfo(
        name=message.name,
        labels=dict(message.labels),
        state=word(message, "state"),
        drained=message.drained,
        removing=message.removing,
        made=message.made,
        reason=message.reason,
        uses=message.uses,
        busy_time=message.busy_time.ToTimedelta(),
        failures=message.failures,
        create_time=_time(message.create_time),
        owner=message.owner,
    )


def _settings(message: pool_pb2.PoolSettings) -> _values.PoolSettings:
    settings: dict[str, Any] = dict.fromkeys(message.DESCRIPTOR.fields_by_name)
    for field, value in message.ListFields():
        if isinstance(value, Duration):
            value = value.ToTimedelta()
        elif isinstance(value, pool_pb2.Makes):
            value = tuple(dict(sort.labels) for sort in value.sorts)
        settings[field.name] = value
    settings["kind"] = word(message, "kind")
    return _values.PoolSettings(**settings)


def pool(message: pool_pb2.Pool, now: Timestamp) -> _values.PoolInfo:
    return _values.PoolInfo(
        name=message.name,
        settings=_settings(message.settings),
        size=message.size,
        in_use=message.in_use,
        available=message.available,
        resources_by_state=dict(message.resources_by_state),
        holders=tuple(map(claim, message.holders)),
        waiters=tuple(map(claim, message.waiters)),
        holder_count=message.holder_count,
        waiter_count=message.waiter_count,
        tender_count=message.tender_count,
        now=_time(now),
    )


def change(message: pool_pb2.Change) -> _values.PoolChange:
    return _values.PoolChange(
        word(message, "action"), message.pool, message.resource, message.detail
    )
