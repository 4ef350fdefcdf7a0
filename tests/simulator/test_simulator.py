"""The quick set. It runs in processes of its own, since a replay needs a fixed PYTHONHASHSEED."""

import re
import subprocess
import sys

import pytest

from tests.simulator.planted import BUGS
from tests.simulator.weather import FAULTS

# They wait for nothing but the processor, so a busy machine stretches them most.
pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def simulator(pytestconfig):
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "tests.simulator", *map(str, arguments)]
        done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, ""), done.stdout[-4000:]
        return done.stdout

    return run


def verdicts(output):
    return re.findall(r"^seed \d+ passes: .*", output, re.MULTILINE)


def test_no_guarantee_breaks_under_any_kind_of_fault(simulator):
    output = simulator("--seeds", 120)
    assert "120 seeds, 0 failed" in output
    assert [kind for kind in FAULTS if not re.search(rf" [1-9]\d* {kind}[,\n]", output)] == []


def test_a_seed_runs_alike_alone_after_others_and_with_a_trace(simulator):
    in_a_row = verdicts(simulator("--first", 200, "--seeds", 16, "--verbose"))
    assert len({verdict.partition(":")[2] for verdict in in_a_row}) == 16
    assert verdicts(simulator("--first", 205, "--seeds", 11, "--verbose")) == in_a_row[5:]
    first, second = (simulator("--seed", 215).splitlines()[:-1] for _ in range(2))
    assert first == second
    assert sum("COMMIT" in line for line in first) > 100
    assert in_a_row[-1] in first


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(simulator, bug):
    output = simulator("--plant", bug, "--seeds", 500, status=1)
    assert f"breaks {BUGS[bug].guarantee}: " in output
