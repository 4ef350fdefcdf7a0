"""Judges a recorded history by the guarantees alone. It imports nothing of Lockyard.

A call that failed, or whose process died, may have been applied, so nothing is concluded from it.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.faults.layout import RESOURCES, SLOT_COUNT, SLOTS


@dataclass
class Grant:
    owner: str
    token: int
    holds: dict
    asked: float
    # The holder believed in its lease from `start` to `end`. None: it never found it live.
    start: float
    end: float | None = None
    # The condition of a release that may have been applied.
    returned: str | None = None


@dataclass
class History:
    grants: dict = field(default_factory=dict)
    operations: int = 0
    errors: Counter = field(default_factory=Counter)

    def on(self, name):
        found = (grant for grant in self.grants.values() if name in grant.holds)
        return sorted(found, key=lambda grant: grant.token)


def read_history(paths):
    history, asked = History(), {}
    for path in paths:
        with path.open() as lines:
            # A kill can cut the last line short.
            for record in (json.loads(line) for line in lines if line.endswith("\n")):
                _add(history, asked, record)
    return history


def _add(history, asked, record):
    owner, event, time = record["owner"], record["event"], record["time"]
    history.operations += event in ("ask", "release")
    if event == "ask":
        asked[owner] = time
    elif event == "granted":
        history.grants[owner] = Grant(
            owner, record["token"], record["holds"], asked.pop(owner), time
        )
    elif event == "held":
        history.grants[owner].end = time
    elif event == "release":
        history.grants[owner].returned = record.get("condition", "good")
    elif event == "failed":
        asked.pop(owner, None)
        history.errors[record["error"]] += 1


def violations(history):
    by_name = defaultdict(list)
    for grant in sorted(history.grants.values(), key=lambda grant: grant.token):
        for name in grant.holds:
            by_name[name].append(grant)
    found = []
    for name, grants in by_name.items():
        found += [
            f"{name}: {a} and {b} share a token" for a, b in pairwise(grants) if a.token == b.token
        ]
        if name == SLOTS:
            if (peak := most_at_once(grants)) > SLOT_COUNT:
                found.append(f"{name}: {peak} slots were out at once")
            continue
        found += _out_of_turn(name, grants)
        if name in RESOURCES:
            found += _lent_dirty(name, grants)
    return found


def _out_of_turn(name, grants):
    """In order of their tokens, conflicting grants must follow each other in time."""
    # Among the earlier grants, and among the exclusive ones of them: the last to be in force.
    last_any = last_exclusive = None
    for grant in grants:
        exclusive = grant.holds[name] != "read"
        rival = last_any if exclusive else last_exclusive
        if rival and _in_force_until(rival) >= grant.start:
            yield f"{name}: {grant} began while {rival}, with a lower token, was in force"
        last_any = max(filter(None, [last_any, grant]), key=_in_force_until)
        if exclusive:
            last_exclusive = max(filter(None, [last_exclusive, grant]), key=_in_force_until)


def _in_force_until(grant):
    # Of one that was lost on arrival, we know only that it was granted after it was asked for.
    return grant.asked if grant.end is None else grant.end


def most_at_once(grants):
    live = [grant for grant in grants if grant.end is not None]
    steps = [(grant.start, grant.holds[SLOTS]) for grant in live]
    steps += [(grant.end, -grant.holds[SLOTS]) for grant in live]
    out = peak = 0
    for _, change in sorted(steps):
        out += change
        peak = max(peak, out)
    return peak


def _lent_dirty(name, grants):
    """A resource is clean only if its last holder or cleaner may have returned it as good."""
    for before, grant in pairwise(grants):
        if grant.holds[name] == "use" and before.returned != "good":
            yield f"{name}: {grant} got it dirty from {before}"


def unfair(history, name, queues):
    """`queues` are lists of owners, each in the order in which they were once seen waiting."""
    for queue in queues:
        served = [history.grants[owner] for owner in queue if owner in history.grants]
        for index, ahead in enumerate(served):
            for behind in served[index + 1 :]:
                conflict = "write" in (ahead.holds[name], behind.holds[name])
                if conflict and behind.token < ahead.token:
                    yield f"{name}: {behind} overtook {ahead}"
