"""A connection pool for threads and asyncio that knows nothing about what it pools."""

from ._config import PoolConfig
from ._interface import CloseReason, Events, Manager, PoolClosed, PoolState, PoolTimeout
from ._pool import ConnectionPool

__all__ = [
    "CloseReason",
    "ConnectionPool",
    "Events",
    "Manager",
    "PoolClosed",
    "PoolConfig",
    "PoolState",
    "PoolTimeout",
]
