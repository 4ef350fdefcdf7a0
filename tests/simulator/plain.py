"""A caller with no client library: unary calls, with or without an id, and no renewals."""

from contextlib import closing
from types import SimpleNamespace

from lockyard import Unavailable
from lockyard._encode import duration
from lockyard.v1 import lock_pb2

_TRIES = 3
_MARGIN_S = 0.05


class PlainClient:
    def __init__(self, transport, addresses, random):
        self.now = transport.now
        self._transport = transport
        self._addresses = addresses
        self._random = random

    async def call(self, method, request):
        ignore = lambda *_: None  # noqa: E731
        address = self._random.choice(self._addresses)
        with closing(self._transport.connect(address, ignore, ignore)) as connection:
            return await connection.unary(f"LockService/{method}", request, None)

    async def lock(self, name, mode, *, owner, ttl, timeout):
        request = lock_pb2.AcquireRequest(name=name, mode=mode, owner=owner, ttl=duration(ttl))
        if timeout is not None:
            request.timeout.CopyFrom(duration(timeout))
        if self._random.random() < 0.5:
            request.request_id = self._random.randbytes(16).hex()
        for tries in range(1, _TRIES + 1):
            sent_at = self.now()
            try:
                lease = (await self.call("Acquire", request)).lease
            except Unavailable:
                if tries == _TRIES or not request.request_id:
                    raise
            else:
                return PlainLease(self, name, lease, sent_at, retried=tries > 1)


class PlainLease:
    """As much of the library's Lease as the workload and the checker use."""

    def __init__(self, client, name, lease, sent_at, retried):
        self._client = client
        self._claim = SimpleNamespace(lease_id=lease.lease_id)
        self._release = lock_pb2.ReleaseRequest(name=name, lease_id=lease.lease_id, retried=retried)
        self._lost_at = sent_at + lease.valid_for.ToMicroseconds() / 1e6 - _MARGIN_S
        self.fencing_token = lease.fencing_token

    def remaining(self):
        return max(0.0, self._lost_at - self._client.now())

    def on_lost(self, callback):
        """It has no signal to give, and says so at once."""
        callback(self)

    async def __aenter__(self):
        return self

    async def __aexit__(self, kind, error, trace):
        if error is None:
            await self._client.call("Release", self._release)
