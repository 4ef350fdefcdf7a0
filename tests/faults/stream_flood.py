"""Acquires of ever-new names on several streams, each released as soon as it is granted.

The flood goes by the clock and does not wait for answers.
"""

import asyncio
import time
from collections import Counter
from itertools import count

import grpc

from lockyard.v1 import common_pb2, lock_pb2

_STREAMS = 4
_FRAME_CALLS = 250
_CALIBRATION_S = 5
_GIVE_UP_S = 60
# Calls that the server's backpressure has delayed for longer are given up.
_STALE_S = 1

_SERIAL = "#" * 10
_serials = count()
# grpc.aio does not let go of a loop, so both phases run on one.
_runner = asyncio.Runner()
_TEMPLATE = lock_pb2.StreamRequest(
    calls=[
        {"acquire": {"name": name, "request_id": name, "owner": "flood", "caller_renews": True}}
        for name in (f"flood/{_SERIAL}/{number}" for number in range(_FRAME_CALLS))
    ]
).SerializeToString()


class Flooder:
    """One stream on a connection of its own. A lease's id is its lock's name."""

    def __init__(self, address, tally):
        self._channel = grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        self._stream = self._channel.stream_stream(
            "/lockyard.v1.LockService/Stream",
            response_deserializer=lock_pb2.StreamResponse.FromString,
        )()
        self._tally = tally
        self._releases = lock_pb2.StreamRequest()
        self._unanswered = self._refused = 0
        self._reader = asyncio.create_task(self._read())

    async def close(self):
        self._reader.cancel()
        await self._channel.close()

    async def _read(self):
        async for frame in self._stream:
            granted = refused = 0
            for result in frame.results:
                if result.error.reason == common_pb2.REASON_LIMIT_EXCEEDED:
                    refused += 1
                elif lease_id := result.lease.lease_id:
                    granted += 1
                    self._releases.calls.add(release={"name": lease_id, "lease_id": lease_id})
                elif not result.released.found:
                    self._tally["failed"] += 1
            self._tally.update(granted=granted, refused=refused)
            self._refused += refused
            self._unanswered += granted - len(frame.results)

    async def _send(self, frames):
        """The releases that are due, and new acquires. Joined messages are one message."""
        releases, self._releases = self._releases, lock_pb2.StreamRequest()
        data = releases.SerializeToString() + b"".join(
            _TEMPLATE.replace(_SERIAL.encode(), b"%010d" % next(_serials)) for _ in range(frames)
        )
        self._unanswered += frames * _FRAME_CALLS
        self._tally["sent"] += frames * _FRAME_CALLS
        await (self._stream.write(data) if data else asyncio.sleep(0.005))

    async def saturate(self, seconds):
        """Keeps the server busy, without a backlog."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            await self._send(int(self._unanswered <= _FRAME_CALLS))

    async def flood(self, seconds, calls_per_s):
        began, done, frames_per_s = time.monotonic(), 0, calls_per_s / _FRAME_CALLS
        while (passed := time.monotonic() - began) < seconds:
            done = max(done, int((passed - _STALE_S) * frames_per_s))
            frames = min(int(passed * frames_per_s) - done, 16)
            done += frames
            await self._send(frames)

    async def settle(self):
        """Until everything is answered, and a whole frame is granted again."""
        while True:
            while self._unanswered:
                await self._send(0)
            self._refused = 0
            await self._send(1)
            while self._unanswered:
                await self._send(0)
            if not self._refused:
                return


async def _phase(address, load):
    """Returns the tally when the load stopped, the final one, and the time between the two."""
    tally = Counter()
    flooders = [Flooder(address, tally) for _ in range(_STREAMS)]
    await asyncio.gather(*map(load, flooders))
    stopped, during = time.monotonic(), tally.copy()
    async with asyncio.timeout(_GIVE_UP_S):
        await asyncio.gather(*(flooder.settle() for flooder in flooders))
    recovery_s = time.monotonic() - stopped
    await asyncio.gather(*(flooder.close() for flooder in flooders))
    return during, tally, recovery_s


def calibrate(address):
    """How many cycles a second the server can serve."""
    during, _, _ = _runner.run(_phase(address, lambda flooder: flooder.saturate(_CALIBRATION_S)))
    return during["granted"] / _CALIBRATION_S


def flood(address, seconds, rate):
    """Returns what became of the acquires by the time that it stopped, and the recovery after."""
    during, tally, recovery_s = _runner.run(
        _phase(address, lambda flooder: flooder.flood(seconds, rate / _STREAMS))
    )
    return {**during, "failed": tally["failed"], "recovery_s": recovery_s}
