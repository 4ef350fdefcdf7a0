from lockyard.v1 import lock_pb2 as pb
from lockyard.v1 import pool_pb2
from tests.harness.rpc import fails
from tests.harness.waiting import wait_until


def watch(rpc, **target):
    return rpc.stub.Watch(pb.WatchRequest(**target), timeout=30)


def states(response):
    return [(e.lock.name, [holder.owner for holder in e.lock.holders]) for e in response.events]


def test_a_watch_gives_the_state_then_changes_made_anywhere_and_expiries(a, b, name):
    for target in ({"name": name}, {"prefix": name}):
        lease = b.acquire(name, owner="first")
        changes = watch(a, **target)
        first = next(changes)
        assert (first.snapshot, states(first)) == (True, [(name, ["first"])])
        b.locks.Renew(name=name, lease_id=lease.lease_id)
        b.release(name, lease)
        freed = next(changes)
        assert (freed.snapshot, states(freed)) == (False, [(name, [])])
        assert not freed.events[0].skipped
        a.acquire(name, owner="second", ttl=1)
        seen = states(next(changes))
        seen += states(next(changes)) if len(seen) == 1 else []
        assert seen == [(name, ["second"]), (name, [])]
        changes.cancel()
        name += "x"


def test_a_cursor_resumes_without_a_gap_or_says_that_it_cannot(a, b, name):
    cursor = a.locks.Poll(watch={"prefix": name}).changes.cursor
    assert not a.locks.Poll(watch={"prefix": name, "cursor": cursor}, timeout=0.01).changes.events
    a.release(f"{name}/1", a.acquire(f"{name}/1", owner="brief"))
    a.acquire(f"{name}/2", owner="stays")
    resumed = a.locks.Poll(watch={"prefix": name, "cursor": cursor}).changes
    assert not resumed.snapshot
    assert states(resumed) == [
        (f"{name}/1", ["brief"]),
        (f"{name}/1", []),
        (f"{name}/2", ["stays"]),
    ]
    elsewhere = b.locks.Poll(watch={"prefix": name, "cursor": cursor}).changes
    assert (elsewhere.snapshot, states(elsewhere)) == (True, [(f"{name}/2", ["stays"])])


def test_changes_that_a_server_could_not_see_are_marked(mysql_url, start_server, connect, name):
    watching = start_server(mysql_url)
    changes, b = watch(connect(watching), name=name), connect(start_server(mysql_url))
    next(changes)
    watching.freeze()
    b.release(name, b.acquire(name))
    watching.thaw()
    (event,) = next(changes).events
    assert (event.skipped, event.lock.holder_count) == (True, 0)


def test_a_watcher_who_falls_far_behind_gets_the_state_again(a, name):
    cursor = a.locks.Poll(watch={"prefix": name}).changes.cursor
    others = [pb.NamedMode(name=f"{name}/{index}") for index in range(999)]
    for _ in range(3):
        a.release(name, a.acquire(name, more=others))
    a.acquire(name, owner="last")
    changes = a.locks.Poll(watch={"prefix": name, "cursor": cursor}).changes
    assert (changes.snapshot, states(changes)) == (True, [(name, ["last"])])


def outcomes(rpc, **target):
    return [(e.owner, pb.Outcome.Name(e.outcome)) for e in rpc.locks.History(**target).entries]


def test_history_keeps_what_people_investigate(a, b, name):
    # The gate makes it wait even if the dead holder's second is over before it asks.
    blocker = a.acquire(gate := f"{name}/gate")
    a.acquire(name, owner="dead", ttl=1)
    waiter = b.queue_up(name, "revoked", more=[pb.NamedMode(name=gate)])
    a.release(gate, blocker)
    patient = waiter.result().lease
    a.locks.Revoke(name=name, reason="hung", force=True)
    assert outcomes(a, name=name) == [("revoked", "OUTCOME_REVOKED"), ("dead", "OUTCOME_EXPIRED")]
    revoked, dead = b.locks.History(name=name).entries
    assert (revoked.reason, revoked.fencing_token) == ("hung", patient.fencing_token)
    assert revoked.queue_time.ToDatetime() < revoked.grant_time.ToDatetime()
    assert dead.end_time.ToDatetime() <= revoked.grant_time.ToDatetime()


def test_history_keeps_everything_under_a_prefix_and_pages(a, b, name):
    name = f"recorded/{name}"
    for index in range(5):
        a.release(f"{name}/{index}", a.acquire(f"{name}/{index}", owner=str(index)))
    first = b.locks.History(prefix=name, page_size=3)
    rest = b.locks.History(prefix=name, page_token=first.next_page_token)
    assert [entry.owner for entry in [*first.entries, *rest.entries]] == list("43210")
    with fails("INVALID_ARGUMENT", "page_token"):
        b.locks.History(page_token="x")

    a.configure(name, [pool_pb2.ResourceSpec(name=resource) for resource in ("r1", "r2")])
    a.give_back(name, a.checkout(name, count=2, owner="both"))
    assert outcomes(b, pool=name, resource="r2") == [("both", "OUTCOME_RELEASED")]


def test_history_is_bounded_by_rows_and_by_age(db_url, start_server, connect, name):
    flags = ("--history-all", "--history-max-rows", "5")
    server = start_server(db_url, *flags)
    rpc = connect(server)
    for index in range(12):
        rpc.release(name, rpc.acquire(name, owner=str(index)))
    wait_until(lambda: [owner for owner, _ in outcomes(rpc)] == ["11", "10", "9", "8", "7"])
    start_server(db_url, "--history-retention", "1s")
    wait_until(lambda: outcomes(rpc) == [])
