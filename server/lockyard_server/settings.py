from dataclasses import dataclass

from .addresses import TcpAddress, UnixAddress
from .connpool import PoolConfig
from .core.limits import CallerLimits
from .engine.engine import EngineSettings
from .rpc.access import Access
from .store import Location


@dataclass(frozen=True, kw_only=True)
class Settings:
    database: Location
    accept_unsafe_database: bool
    listen: TcpAddress | UnixAddress
    socket_mode: int
    access: Access
    caller_limits: CallerLimits
    http_listen: TcpAddress
    connections: PoolConfig
    engine: EngineSettings
    lock_groups: tuple[str, ...]
