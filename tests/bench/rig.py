"""The one way to start things, to measure and to print."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.harness.database import Database
from tests.harness.ports import HOST, free_port
from tests.harness.process import Daemon, spawn
from tests.harness.server import Server, environment

ROOT = Path(__file__).parents[2]
BUILT = ROOT / ".tools/bench"
WORKLOADS = json.loads((ROOT / "tests/bench/go/load/workloads.json").read_text())


class Failed(Exception):
    """A program that a measurement needs has failed."""


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < 1e6:
            raise argparse.ArgumentTypeError(f"{text} is out of range")
        return value

    return number


def chosen(parser, names, known):
    if unknown := [name for name in names if name not in known]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    return names


def run(*command, timeout=900, **flags):
    """Run a program to its end and return its output. `warm_up=1` stands for `--warm-up 1`."""
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        command += (flag,) if value is True else (flag, value)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with spawn(command, cwd=ROOT, env=environment(), text=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
    if process.returncode:
        raise Failed(f"{' '.join(map(str, command))}: {(errors or output).strip()[-2000:]}")
    return output.strip()


@functools.cache
def make(target):
    run("make", "--silent", target)


def load(*servers, program=None, **flags):
    """The figures of a load program, by default the one in go/load."""
    if program is None:
        make("build-bench")
        program = [BUILT / "load"]
    addresses = ",".join(server.address for server in servers)
    return json.loads(run(*program, server=addresses, **flags))


def summary(times, seconds):
    """The figures that the load programs print, for cycles that took these times."""
    if not times:
        raise Failed("no cycle ended in the time given")
    times = sorted(times)
    return {
        "cycles_per_s": len(times) / seconds,
        "p50_ms": times[len(times) // 2] * 1000,
        "p99_ms": times[len(times) * 99 // 100] * 1000,
    }


def repeat(step, seconds):
    """Time one call after another, but for the first. A step may return the time that counts."""
    step()
    times = []
    start = began = time.perf_counter()
    while began < start + seconds:
        took = step()
        ended = time.perf_counter()
        times.append(took if isinstance(took, float) else ended - began)
        began = ended
    return summary(times, began - start)


def alternate(contenders, runs):
    """Call each in turn, starting one further on in each round. Return each one's medians."""
    names = list(contenders)
    results = {name: [] for name in names}
    for turn in range(runs):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(contenders[name]())
    return {
        name: {
            key: statistics.median(each[key] for each in found)
            for key in ("cycles_per_s", "p50_ms", "p99_ms")
        }
        | {"runs": [each["cycles_per_s"] for each in found]}
        for name, found in results.items()
    }


@contextmanager
def lockyard(database, *flags):
    """A server on empty tables, so that no clean-up is left from earlier runs. None is SQLite."""
    url = database.create_schema() if database else None
    with Server(url, *flags) as server:
        yield server


def mysql():
    make(".tools/mysql/bin/mysqld")
    with mock.patch.dict(os.environ, LOCKYARD_TEST_MYSQLD=str(ROOT / ".tools/mysql/bin/mysqld")):
        return Database()


class Listener(Daemon):
    """A program on a loopback port, which is up once its log has `READY`."""

    READY: str

    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"

    def start(self):
        self._launch(self.command())
        self._wait_while_running(lambda: self.READY in self.log(), 60)
        return self


def show(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def print_table(rows):
    """Print dicts as a Markdown table, with a column for each key that any of them has."""
    columns = list({key: None for row in sorted(rows, key=len, reverse=True) for key in row})
    lines = [columns, *([show(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)


def machine():
    """The load average shows whether anything else was running."""
    cpu = json.loads(run("lscpu", "--json"))["lscpu"]
    model = next(each["data"] for each in cpu if each["field"] == "Model name:")
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model}, load average {os.getloadavg()[0]:.1f} at the start"
