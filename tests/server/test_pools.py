"""Slots and resources through unary calls, with callers on two servers."""

import pytest

from lockyard.v1 import pool_pb2 as pb
from tests.harness.rpc import fails
from tests.harness.waiting import wait_until

Update = pb.UpdateResourceRequest


def spec(name, payload=None, **labels):
    return pb.ResourceSpec(name=name, labels=pb.Labels(labels=labels), payload=payload)


def lent(lease):
    return sorted(resource.name for resource in lease.resources)


def state(rpc, pool, resource):
    return pb.ResourceState.Name(rpc.resources(pool)[resource].state).rpartition("_")[2].lower()


@pytest.fixture
def phones(a, name):
    shelf = [spec("a1", "adb://1", os="android"), spec("a2", os="android"), spec("i1", os="ios")]
    a.configure(name, shelf)
    return name


def test_slots_are_lent_up_to_the_size_all_or_none_and_in_order(a, b, name):
    a.configure(name, max_size=3)
    two = a.checkout(name, count=2)
    big = b.queue_for(name, "big", count=2)
    with fails("BUSY"):
        a.checkout(name, timeout=0)
    assert (a.pool(name).in_use, a.pool(name).available) == (2, 1)
    a.give_back(name, two)
    assert big.result().lease.fencing_token > two.fencing_token
    a.checkout(name, timeout=0)
    assert b.pool(name).in_use == 3


def test_growing_serves_waiters_and_shrinking_takes_nothing(a, b, name):
    a.configure(name, max_size=1)
    first = a.checkout(name)
    waiter = b.queue_for(name, "waiter")
    a.configure(name, max_size=2)
    second = waiter.result().lease
    b.configure(name, max_size=1)
    a.pools.Renew(pool=name, lease_id=second.lease_id)
    a.give_back(name, first)
    with fails("BUSY"):
        a.checkout(name, timeout=0)


def test_a_waiter_whom_a_change_leaves_without_hope_is_told(a, b, name):
    a.configure(name, max_size=3)
    a.checkout(name)
    big = b.queue_for(name, "big", count=3)
    small = b.queue_for(name, "small")
    a.configure(name, max_size=2)
    with fails("INVALID_ARGUMENT", "has 2 slots, not 3"):
        big.result()
    assert small.result().lease.fencing_token


def test_a_lock_and_a_pool_may_share_a_name(a, name):
    a.configure(name, max_size=1)
    a.acquire(name)
    assert a.checkout(name, timeout=0).fencing_token


def test_resources_are_found_by_label_or_name_and_only_the_holder_sees_a_payload(a, b, phones):
    (named,) = b.checkout(phones, resource="a1").resources
    assert (named.payload, dict(named.labels)) == ("adb://1", {"os": "android"})
    assert lent(a.checkout(phones, labels={"os": "android"})) == ["a2"]
    assert lent(a.checkout(phones)) == ["i1"]
    changes = a.configure(phones, [spec("a1", "adb://2", os="android")])
    for listing in (changes, b.pools.GetPool(pool=phones), b.pools.ListPools(prefix=phones)):
        assert "a1" in str(listing)
        assert "adb:" not in str(listing)


def test_a_waiter_is_not_overtaken_for_what_it_could_use_and_holds_up_nobody_else(a, b, phones):
    held = a.checkout(phones, resource="a1")
    both = b.queue_for(phones, "both", count=2, labels={"os": "android"})
    with fails("BUSY"):
        a.checkout(phones, resource="a2", timeout=0)
    assert lent(a.checkout(phones, timeout=0)) == ["i1"]
    a.give_back(phones, held)
    assert lent(both.result().lease) == ["a1", "a2"]


@pytest.mark.parametrize(
    ("fields", "reason", "cause"),
    [
        ({"pool": "no such pool"}, "NOT_FOUND", "does not exist"),
        ({"labels": {"os": "plan9"}}, "NOT_FOUND", "no tender can make one"),
        ({"resource": "x"}, "NOT_FOUND", "no resource named 'x'"),
        ({"count": 4}, "INVALID_ARGUMENT", "can hold 3 resources, not 4"),
        ({"count": 2, "labels": {"os": "ios"}}, "INVALID_ARGUMENT", "can hold 1"),
    ],
)
def test_a_checkout_that_can_never_succeed_fails_at_once(b, phones, fields, reason, cause):
    with fails(reason, cause):
        b.pools.Checkout(**{"pool": phones, **fields})


def test_a_dirty_or_broken_resource_is_not_lent_until_it_is_restored(a, b, phones):
    for condition, expected in (
        (pb.CONDITION_DIRTY, "dirty"),
        (pb.CONDITION_BROKEN, "quarantined"),
    ):
        a.give_back(phones, a.checkout(phones, resource="i1"), condition=condition, reason="wet")
        assert (state(b, phones, "i1"), b.resources(phones)["i1"].reason) == (expected, "wet")
        waiter = b.queue_for(phones, "waiter", labels={"os": "ios"})
        a.pools.UpdateResource(pool=phones, resource="i1", action=Update.ACTION_RESTORE)
        b.give_back(phones, waiter.result().lease)
    resource = a.resources(phones)["i1"]
    assert resource.uses == 4
    assert resource.busy_time.ToMicroseconds() > 0


@pytest.mark.parametrize(("cleaning", "expected"), [(True, "dirty"), (False, "ready")])
def test_an_expired_lease_leaves_its_resource_dirty_only_with_cleaning(
    a, b, phones, cleaning, expected
):
    a.configure(phones, cleaning=cleaning)
    a.checkout(phones, resource="i1", ttl=1)
    wait_until(lambda: state(b, phones, "i1") != "leased")
    assert state(a, phones, "i1") == expected


def test_a_resource_can_be_drained_and_removed_while_in_use(a, b, phones):
    drained, removed = a.checkout(phones, resource="a1"), a.checkout(phones, resource="a2")
    b.pools.UpdateResource(pool=phones, resource="a1", action=Update.ACTION_DRAIN)
    b.pools.UpdateResource(pool=phones, resource="a2", action=Update.ACTION_REMOVE)
    for lease in (drained, removed):
        a.pools.Renew(pool=phones, lease_id=lease.lease_id)
        a.give_back(phones, lease)
    assert sorted(b.resources(phones)) == ["a1", "i1"]
    with fails("BUSY"):
        b.checkout(phones, labels={"os": "android"}, timeout=0)


def test_configure_is_repeatable_all_or_none_and_removes_only_when_asked(a, b, phones):
    assert not b.configure(phones, [spec("i1", os="ios")])
    pruning = pb.PoolSpec(name=phones, resources=[spec("i1", os="ios"), spec("new")], prune=True)
    planned = b.pools.Configure(pools=[pruning], dry_run=True).changes
    with fails("INVALID_ARGUMENT", "max_size of at least 1"):
        b.pools.Configure(
            pools=[pruning, pb.PoolSpec(name=f"{phones}2", settings={"kind": pb.POOL_KIND_SLOTS})]
        )
    assert sorted(a.resources(phones)) == ["a1", "a2", "i1"]
    assert sorted(map(str, a.pools.Configure(pools=[pruning]).changes)) == sorted(map(str, planned))
    assert sorted(b.resources(phones)) == ["i1", "new"]


def test_a_pool_with_holders_is_deleted_only_by_force(a, b, name):
    a.configure(name, max_size=1)
    lease, waiter = a.checkout(name), b.queue_for(name, "waiter")
    with fails("INVALID_ARGUMENT", "has 1 holders"):
        a.pools.DeletePool(pool=name)
    a.pools.DeletePool(pool=name, force=True)
    with fails("NOT_FOUND", "deleted"):
        waiter.result()
    with fails("LEASE_LOST"):
        b.pools.Renew(pool=name, lease_id=lease.lease_id)
    b.configure(name, max_size=1)
    assert b.checkout(name).fencing_token > lease.fencing_token


def test_a_large_pool_stays_the_same_on_two_servers(a, b, name):
    a.configure(name, [spec(f"r{index:03}", rack=str(index % 3)) for index in range(120)])
    leases = [(a, b)[index % 2].checkout(name, labels={"rack": "1"}) for index in range(40)]
    assert len({lent(lease)[0] for lease in leases}) == 40
    a.pools.UpdateResource(pool=name, resource="r000", action=Update.ACTION_REMOVE)
    for rpc in (a, b):
        with fails("BUSY"):
            rpc.checkout(name, labels={"rack": "1"}, timeout=0)
        first = rpc.pools.GetPool(pool=name)
        rest = rpc.pools.GetPool(pool=name, page_token=first.next_page_token)
        assert (len(first.resources), len(rest.resources), rest.next_page_token) == (100, 19, "")


ALL_JOBS = [pb.JOB_CREATE, pb.JOB_CHECK, pb.JOB_CLEAN, pb.JOB_DESTROY]


def work(rpc, pool, job, *, jobs=ALL_JOBS, **report):
    """Waits for a job, which must be this one, and reports on it. Returns the resource."""
    given = rpc.pools.Tend(pool=pool, jobs=jobs)
    assert pb.Job.Name(given.job) == pb.Job.Name(job)
    rpc.give_back(pool, given.lease, **report)
    return given.lease.resources[0]


def test_a_resource_whose_cleaning_always_fails_is_set_aside_and_the_rest_go_on(a, b, phones):
    a.configure(phones, retry_delay=0.02, max_failures=3)
    a.give_back(phones, a.checkout(phones, resource="a1"), condition=pb.CONDITION_DIRTY)
    for _ in range(3):
        failure = {"condition": pb.CONDITION_BROKEN, "reason": "no cable"}
        assert work(b, phones, pb.JOB_CLEAN, jobs=[pb.JOB_CLEAN], **failure).name == "a1"
    assert state(a, phones, "a1") == "quarantined"
    assert "no cable" in a.resources(phones)["a1"].reason
    assert lent(a.checkout(phones, labels={"os": "android"})) == ["a2"]


def test_tenders_keep_min_idle_counting_those_under_way(a, b, name):
    a.configure(name, min_idle=2, max_size=3, create_interval=0)
    jobs = [rpc.pools.Tend(pool=name, jobs=ALL_JOBS) for rpc in (a, b)]
    with fails("BUSY"):
        a.pools.Tend(pool=name, jobs=ALL_JOBS, timeout=0)
    for job in jobs:
        b.give_back(name, job.lease, payload="made")
    assert [each.payload for each in a.checkout(name, count=2).resources] == ["made"] * 2
    work(b, name, pb.JOB_CREATE)
    with fails("BUSY"):
        a.pools.Tend(pool=name, jobs=ALL_JOBS, timeout=0)
    assert a.pool(name).size == 3


def test_creations_are_spaced_out(a, b, name):
    a.configure(name, min_idle=3, create_interval=0.2)
    for rpc in (a, b, a):
        work(rpc, name, pb.JOB_CREATE)
    times = sorted(each.create_time.ToMicroseconds() for each in a.resources(name).values())
    assert min(times[1] - times[0], times[2] - times[1]) >= 200_000


def test_a_full_pool_makes_room_for_the_labels_that_a_waiter_needs(a, b, name):
    sorts = [pb.Labels(labels={"v": version}) for version in ("1", "2")]
    a.configure(name, max_size=1, min_idle=1, makes=pb.Makes(sorts=sorts), create_interval=0)
    old = work(a, name, pb.JOB_CREATE)
    waiter = b.queue_for(name, "waiter", labels={"v": "2"})
    assert work(a, name, pb.JOB_DESTROY).name == old.name
    work(a, name, pb.JOB_CREATE)
    assert waiter.result().lease.resources[0].labels["v"] == "2"


def test_what_a_dead_tender_half_made_is_destroyed(a, b, name):
    a.configure(name, min_idle=1, max_size=1)
    half_made = a.pools.Tend(pool=name, jobs=ALL_JOBS, ttl=1).lease.resources[0]
    assert work(b, name, pb.JOB_DESTROY).name == half_made.name


@pytest.mark.parametrize("limit", [{"max_uses": 1}, {"max_lifetime": 0.2}, {"idle_timeout": 0.2}])
def test_limits_retire_a_resource_but_not_while_it_is_in_use(a, b, name, limit):
    a.configure(name, makes=pb.Makes(sorts=[pb.Labels()]))
    waiter = a.queue_for(name, "waiter")
    made = work(b, name, pb.JOB_CREATE)
    lease = waiter.result().lease
    # Only now, or its lifetime could be over before it is lent.
    a.configure(name, **limit)
    with fails("BUSY"):
        b.pools.Tend(pool=name, jobs=ALL_JOBS, timeout=0.3)
    a.give_back(name, lease)
    assert work(b, name, pb.JOB_DESTROY).name == made.name
    assert a.pool(name).size == 0


def test_a_resource_that_fails_its_check_is_replaced(a, name):
    a.configure(name, min_idle=1, max_size=1, check_interval=0.1)
    work(a, name, pb.JOB_CREATE)
    work(a, name, pb.JOB_CHECK)
    work(a, name, pb.JOB_CHECK, condition=pb.CONDITION_BROKEN)
    work(a, name, pb.JOB_DESTROY)
    work(a, name, pb.JOB_CREATE)
    assert a.pool(name).available == 1


def test_a_replacement_is_not_lent_beyond_the_size_while_its_predecessor_is_out(a, b, name):
    a.configure(name, [spec("old")], max_size=1)
    old = a.checkout(name)
    a.pools.Configure(pools=[pb.PoolSpec(name=name, resources=[spec("new")], prune=True)])
    waiter = b.queue_for(name, "waiter")
    a.give_back(name, old)
    assert lent(waiter.result().lease) == ["new"]
