"""Plain gRPC calls, as a caller with only the generated stubs makes them."""

import secrets
from contextlib import contextmanager
from datetime import timedelta
from queue import SimpleQueue

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from lockyard.v1 import common_pb2, lock_pb2, lock_pb2_grpc, pool_pb2, pool_pb2_grpc
from tests.harness.waiting import DEFAULT_TIMEOUT_S, wait_until

READ, WRITE = common_pb2.MODE_READ, common_pb2.MODE_WRITE
SERVICES = [
    service
    for file in (lock_pb2, pool_pb2)
    for service in file.DESCRIPTOR.services_by_name.values()
]
METHODS = {f"{s.name}/{method.name}": method for s in SERVICES for method in s.methods}


def new_id():
    return secrets.token_hex(8)


def message(kind, fields):
    """Durations may be given in seconds, and None leaves a field out."""
    values = {}
    for key, value in fields.items():
        inner = kind.DESCRIPTOR.fields_by_name[key].message_type
        if value is not None:
            in_seconds = inner and inner.name == "Duration" and isinstance(value, int | float)
            values[key] = timedelta(seconds=value) if in_seconds else value
    return kind(**values)


class _Method:
    """`method(**fields)` calls it; `method.start(**fields)` returns a future."""

    def __init__(self, call, request, metadata):
        self._call, self._request, self._metadata = call, request, metadata

    def __call__(self, **fields):
        return self._call(
            message(self._request, fields), timeout=DEFAULT_TIMEOUT_S, metadata=self._metadata
        )

    def start(self, **fields):
        return self._call.future(
            message(self._request, fields), timeout=2 * DEFAULT_TIMEOUT_S, metadata=self._metadata
        )


class _Service:
    def __init__(self, stub, module, name, metadata):
        for method in module.DESCRIPTOR.services_by_name[name].methods:
            request = getattr(module, method.input_type.name)
            setattr(self, method.name, _Method(getattr(stub, method.name), request, metadata))


class Stream:
    """LockService.Stream. A call is a dict such as {"renew": {"name": ..., "lease_id": ...}}."""

    def __init__(self, channel, metadata):
        self._outbox = SimpleQueue()
        self._last_tag = 0
        self.call = channel.stream_stream(
            "/lockyard.v1.LockService/Stream",
            response_deserializer=lock_pb2.StreamResponse.FromString,
        )(iter(self._outbox.get, None), metadata=metadata, timeout=3 * DEFAULT_TIMEOUT_S)
        self.call.add_done_callback(lambda _: self._outbox.put(None))
        # By tag, in the order in which they came.
        self.results = {}

    def send_bytes(self, data):
        self._outbox.put(data)

    def send(self, *calls):
        """In one frame. Returns their tags."""
        frame = lock_pb2.StreamRequest()
        tags = range(self._last_tag + 1, self._last_tag + 1 + len(calls))
        for tag, call in zip(tags, calls, strict=True):
            frame.calls.add(tag=tag, **call)
        self._last_tag += len(calls)
        self.send_bytes(frame.SerializeToString())
        return tags

    def wait(self, tags):
        for tag in tags:
            while tag not in self.results:
                self.results.update((result.tag, result) for result in next(self.call).results)
        return [self.results[tag] for tag in tags]

    def ask(self, *calls):
        return self.wait(self.send(*calls))


def outcome(result):
    """The reason of a stream's result, such as "BUSY", or else "OK"."""
    if not result.HasField("error"):
        return "OK"
    return common_pb2.Reason.Name(result.error.reason).removeprefix("REASON_")


class Rpc:
    """On a connection of its own. `tls` is gRPC's channel credentials."""

    def __init__(self, address, key=None, tls=None):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_reconnect_backoff_ms", 200)]
        if tls:
            self.channel = grpc.secure_channel(address, tls, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        self.stub = lock_pb2_grpc.LockServiceStub(self.channel)
        self.locks = _Service(self.stub, lock_pb2, "LockService", self.metadata)
        self.pools = _Service(
            pool_pb2_grpc.PoolServiceStub(self.channel), pool_pb2, "PoolService", self.metadata
        )

    def close(self):
        self.channel.close()

    def stream(self):
        return Stream(self.channel, self.metadata)

    def acquire(self, name, **fields):
        return self.locks.Acquire(name=name, **fields).lease

    def release(self, name, lease, **fields):
        return self.locks.Release(name=name, lease_id=lease.lease_id, **fields)

    def get(self, name):
        return self.locks.Get(name=name).lock

    def holders(self, name):
        return [claim.owner for claim in self.get(name).holders]

    def waiters(self, name):
        return [claim.owner for claim in self.get(name).waiters]

    def queue_up(self, name, owner, **fields):
        """Starts an Acquire, and returns its future once it is in the queue."""
        call = self.locks.Acquire.start(name=name, owner=owner, **fields)
        wait_until(lambda: call.done() or owner in self.waiters(name))
        assert not call.done(), call.result()
        return call

    def configure(self, pool, resources=(), **settings):
        spec = pool_pb2.PoolSpec(
            name=pool, settings=message(pool_pb2.PoolSettings, settings), resources=resources
        )
        return self.pools.Configure(pools=[spec]).changes

    def checkout(self, pool, **fields):
        return self.pools.Checkout(pool=pool, **fields).lease

    def give_back(self, pool, lease, **fields):
        return self.pools.Return(pool=pool, lease_id=lease.lease_id, **fields)

    def pool(self, pool):
        return self.pools.GetPool(pool=pool).pool

    def resources(self, pool):
        return {each.name: each for each in self.pools.GetPool(pool=pool).resources}

    def queue_for(self, pool, owner, **fields):
        call = self.pools.Checkout.start(pool=pool, owner=owner, **fields)
        wait_until(lambda: call.done() or owner in [c.owner for c in self.pool(pool).waiters])
        assert not call.done(), call.result()
        return call


def error_of(failure):
    """The Error detail of a failed call, checked against its ErrorInfo."""
    status = status_pb2.Status.FromString(
        dict(failure.trailing_metadata())["grpc-status-details-bin"]
    )
    info, error = error_details_pb2.ErrorInfo(), common_pb2.Error()
    assert status.details[0].Unpack(info)
    assert status.details[1].Unpack(error)
    assert (info.domain, f"REASON_{info.reason}") == (
        "lockyard",
        common_pb2.Reason.Name(error.reason),
    )
    assert failure.details() == error.message
    return error


@contextmanager
def fails(reason, text=""):
    """The block must raise a gRPC error with this reason, and this text in its message."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    error = error_of(caught.value)
    assert common_pb2.Reason.Name(error.reason) == f"REASON_{reason}", error
    assert text in error.message


def unless_unavailable(call, **fields):
    try:
        return call(**fields)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            raise
        return None
