"""The bidirectional stream."""

import asyncio
from contextlib import nullcontext

import grpc

from lockyard.v1.lock_pb2 import StreamRequest

from ..core.limits import MAX_CALLS_PER_FRAME
from ..engine.engine import Engine
from . import checks
from .accounts import Caller
from .sinks import StreamResults
from .status import Context

# A caller that does not read its results is not read from either.
_MAX_UNSENT_FRAMES = 16
# A frame of up to this size waits for no turn: on a server that keeps up, and on one that does not.
_ORDINARY_FRAME_BYTES = 65_536
_SMALL_FRAME_BYTES = 2048


async def serve_stream(engine: Engine, caller: Caller, context: Context) -> None:
    results = StreamResults(engine, caller)
    sent = asyncio.Event()
    account = caller.account

    async def let_results_out() -> None:
        while len(results.frames) > _MAX_UNSENT_FRAMES:
            sent.clear()
            await sent.wait()

    async def take_in(data: bytes) -> None:
        if engine.lanes.backlog.weight or results.refusing:
            at_once = len(data) <= _SMALL_FRAME_BYTES and not account.must_pause
        else:
            at_once = len(data) <= _ORDINARY_FRAME_BYTES
        async with nullcontext() if at_once else account.turn():
            frame = checks.decode(StreamRequest, data)
            if (count := len(frame.calls)) > MAX_CALLS_PER_FRAME:
                raise checks.too_many("calls in a frame", MAX_CALLS_PER_FRAME, count)
            taken = results.receive(frame)
        while taken < count:
            await let_results_out()
            async with account.turn():
                taken = results.receive(frame, taken)

    async def read() -> None:
        while (data := await context.read()) is not grpc.aio.EOF:
            await take_in(data)
            await let_results_out()

    reader = asyncio.create_task(read())
    reader.add_done_callback(lambda _: results.has_frames.set())
    try:
        # A caller that has closed its side still gets its answers.
        while not reader.done() or reader.result() or results.open or results.frames:
            if results.frames:
                await context.write(results.frames.popleft())
                sent.set()
            else:
                results.has_frames.clear()
                await results.has_frames.wait()
    finally:
        reader.cancel()
        results.close()
