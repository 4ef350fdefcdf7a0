"""The Python client's conformance driver. Its protocol is in docs/writing-a-client.md.

It drives the asyncio client, from which the blocking one is derived.
"""

import asyncio
import json
import sys
import time
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any

import lockyard
from lockyard import aio

Json = dict[str, Any]

_LONGEST_LINE_BYTES = 16 << 20


def emit(**line: object) -> None:
    print(json.dumps(line), flush=True)


def holders(claims: Iterable[lockyard.ClaimInfo]) -> list[Json]:
    return [
        {
            "owner": claim.owner,
            "mode": claim.mode,
            "token": claim.fencing_token,
            "value": claim.value,
        }
        for claim in claims
    ]


def leader(found: lockyard.Leader | None) -> Json | None:
    if found is None:
        return None
    return {"value": found.value, "owner": found.owner, "token": found.fencing_token}


def describe(error: BaseException) -> Json:
    if isinstance(error, asyncio.CancelledError):
        return {"kind": "Cancelled", "message": ""}
    if not isinstance(error, lockyard.Error):
        return {"kind": "Other", "message": repr(error)}
    description: Json = {"kind": type(error).__name__, "message": str(error)}
    if isinstance(error, lockyard.Busy):
        description["holders"] = holders(error.holders)
    return description


def keywords(command: Json) -> Json:
    """The client's keywords have the fields' names, with durations in seconds."""
    return {
        field.removesuffix("_ms"): value / 1000 if field.endswith("_ms") else value
        for field, value in command.items()
        if field not in ("id", "op", "within")
    }


class Driver:
    def __init__(self) -> None:
        self._clients: dict[int, aio.Client] = {}
        self._leases: dict[int, aio.Lease] = {}
        # For each lease, where the task that is inside its `with` block takes commands.
        self._inboxes: dict[int, asyncio.Queue[Json]] = {}
        self._running: dict[int, asyncio.Task[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        lines = asyncio.StreamReader(_LONGEST_LINE_BYTES)
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), sys.stdin
        )
        async for line in lines:
            command = json.loads(line)
            if "within" in command:
                self._inboxes[command["within"]].put_nowait(command)
            else:
                task = asyncio.create_task(self._be_a_caller(command))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        await asyncio.gather(*(client.close() for client in self._clients.values()))

    async def _be_a_caller(self, command: Json) -> None:
        await self._answer(command)
        if command["id"] not in self._leases:
            return
        inbox: asyncio.Queue[Json] = asyncio.Queue()
        async with AsyncExitStack() as blocks:
            while True:
                if lease := self._leases.get(command["id"]):
                    await blocks.enter_async_context(lease)
                    self._inboxes[command["id"]] = inbox
                command = await inbox.get()
                await self._answer(command)

    async def _answer(self, command: Json) -> None:
        number, task = command["id"], asyncio.current_task()
        assert task is not None
        self._running[number] = task
        try:
            emit(id=number, ok=await self._run(number, command["op"], keywords(command)) or {})
        except (Exception, asyncio.CancelledError) as error:
            task.uncancel()
            emit(id=number, error=describe(error))
        finally:
            del self._running[number]

    async def _run(self, number: int, op: str, fields: Json) -> Json | None:
        if "client" in fields:
            return await self._on_client(number, op, self._clients[fields.pop("client")], fields)
        if "lease" in fields:
            return await self._on_lease(op, self._leases[fields.pop("lease")], fields)
        if op == "connect":
            self._clients[number] = aio.Client(fields.pop("addresses", None), **fields)
        elif task := self._running.get(fields["command"]):
            task.cancel()
        return None

    async def _on_client(
        self, number: int, op: str, client: aio.Client, fields: Json
    ) -> Json | None:
        match op:
            case "lock":
                return await self._keep(number, client.lock(**fields))
            case "lock_all":
                modes = {lock["name"]: lock["mode"] for lock in fields.pop("locks")}
                return await self._keep(number, client.lock_all(modes, **fields))
            case "campaign":
                return await self._keep(
                    number, client.election(fields.pop("name")).campaign(**fields)
                )
            case "checkout":
                return await self._keep(number, client.pool(fields.pop("pool")).checkout(**fields))
            case "leader":
                return {"leader": leader(await client.election(fields["name"]).leader())}
            case "watch":
                with suppress(asyncio.CancelledError):
                    await self._watch(number, client.watch(**fields))
            case "observe":
                with suppress(asyncio.CancelledError):
                    async with client.election(fields["name"]).observe() as leaders:
                        async for found in leaders:
                            emit(event="leader", id=number, leader=leader(found))
            case "close":
                await client.close()
            case _:
                raise ValueError(op)
        return None

    async def _on_lease(self, op: str, lease: aio.Lease, fields: Json) -> Json:
        if op != "status":
            change: Any = {
                "upgrade": lease.upgrade,
                "downgrade": lease.downgrade,
                "release": lease.release,
            }
            await change[op](**fields)
        return {"token": lease.fencing_token, "lost": lease.lost.is_set()}

    async def _keep(self, number: int, acquiring: Coroutine[Any, Any, aio.Lease]) -> Json:
        lease = self._leases[number] = await acquiring
        lease.on_lost(lambda _: emit(event="lost", id=number, at_ms=time.time_ns() // 10**6))
        resources = [
            {"name": each.name, "labels": dict(each.labels), "payload": each.payload}
            for each in lease.resources
        ]
        return {"token": lease.fencing_token, "resources": resources}

    async def _watch(self, number: int, watch: aio.Watch[lockyard.WatchEvent]) -> None:
        async with watch:
            async for event in watch:
                emit(
                    event="watch",
                    id=number,
                    name=event.lock.name,
                    holders=holders(event.lock.holders),
                    initial=event.initial,
                    gap=event.gap,
                )


if __name__ == "__main__":
    asyncio.run(Driver().serve())
