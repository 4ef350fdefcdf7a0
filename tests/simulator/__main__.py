"""`python -m tests.simulator`: runs many seeds, or replays one with a trace."""

import gc
import multiprocessing
import os
import sys
import time
from collections import Counter
from contextlib import ExitStack

import click

from .planted import BUGS
from .simulation import simulate
from .weather import FAULTS

_PROGRESS_EVERY = 1000


def _run(seed):
    return seed, simulate(seed)


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=1000, help="How many seeds to run.")
@click.option("--first", type=click.IntRange(0), default=0, help="The first of them.")
@click.option("--seed", type=click.IntRange(0), help="Replay this one, and print its trace.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes to use.")
@click.option("--plant", type=click.Choice(list(BUGS)), help="Run until this bug is caught.")
@click.option("--verbose", is_flag=True, help="Print a line for each seed that passes, too.")
def main(seeds, first, seed, jobs, plant, verbose):
    """Exits with 1 if a guarantee was broken."""
    gc.freeze()
    began, failed, totals, faults = time.monotonic(), 0, Counter(), Counter()
    with ExitStack() as stack:
        if plant:
            stack.enter_context(BUGS[plant].plant())
        chosen = range(first, first + seeds)
        if seed is not None:
            results, verbose = [(seed, simulate(seed, tracing=True))], True
        elif jobs == 1:
            results = map(_run, chosen)
        else:
            pool = stack.enter_context(multiprocessing.get_context("fork").Pool(jobs))
            results = pool.imap(_run, chosen, chunksize=20)
        for number, outcome in results:
            totals.update(seeds=1, operations=outcome.operations, seconds=outcome.seconds)
            faults.update(outcome.faults)
            if violation := outcome.violation:
                failed += 1
                print(
                    f"seed {number} breaks {violation.guarantee}: {violation.message}", flush=True
                )
                if plant and violation.guarantee == BUGS[plant].guarantee:
                    break
            elif verbose:
                print(f"seed {number} passes: {outcome.fingerprint}")
            if totals["seeds"] % _PROGRESS_EVERY == 0:
                print(f"{totals['seeds']} seeds so far, {failed} failed", flush=True)
    if failed and seed is None:
        print("To replay one with its trace: make simulate SEED=number")
    print("faults:", ", ".join(f"{faults[kind]} {kind}" for kind in FAULTS))
    print(
        f"{totals['seeds']} seeds, {failed} failed: {totals['operations']} operations, "
        f"{faults.total()} faults, {totals['seconds']:.0f} simulated seconds "
        f"in {time.monotonic() - began:.1f} s"
    )
    sys.exit(bool(failed))


if os.environ.get("PYTHONHASHSEED") != "0":
    # The engine walks sets of names, whose order follows the hash of a string.
    os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
main()
