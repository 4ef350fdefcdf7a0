"""Lockyard beside etcd and ZooKeeper. README.md has the method."""

import argparse
import json
import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.bench import rig
from tests.bench.peers import systems
from tests.harness.database import Database

# Lockyard's rate over the better peer's: what it must reach, and the aim.
TARGETS = {
    "shared": (2, 4),
    "fresh": (2, 4),
    "clients": (1, 2),
    "hot": (1, 2),
    "readers": (2, 4),
    "pool": (2, 4),
    "single": (0.5, 1),
    "unary": (0.3, 0.5),
}
PEERS = "etcd", "zookeeper"


def start(stack, keys, options):
    enter = stack.enter_context
    found = {"lockyard": enter(systems.lockyard(enter(Database())))}
    if options.mysql:
        found["lockyard-mysql"] = enter(systems.lockyard(enter(rig.mysql())))
    if options.sqlite:
        found["lockyard-sqlite"] = enter(systems.lockyard(None))
    found["etcd"] = enter(systems.etcd())
    found["zookeeper"] = enter(systems.zookeeper(keys, options.seconds * 2 / 3))
    return found


def compare(key, started, options):
    able = {name: system for name, system in started.items() if key not in system.lacks}
    contenders = {name: partial(able[name].measure, key, options.seconds) for name in able}
    found = rig.alternate(contenders, options.runs)

    def by_system(figure):
        return {name: each[figure] for name, each in found.items()}

    rates = by_system("cycles_per_s")
    return {
        "ratio": rates["lockyard"] / max(rates.get(peer, 0) for peer in PEERS),
        **dict(zip(("must", "aim"), TARGETS[key], strict=True)),
        "rates": rates,
        **{figure: by_system(figure) for figure in ("p50_ms", "p99_ms", "runs")},
        "workload": rig.WORKLOADS[key] | {"seconds": options.seconds},
        "versions": {name: system.version for name, system in able.items()},
    }


def row(key, entry, names):
    def cell(name):
        if name not in entry["rates"]:
            return "n/a"
        rate, p50, p99 = (rig.show(entry[each][name]) for each in ("rates", "p50_ms", "p99_ms"))
        return f"{rate} ({p50}, {p99})"

    judged = {column: entry[column] for column in ("ratio", "must", "aim")}
    return {"workload": key} | {name: cell(name) for name in names} | judged


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.peers", description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--runs", type=rig.positive(int), default=3)
    parser.add_argument("--seconds", type=rig.positive(float), default=2.5, help="of each run")
    parser.add_argument("--mysql", action="store_true", help="add Lockyard on MySQL 8.4")
    parser.add_argument("--sqlite", action="store_true", help="add Lockyard on SQLite")
    parser.add_argument("--out", type=Path, help="write JSON here")
    options = parser.parse_args()
    keys = rig.chosen(parser, options.keys, TARGETS) or list(TARGETS)
    # The column that is judged is always on MariaDB.
    os.environ.pop("LOCKYARD_TEST_MYSQLD", None)

    machine, entries = rig.machine(), {}
    with ExitStack() as stack:
        started = start(stack, keys, options)
        for key in keys:
            entries[key] = compare(key, started, options) | {"machine": machine}
            print(f"{key}: ratio {entries[key]['ratio']:.2f}", file=sys.stderr)
            if options.out:
                options.out.write_text(json.dumps(entries, indent=2) + "\n")
    print(f"Cycles a second (p50 and p99 in ms), median of {options.runs}, on {machine}.\n")
    rig.print_table([row(key, entry, started) for key, entry in entries.items()])
    print("", *(f"- {name}: {system.version}" for name, system in started.items()), sep="\n")


try:
    main()
except rig.Failed as failure:
    sys.exit(str(failure))
