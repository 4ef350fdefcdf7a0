"""Lockyard's benchmarks. Each section prints a table, with any target beside its figure."""

import argparse
import json
import sys
import time
from pathlib import Path

from tests.bench import rig
from tests.bench.sections import features, fleet, overhead, scale, throughput
from tests.bench.sections.bench import Bench
from tests.harness.database import Database

DEFAULT = {
    section.__name__.replace("_", "-"): section
    for section in (
        throughput.locks,
        throughput.pools,
        features.features,
        throughput.clients,
        fleet.hand_off,
        scale.leases,
        scale.waiters,
        fleet.sidecars,
        fleet.delay,
        overhead.run,
        scale.listing,
        throughput.asyncio,
        overhead.connpool,
    )
}
SECTIONS = DEFAULT | {"soak": scale.soak}


def measure(section, options):
    """The rows of a section. If it fails, those so far and the cause."""
    rows = []
    try:
        with Database() as database:
            for row in section(Bench(database, options)):
                rows.append(row)
    except Exception as failure:
        return {"rows": rows, "failure": f"{type(failure).__name__}: {failure}"}
    return {"rows": rows}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"soak, or by default: {' '.join(DEFAULT)}"
    )
    number = rig.positive(float)
    parser.add_argument("--seconds", type=number, default=1.5, help="of each measurement")
    parser.add_argument("--lease-ttl", type=number, default=60, help="seconds, in section leases")
    parser.add_argument("--soak-minutes", type=number, default=30)
    parser.add_argument("--out", type=Path, help="write JSON here")
    options = parser.parse_args()
    names = rig.chosen(parser, options.sections, SECTIONS) or DEFAULT

    machine, found = rig.machine(), {}
    print(f"On {machine}.", flush=True)
    for name in names:
        print(f"\n## {name}\n\n{SECTIONS[name].__doc__}\n", flush=True)
        began = time.monotonic()
        found[name] = measure(SECTIONS[name], options) | {"machine": machine}
        rig.print_table(found[name]["rows"])
        if failure := found[name].get("failure"):
            print(f"\nFAILED: {failure}", flush=True)
        print(f"\n{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        if options.out:
            options.out.write_text(json.dumps(found, indent=2) + "\n")
    return any("failure" in each for each in found.values())


sys.exit(main())
