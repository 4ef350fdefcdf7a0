"""Three nodes of MySQL 8.4 in a single-primary group. `make test-mysql` runs this."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import lockyard
from lockyard_server.store import StoreUnavailable, parse_url
from lockyard_server.store.store import SessionManager
from tests.faults.checker import violations
from tests.faults.fleet import Fleet
from tests.harness.clock import WallClock
from tests.harness.database import Database
from tests.harness.waiting import wait_until

AHEAD_S = 90


@pytest.fixture
def group(cleanup, tmp_path):
    """The primary first. The others' clocks are further ahead than a default lease is long."""
    ahead = WallClock(tmp_path / "clock", AHEAD_S).env
    nodes = [cleanup.enter_context(closing(Database(env=env))) for env in ({}, ahead, ahead)]
    assert not nodes[0].is_mariadb, "this needs MySQL: run `make test-mysql`"
    shared = (
        "--gtid-mode=ON",
        "--enforce-gtid-consistency=ON",
        "--report-host=127.0.0.1",
        "--plugin-load-add=group_replication.so",
        f"--loose-group-replication-group-name={uuid.uuid4()}",
        "--loose-group-replication-start-on-boot=OFF",
        "--loose-group-replication-communication-stack=MYSQL",
        "--loose-group-replication-recovery-get-public-key=ON",
        f"--loose-group-replication-group-seeds={','.join(node.address for node in nodes)}",
    )

    def start(node):
        own = f"--loose-group-replication-local-address={node.address}"
        node.server_args = (*shared, own, f"--server-id={node.port}")
        node.start()

    with ThreadPoolExecutor() as threads:
        list(threads.map(start, nodes))
    for node in nodes:
        node.adopt_passwords_of(nodes[0])
        node.admin("RESET BINARY LOGS AND GTIDS")
        node.admin("SET GLOBAL group_replication_bootstrap_group = %s", [int(node is nodes[0])])
        node.admin("START GROUP_REPLICATION USER = 'admin', PASSWORD = %s", [node.password])
    online = (
        "SELECT 1 FROM performance_schema.replication_group_members WHERE member_state = 'ONLINE'"
    )
    wait_until(lambda: len(nodes[0].admin(online)) == 3, timeout=90, interval=0.2)
    return nodes


@pytest.mark.timeout(400)
def test_holders_keep_their_leases_and_waiters_their_places_when_the_primary_dies(
    group, cleanup, start_server
):
    primary = group[0]
    alone = primary.create_schema()
    url = alone.replace(primary.address, ",".join(n.address for n in group))
    addresses = [start_server(url).address for _ in range(2)]
    threads = cleanup.enter_context(ThreadPoolExecutor())
    client = cleanup.enter_context(lockyard.Client(addresses))

    def take_a_turn(owner):
        with client.lock("held", owner=owner) as turn:
            return turn.fencing_token

    lease, turns = client.lock("held"), []
    for owner in ("first", "second", "third"):
        turns.append(threads.submit(take_a_turn, owner))
        wait_until(lambda: client.get("held").waiter_count == len(turns))
    places = [(waiter.owner, waiter.queue_time) for waiter in client.get("held").waiters]
    fleet = Fleet(cleanup, addresses, workers=2, ttl=60)
    fleet.wait_for_progress()

    primary.kill()
    writable = "SELECT 1 FROM DUAL WHERE NOT @@read_only"
    wait_until(lambda: any(node.admin(writable) for node in group[1:]), timeout=90, interval=0.2)

    def answer():
        try:
            return client.get("held")
        except lockyard.Unavailable:
            return None

    state = wait_until(answer)
    assert [(waiter.owner, waiter.queue_time) for waiter in state.waiters] == places
    assert client.check_token("held", lease.fencing_token)
    client.lock("no pause is needed", timeout=0).release()
    fleet.wait_for_progress(timeout=90)
    lease.release()
    tokens = [turn.result(timeout=30) for turn in turns]
    assert lease.fencing_token + AHEAD_S * 10**6 < tokens[0] < tokens[1] < tokens[2]
    history = fleet.finish()
    assert violations(history) == []
    assert not history.errors["LeaseLost"]

    for node in group[1:]:
        node.admin("SET GLOBAL group_replication_consistency = 'EVENTUAL'")
    # Among several hosts, one that is slow to answer would be passed over.
    (elected,) = [node for node in group[1:] if node.admin(writable)]
    direct = parse_url(alone.replace(primary.address, elected.address))
    with closing(SessionManager(direct).connect()) as session:
        consistency = session.query("SELECT @@group_replication_consistency")
    assert consistency == (("BEFORE_ON_PRIMARY_FAILOVER",),)

    # Restarted without rejoining, the old primary takes writes.
    primary.start()
    assert primary.admin(writable)
    with pytest.raises(StoreUnavailable, match="not online"):
        SessionManager(parse_url(alone)).connect()
    newcomer = cleanup.enter_context(lockyard.Client(start_server(url).address))
    with client.lock("once"), pytest.raises(lockyard.Busy):
        newcomer.lock("once", timeout=0)
