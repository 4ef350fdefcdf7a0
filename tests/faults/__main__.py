"""`make faults`: rounds of every kind of fault under load, until both totals are reached."""

import random
import sys
from collections import Counter
from contextlib import ExitStack

import click

from tests.faults.checker import violations
from tests.faults.nemesis import Nemesis


def run(seed, rounds, **fleet):
    """One cluster's life. Returns its history, the faults by kind, and what went wrong."""
    rng, struck = random.Random(seed), Counter()
    with ExitStack() as cleanup:
        nemesis = Nemesis(cleanup, rng, **fleet)
        for _ in range(rounds):
            for kind in rng.sample(sorted(nemesis.faults), len(nemesis.faults)):
                nemesis.fleet.wait_for_progress(fleet.get("tasks", 8) * 6500)
                nemesis.strike(kind)
                struck[kind] += 1
        nemesis.fleet.wait_for_progress()
        history = nemesis.fleet.finish()
        logs = [each.log() for each in (*nemesis.servers, *nemesis.fleet.workers)]
    return history, struck, violations(history) + [log for log in logs if "Traceback" in log]


@click.command()
@click.option("--operations", default=1_000_000)
@click.option("--faults", default=200)
@click.option("--seed", default=0)
def main(operations, faults, seed):
    done, struck, errors = 0, Counter(), Counter()
    while done < operations or struck.total() < faults:
        history, kinds, problems = run(seed, rounds=4, workers=3, tasks=48)
        if problems:
            sys.exit(f"seed {seed}:\n" + "\n".join(problems[:20]))
        done, struck, errors = done + history.operations, struck + kinds, errors + history.errors
        print(f"seed {seed}: {done:,} operations and {struck.total()} faults so far", flush=True)
        seed += 1
    print(f"no violation\nfaults: {dict(struck)}\nfailed calls: {dict(errors)}")


if __name__ == "__main__":
    main()
