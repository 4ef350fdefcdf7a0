"""`make overload`: offers a server ten times what it can serve, while others hold leases.

Exits with 1 if the server falls short.
"""

import asyncio
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import closing
from functools import partial
from statistics import median

import click
import grpc
import psutil

import lockyard
from tests.bench import rig
from tests.faults import stream_flood
from tests.harness.database import Database
from tests.harness.rpc import Rpc
from tests.harness.server import Server

MAX_MEMORY_BYTES = 10**9
MAX_RECOVERY_S = 5

_FACTOR = 10
_PAUSE_S = 0.05


def _calibrate_unary(address):
    rig.make("build-bench")
    figures = rig.run(rig.BUILT / "load", server=address, workload="unary", names="fresh")
    return json.loads(figures)["cycles_per_s"]


def _flood_unary(connections, address, seconds, rate):
    flags = {"server": address, "connections": connections, "seconds": seconds, "rate": rate}
    return json.loads(rig.run(rig.BUILT / "flood", timeout=seconds + 300, **flags))


LOADS = {
    "streams": (stream_flood.calibrate, stream_flood.flood),
    # Few connections are held back by gRPC's flow control. Many can deliver the whole flood.
    "unary-few": (_calibrate_unary, partial(_flood_unary, 3)),
    "unary-many": (_calibrate_unary, partial(_flood_unary, 32)),
}


def _keep_by_unary_calls(rpc, lease, ttl, flooding):
    """Returns whether every renewal succeeded."""
    while not wait([flooding], ttl / 3).done:
        if rpc.locks.Renew.start(name="held/unary", lease_id=lease.lease_id).exception():
            return False
    return True


def _cycle_by_unary_calls(rpc, flooding):
    """The time of each cycle, with the repeats of an acquire that gRPC dropped."""
    cycles, began = [], time.monotonic()
    while not flooding.done():
        call = rpc.locks.Acquire.start(name="bystander/unary")
        if call.code() is not grpc.StatusCode.CANCELLED:
            rpc.release("bystander/unary", call.result().lease)
            cycles.append(time.monotonic() - began)
            began = time.monotonic() + _PAUSE_S
        time.sleep(_PAUSE_S)
    return cycles


async def _stand_by(server, rpc, flood, leases, ttl):
    """Holds leases, and takes one more again and again, until the flood is over."""
    process, peak_bytes, cycles = psutil.Process(server.process.pid), 0, []
    async with lockyard.aio.Client(server.address) as client:
        held = await asyncio.gather(*(client.lock(f"held/{n}", ttl=ttl) for n in range(leases)))
        plain, flooding = rpc.acquire("held/unary", ttl=ttl), flood()
        unary = asyncio.gather(
            asyncio.to_thread(_keep_by_unary_calls, rpc, plain, ttl, flooding),
            asyncio.to_thread(_cycle_by_unary_calls, rpc, flooding),
        )
        while not flooding.done():
            began = time.monotonic()
            async with client.lock("bystander"):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            cycles.append(time.monotonic() - began)
            await asyncio.sleep(_PAUSE_S)
        # The holder's own view, and then the database's.
        kept = await asyncio.gather(
            *(client.check_token(lease.name, lease.fencing_token) for lease in held)
        )
        lost = sum(lease.lost.is_set() or not ok for lease, ok in zip(held, kept, strict=True))
        plain_kept, unary_cycles = await unary
    times = {"on the stream": cycles, "by unary calls": unary_cycles}
    return flooding.result(), peak_bytes, times, lost + (not plain_kept)


def _withstands(load, seconds, leases, ttl):
    calibrate, flood = LOADS[load]
    # In a process of its own, so that the load does not hold up the holder's interpreter.
    generator = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with (
        generator,
        Database() as database,
        Server(database.create_schema()) as server,
        closing(Rpc(server.address)) as rpc,
    ):
        capacity = generator.submit(calibrate, server.address).result()
        rate = _FACTOR * capacity
        start = partial(generator.submit, flood, server.address, seconds, rate)
        figures, peak_bytes, times, lost = asyncio.run(_stand_by(server, rpc, start, leases, ttl))
    sent, granted, refused, dropped = (
        f"{figures.get(what, 0) / seconds:,.0f}/s"
        for what in ("sent", "granted", "refused", "dropped")
    )
    print(f"\n{load}\ncapacity:  {capacity:,.0f} acquires and releases a second")
    print(f"offered:   {rate:,.0f}/s for {seconds} s, of which {sent} could be sent")
    print(f"answers:   {granted} granted, {refused} LimitExceeded, {dropped} dropped by gRPC")
    if first_failure := figures.get("first_failure"):
        print(f"failure:   {first_failure}")
    for way, cycles in times.items():
        print(f"bystander: {median(cycles):.2f} s a cycle {way}, at worst {max(cycles):.2f} s")
    print(f"machine:   {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    verdicts = {
        f"memory:    {peak_bytes / 1e6:.0f} MB at most": peak_bytes < MAX_MEMORY_BYTES,
        f"leases:    {lost} of {leases + 1} lost, with a TTL of {ttl:g} s": not lost,
        f"recovery:  {figures['recovery_s']:.2f} s": figures["recovery_s"] <= MAX_RECOVERY_S,
        f"failures:  {figures['failed']} of any other kind": not figures["failed"],
    }
    for line, passed in verdicts.items():
        print(line if passed else f"{line}  FAILED", flush=True)
    return all(verdicts.values())


@click.command()
@click.argument("loads", nargs=-1, type=click.Choice(list(LOADS)))
@click.option("--seconds", type=click.IntRange(1, 3600), default=60, show_default=True)
@click.option("--leases", type=click.IntRange(1, 10_000), default=1000, show_default=True)
@click.option("--ttl", type=click.FloatRange(1), default=3, show_default=True, help="Of those.")
def main(loads, seconds, leases, ttl):
    passed = [_withstands(load, seconds, leases, ttl) for load in loads or LOADS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
