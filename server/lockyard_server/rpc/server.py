"""Putting the services on a port."""

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from lockyard.v1 import lock_pb2, pool_pb2

from ..addresses import TcpAddress, UnixAddress
from ..core import limits
from ..core.limits import CallerLimits
from ..engine.engine import Engine
from .access import Access
from .accounts import Accounts
from .door import Door
from .lock_service import LockService
from .pool_service import PoolService

_SERVICES = {
    lock_pb2.DESCRIPTOR.services_by_name["LockService"]: LockService,
    pool_pb2.DESCRIPTOR.services_by_name["PoolService"]: PoolService,
}
_SERVICE_NAMES = [service.full_name for service in _SERVICES]

_OPTIONS = (
    # By default a second server would silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
    # Ends the calls of a caller that is frozen or cut off, so that its waits are not kept alive.
    ("grpc.keepalive_time_ms", 5000),
    # On a crowded server, the answer to a ping can stand behind seconds of its connection's calls.
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Callers may ping too, rather than earn too_many_pings.
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.max_concurrent_streams", limits.MAX_CALLS_PER_CONNECTION),
    # A call that has ended counts until Python lets go of it, and gRPC would refuse its successor.
    ("grpc.http2.max_deallocating_streams", limits.MAX_CALLS_PER_CONNECTION),
    ("grpc.server.max_pending_requests", limits.MAX_CALLS_IN_LINE),
    ("grpc.server.max_pending_requests_hard_limit", limits.MAX_CALLS_IN_LINE),
)
_STOP_GRACE_S = 0.3


class RpcServer:
    def __init__(self, engine: Engine, access: Access, caller_limits: CallerLimits) -> None:
        self._engine, self._access = engine, access
        self._server = grpc.aio.server(options=_OPTIONS)
        self._accounts = Accounts(engine, caller_limits)
        self._door = Door(access.keys.value if access.keys else None, self._accounts)
        for service, servicer in _SERVICES.items():
            self._door.serve(self._server, service, servicer(engine))
        # These two need no key. They show whether it serves, and the published contract.
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        listed = [*_SERVICE_NAMES, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(listed, self._server)

    async def start(self, address: TcpAddress | UnixAddress, socket_mode: int) -> int:
        """Returns the port. Raises RuntimeError or OSError if it cannot listen."""
        await self.report_serving(False)
        if credentials := self._access.credentials():
            port = self._server.add_secure_port(str(address), credentials)
        else:
            port = self._server.add_insecure_port(str(address))
        if isinstance(address, UnixAddress):
            address.path.chmod(socket_mode)
        await self._server.start()
        self._engine.spawn(self._accounts.run())
        if self._access.certificates:
            self._engine.spawn(self._access.certificates.follow())
        if self._access.keys:
            self._engine.spawn(self._access.keys.follow(self._door.change_keys))
        return port

    async def report_serving(self, serving: bool) -> None:
        status = health_pb2.HealthCheckResponse
        for service in ("", *_SERVICE_NAMES):
            await self._health.set(service, status.SERVING if serving else status.NOT_SERVING)

    async def stop(self) -> None:
        """Answers that are ready still go out. Streams never end by themselves, so they are cut."""
        await self._server.stop(_STOP_GRACE_S)
