"""How batches are shared out, and how a flood is told from a burst. No server is needed."""

import random
from collections import Counter
from itertools import count

import pytest

from lockyard_server.core.errors import Failure, Reason
from lockyard_server.engine import backlog, lanes
from lockyard_server.engine.lanes import Lane, Lanes
from lockyard_server.engine.ops import Op
from lockyard_server.rpc.floods import FloodGauge

_numbers = count()


class Request(Op):
    def __init__(self, account, kind, *names, lease_id=None):
        self.number = next(_numbers)
        super().__init__(names or (f"name {self.number}",))
        self.account, self.lease_id = account, lease_id or f"id {self.number}"
        self.claims, self.urgent = kind == "acquire", kind != "acquire"

    def fail(self, failure):
        self.failure, self.is_open = failure, False


def fill(picker, account, kind, number, *names):
    requests = [Request(account, kind, *names) for _ in range(number)]
    for request in requests:
        picker.add(request)
    return requests


def finish(picker, lane, keys):
    picker.busy_lanes.remove(lane)
    picker.busy_keys -= keys


def next_batch(picker):
    ((lane, ops, keys),) = picker.take()
    finish(picker, lane, keys)
    return ops


def test_a_server_that_keeps_up_decides_in_the_order_of_arrival():
    picker = Lanes()
    requests = fill(picker, "a", "acquire", 300) + fill(picker, "b", "renew", 300)
    assert next_batch(picker) == requests
    assert not picker.pending


def test_renewals_go_first_and_a_flood_of_them_starves_nobody():
    picker = Lanes()
    fill(picker, "a", "acquire", 20_000)
    fill(picker, "b", "renew", 20_000)
    late = fill(picker, "a", "renew", 100) + fill(picker, "c", "acquire", 100)
    assert set(late) <= set(next_batch(picker))


def test_callers_get_equal_shares_of_names_however_they_pack_them():
    picker = Lanes()
    fill(picker, "early", "acquire", 2000)
    fill(picker, "single", "acquire", 30_000)
    for number in range(30):
        fill(picker, "packed", "acquire", 1, *(f"{number}/{n}" for n in range(1000)))
    names = Counter()
    for _ in range(20):
        names.update(op.account for op in next_batch(picker) for _ in op.keys)
    assert 0.8 < names["single"] / names["packed"] < 1.25


def test_a_blocked_name_neither_holds_up_others_nor_is_gone_through_for_each_batch():
    picker = Lanes()
    picker.note_blocked(["stuck"], [], now_s=0)
    fill(picker, "a", "acquire", 50_000, "stuck")
    assert [lane for lane, _, _ in picker.take()] == [Lane.BLOCKED]
    looked_at, lane_for = [], picker._lane_for
    picker._lane_for = lambda op: looked_at.append(op) or lane_for(op)
    other = fill(picker, "b", "acquire", 10)
    assert next_batch(picker) == other
    assert len(looked_at) < 5000


def test_trimming_refuses_the_oldest_claims_of_one_caller_and_nothing_else():
    picker, refusal = Lanes(), Failure(Reason.LIMIT_EXCEEDED, "flood")
    other, flood = fill(picker, "b", "acquire", 20_000), fill(picker, "a", "acquire", 20_000)
    picker.add(withdrawal := Request("a", "release", lease_id=flood[5000].lease_id))
    picker.backlog.trim("a", refusal)
    served = set()
    while picker.pending:
        served.update(next_batch(picker))
    assert {*other, withdrawal, *flood[-1000:]} <= served
    assert all((op in served) != (op.failure is refusal) for op in flood)
    assert len(served.intersection(flood)) < 5000


@pytest.mark.parametrize("seed", range(60))
def test_only_renewals_and_releases_overtake_and_never_their_own_acquire(seed, monkeypatch):
    chance = random.Random(seed)
    for module, setting in (
        (lanes, "_BATCH_SIZE"),
        (lanes, "_HEAD_START"),
        (backlog, "_URGENT_WEIGHT"),
        (backlog, "_OTHER_WEIGHT"),
        (backlog, "_SKIPS"),
        (backlog, "_LEAST_SKIPS"),
    ):
        monkeypatch.setattr(module, setting, chance.randint(1, 8))
    picker, sent, decided, running = Lanes(), [], [], []
    while len(sent) < 200 or picker.pending or running:
        for _ in range(chance.choice((0, 1, 20)) * (len(sent) < 200)):
            if sent and chance.random() < 0.5:
                about = chance.choice(sent[-20:])
                op = Request(about.account, "release", about.keys[0], lease_id=about.lease_id)
            else:
                names = chance.sample("uvwxyz", chance.choice((1, 1, 2)))
                op = Request(chance.choice("abc"), "acquire", *names)
            sent.append(op)
            picker.add(op)
        picker.note_blocked(chance.sample("uvwxyz", chance.random() < 0.2), "uv", now_s=0)
        running += picker.take()
        assert running or not picker.pending, "work waits, and no batch will end to start it"
        assert len(picker.busy_keys) == sum(len(keys) for _, _, keys in running)
        if running:
            lane, ops, keys = running.pop(chance.randrange(len(running)))
            finish(picker, lane, keys)
            (picker.put_back if chance.random() < 0.2 else decided.extend)(ops)
    assert Counter(decided) == Counter(sent)
    for place, op in enumerate(decided):
        for passed in decided[place + 1 :]:
            related = passed.account == op.account and set(passed.keys) & set(op.keys)
            if related and passed.number < op.number:
                assert op.urgent
                assert not (passed.claims and passed.lease_id == op.lease_id)


def floods(lines, refused=False):
    """Whether a flood begins, given a line's length at each tick, with 5,000 served in each."""
    gauge = FloodGauge()
    for in_line in lines:
        gauge.refused = refused
        if gauge.tick(in_line, 5000, 4000):
            return gauge
    return None


def test_a_burst_and_a_crowd_of_workers_are_no_flood():
    assert not floods([50_000, 100_000, *range(200_000, 0, -5000)] * 10)
    chance = random.Random(0)
    assert not floods(chance.randint(48_000, 52_000) for _ in range(10_000))


def test_a_line_that_keeps_growing_or_stays_full_is_a_flood_until_the_caller_eases_off():
    assert floods(range(0, 300_000, 10_000))
    gauge = floods([200_000] * 30, refused=True)
    for gauge.refused in (True, True, False):
        assert gauge.is_flood
        gauge.tick(4000, 5000, 4000)
    assert not gauge.is_flood
