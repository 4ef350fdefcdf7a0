"""One page of locks or pools, each as it is now."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from google.protobuf.message import Message

from lockyard.v1 import lock_pb2, pool_pb2

from ..core.keys import name_of
from ..core.limits import MAX_MESSAGE_BYTES
from ..core.txn import Txn
from ..engine.engine import Engine
from ..store.session import Session
from . import checks
from .accounts import Caller
from .rights import UNLIMITED

M = TypeVar("M", bound=Message)


async def list_page(
    engine: Engine,
    caller: Caller | None,
    kind: str,
    request: lock_pb2.ListRequest | pool_pb2.ListPoolsRequest,
    view: Callable[[Txn, str], M | None],
) -> tuple[list[M], str, int]:
    """Returns the views, the next page's token and the database's clock."""
    rights, account = caller or (UNLIMITED, None)
    size = checks.page_size(request.page_size)
    after = kind + checks.page_token(request.page_token)
    keys: list[str] = []
    for prefix in rights.narrow(kind + checks.text(request.prefix, "prefix")):
        if limit := size + 1 - len(keys):
            keys += await engine.query(
                partial(Session.page, prefix=prefix, after=after, limit=limit)
            )

    def bind(key: str) -> Callable[[Txn], M | None]:
        return lambda txn: view(txn, key)

    views = await asyncio.gather(*[engine.look(key, bind(key), account) for key in keys[:size]])
    page: list[M] = []
    room = MAX_MESSAGE_BYTES // 2
    for index, found in enumerate(views):
        if room < 0:
            size = index
            break
        if found is not None:
            page.append(found)
            room -= found.ByteSize()
    token = name_of(keys[size - 1]) if len(keys) > size else ""
    return page, token, await engine.now_us()
