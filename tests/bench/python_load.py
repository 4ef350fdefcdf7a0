"""Takes and releases locks through a Python client, and prints one line of JSON."""

import argparse
import asyncio
import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import lockyard
import lockyard.aio
from tests.bench.rig import positive, summary

WARM_UP_S = 0.5


class Run:
    def __init__(self, seconds):
        self.start = time.perf_counter() + WARM_UP_S
        self.end = self.start + seconds
        self.times = []
        self.tokens = {}

    def cycles(self):
        """Yields once for each cycle that there is time for, and times it."""
        began = time.perf_counter()
        while began < self.end:
            yield
            ended = time.perf_counter()
            if self.start < ended < self.end:
                self.times.append(ended - began)
            began = ended

    def check(self, name, lease):
        assert lease.fencing_token > self.tokens.get(name, 0), "a fencing token did not rise"
        self.tokens[name] = lease.fencing_token


def with_threads(address, names, run):
    def work(name):
        for _ in run.cycles():
            with client.lock(name) as lease:
                run.check(name, lease)

    with lockyard.Client(address) as client, ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(work, names))


async def with_tasks(address, names, run):
    async def work(name):
        for _ in run.cycles():
            async with client.lock(name) as lease:
                run.check(name, lease)

    async with lockyard.aio.Client(address) as client:
        await asyncio.gather(*map(work, names))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.python_load", description=__doc__)
    parser.add_argument("--server", required=True)
    parser.add_argument("--workers", type=positive(int), default=1)
    parser.add_argument("--seconds", type=positive(float), default=3)
    parser.add_argument("--names", choices=["distinct", "one"], default="distinct")
    parser.add_argument("--form", choices=["asyncio", "threads"], default="asyncio")
    options = parser.parse_args()
    prefix = f"bench-{secrets.token_hex(4)}"
    names = [f"{prefix}-{0 if options.names == 'one' else i}" for i in range(options.workers)]
    run = Run(options.seconds)
    if options.form == "asyncio":
        asyncio.run(with_tasks(options.server, names, run))
    else:
        with_threads(options.server, names, run)
    print(json.dumps(summary(run.times, options.seconds)))


main()
