"""Prometheus scrapes two servers through a workload with faults, and answers every query.

An alert's expression is checked as soon as it holds. How long it must hold is for alerts.test.yml.
"""

import json
import re
import time
from contextlib import closing, suppress

import grpc
import pytest

from lockyard.v1 import pool_pb2
from tests.deploy.prometheus import RULES, SCRAPE_INTERVAL_S, Prometheus, promtool
from tests.deploy.sandbox import DEPLOY
from tests.harness.ports import HOST
from tests.harness.rpc import READ, Rpc, fails
from tests.harness.waiting import wait_until

DASHBOARD = json.loads((DEPLOY / "grafana/lockyard.json").read_text())
PANELS = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"] if "targets" in panel}
ODD_POOL = 'a "pool"\n\\ \x00é'


def positive(value):
    return value > 0


def known(value):
    """For a figure that depends on the moment of the scrape. NaN is not."""
    return value >= 0


def quantiles(name):
    return {f"{name} {each}".strip(): positive for each in ("p50", "p99")}


# For each panel, lines that it must show, by their legends: a number, or a test of one.
EXPECTED = {
    "Servers": {"": 2},
    "Without database": {"": 0},
    "Grants paused": {"": 0},
    "Locks held": {"": 3},
    "Waiting": {"": 3},
    "Quarantined": {"": 1},
    "Lock waits": quantiles("reports/*"),
    "Lock holds": quantiles("reports/*"),
    "Lock requests": dict.fromkeys(["granted", "busy", "deadlock"], positive) | {"lease_lost": 0},
    "Lock queues": {"reports/* waiting": 2, "* waiting": 0, "holding to read": 2},
    "Longest lock wait under way": {"reports/*": lambda seconds: 10 < seconds < 200, "*": 0},
    "Lock expiries and deadlocks": {
        "reports/* expired": positive,
        "* expired": 0,
        "* deadlock": positive,
    },
    "Pool usage": {"db": 1, "phones": 0.25},
    "Pool queues": {"db waiting": 1, "db available": 0, "phones available": 2},
    "Pool waits": quantiles("db") | {"db longest now": lambda seconds: 10 < seconds < 200},
    "Pool holds": quantiles("db"),
    "Resources by state": {"phones ready": 2, "phones leased": 1, "phones quarantined": 1},
    "Pool timeouts, expiries and failed cleanings": dict.fromkeys(
        ["db timed out", "db expired", "phones cleaning failed"], positive
    ),
    "Commit time": quantiles(""),
    "Commits and conflicts": {"commits": positive, "conflicts": positive},
    "Requests in a commit": {"mean": lambda mean: 0.5 < mean < 10},
    "Connections": {"idle": known, "in_use": known, "limit": 8, "waiting": known},
    "Connection waits": quantiles(""),
    "Connection events": dict.fromkeys(["opens", "errors", "timeouts", "leaks"], known),
}


def show(prometheus, title):
    """The panel's lines by their legends, as Grafana would ask for them."""
    lines = {}
    for target in PANELS[title]:
        expression = target["expr"].replace("$job", "lockyard").replace("$__rate_interval", "5m")
        for labels, value in prometheus.query(expression):
            legend = target.get("legendFormat", "")
            legend = re.sub(r"{{(\w+)}}", lambda name, of=labels: of.get(name[1], ""), legend)
            assert legend not in lines, f"{title} shows {legend!r} twice"
            lines[legend] = value
    return lines


def expect_panel(prometheus, title, expected):
    lines = {}

    def agrees():
        lines.update(now := show(prometheus, title))
        return all(
            legend in now and (wanted(now[legend]) if callable(wanted) else now[legend] == wanted)
            for legend, wanted in expected.items()
        )

    try:
        wait_until(agrees, interval=0.2)
    except AssertionError as error:
        error.add_note(f"{title} shows {lines}")
        raise


class Alerts:
    def __init__(self, prometheus):
        self._prometheus = prometheus
        self.seen = set()

    def holding(self, name):
        """The labels, other than the job, for which its expression holds."""
        found = self._prometheus.query(RULES[name]["expr"])
        return [
            {k: v for k, v in each.items() if k not in ("job", "__name__")} for each, _ in found
        ]

    def expect(self, name, **labels):
        wait_until(lambda: labels in self.holding(name), interval=0.2)
        self.seen.add(name)

    def expect_no_others(self):
        """One failed scrape makes some hold, and others not, until the next."""
        wait_until(lambda: set(filter(self.holding, RULES)) == self.seen, interval=0.2)


def work_calmly(a, b):
    a.configure("db", max_size=2)
    a.configure(ODD_POOL, max_size=1)
    phones = [{"name": f"phone-{number}"} for number in range(4)]
    a.configure("phones", phones, cleaning=True, max_failures=1)
    for first, second in [(a, b), (b, a)] * 5:
        lease = first.acquire("reports/calm")
        second.locks.Renew(name="reports/calm", lease_id=lease.lease_id)
        first.release("reports/calm", lease)
        for pool in ("db", "phones", ODD_POOL):
            second.give_back(pool, first.checkout(pool))


def deadlock(a, b):
    held = {name: rpc.acquire(name) for name, rpc in (("left", a), ("right", b))}
    calls = [
        rpc.locks.Acquire.start(
            name=wanted, holding=[{"name": has, "lease_id": held[has].lease_id}]
        )
        for rpc, has, wanted in ((a, "left", "right"), (b, "right", "left"))
    ]
    wait_until(lambda: any(call.done() for call in calls))
    for name, lease in held.items():
        a.release(name, lease)
    for call, name in zip(calls, ("right", "left"), strict=True):
        if not call.exception():
            a.release(name, call.result().lease)


def misbehave(a, b):
    """Returns the calls that go on waiting."""
    deadlock(a, b)
    for number in range(2):
        a.acquire(f"reports/forgotten-{number}", ttl=1)
    a.checkout("db", ttl=1)
    b.checkout("db", count=2, ttl=600)
    with fails("BUSY"):
        a.checkout("db", timeout=0)

    a.give_back("phones", a.checkout("phones"), condition=pool_pb2.CONDITION_DIRTY)
    job = b.pools.Tend(pool="phones", jobs=[pool_pb2.JOB_CLEAN])
    b.give_back("phones", job.lease, condition=pool_pb2.CONDITION_BROKEN)
    a.checkout("phones", ttl=600)

    for rpc in (a, b):
        rpc.acquire("config", mode=READ, ttl=600)
    a.acquire("reports/stuck", ttl=600)
    with fails("BUSY"):
        b.acquire("reports/stuck", timeout=0)
    return [
        a.queue_up("reports/stuck", "a"),
        b.queue_up("reports/stuck", "b"),
        a.queue_for("db", "a"),
    ]


@pytest.mark.timeout(300)
def test_every_dashboard_and_alert_query_shows_what_happened(
    database, mysql_url, start_server, start_proxy, cleanup
):
    proxy = start_proxy(database.address)
    flags = ("--lock-group=reports/", "--db-pool-leak-threshold=3s")
    first, second = start_server(proxy.reroute(mysql_url), *flags), start_server(mysql_url, *flags)
    a, b = (cleanup.enter_context(closing(Rpc(server.address))) for server in (first, second))
    instances = [f"{HOST}:{server.http_port}" for server in (first, second)]
    work_calmly(a, b)
    wait_until(lambda: first.metric("lockyard_reporter"))
    prometheus = cleanup.enter_context(Prometheus(instances))
    alerts = Alerts(prometheus)

    expect_panel(prometheus, "Servers", {"": 2})
    expect_panel(prometheus, "Quarantined", {"": 0})
    alerts.expect_no_others()
    (_, variable) = DASHBOARD["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert prometheus.api(f"label/{label}/values", **{"match[]": metric}) == ["lockyard"]

    # Callers misbehave.
    work_calmly(a, b)
    waiting = misbehave(a, b)
    alerts.expect("LockyardPoolExhausted", pool="db")
    alerts.expect("LockyardResourcesQuarantined", pool="phones")
    alerts.expect("LockyardLeasesExpiring")
    alerts.expect("LockyardLongLockWaits", group="reports/")
    alerts.expect("LockyardLongPoolWaits", pool="db")
    assert EXPECTED.keys() == PANELS.keys()
    for title, expected in EXPECTED.items():
        expect_panel(prometheus, title, expected)
    expect_panel(prometheus, "Pool usage", {'a "pool"\\n\\\\ \\x00é': 0})
    alerts.expect_no_others()
    for server in (first, second):
        promtool("check", "metrics", text=server.get("/metrics")[1])

    # The reporter's database goes silent, and the other server takes over.
    cut_at = time.time()
    proxy.blackhole()
    # Only now: polling for them keeps a connection in use. An idle one is tested, and never lent.
    for call in waiting:
        call.cancel()
    wait_until(lambda: second.metric("lockyard_reporter"), interval=0.1)
    assert not first.metric("lockyard_reporter")
    alerts.expect("LockyardDatabaseUnreachable")
    alerts.expect("LockyardConnectionsLeaked", instance=instances[0])
    expect_panel(prometheus, "Without database", {"": 1})
    proxy.refuse()
    proxy.cut()
    for _ in range(30):
        with suppress(grpc.RpcError):
            a.acquire("refused")
    alerts.expect("LockyardRequestsFailing")
    events = dict.fromkeys(["errors", "timeouts", "leaks"], positive)
    expect_panel(prometheus, "Connection events", events)
    expect_panel(prometheus, "Locks held", {"": 3})
    proxy.heal()
    expect_panel(prometheus, "Without database", {"": 0})
    expect_panel(prometheus, "Connection events", {"opens": positive})

    # Meanwhile every scrape was answered. Only the old reporter's last one can count twice.
    window = f"{int(time.time() - cut_at)}s"
    assert [up for _, up in prometheus.query(f"min_over_time(up[{window}])")] == [1, 1]
    twice = f"sum_over_time((sum(lockyard_lock_holders) > bool 3)[{window}:1s])"
    ((_, seconds),) = prometheus.query(twice)
    assert seconds <= SCRAPE_INTERVAL_S

    # A server that this Prometheus does not know takes the role of one that dies.
    stranger = start_server(mysql_url)
    first.terminate()
    second.kill()
    wait_until(lambda: stranger.metric("lockyard_reporter"), interval=0.2)
    first.start()
    alerts.expect("LockyardServerDown", instance=instances[1])
    alerts.expect("LockyardNoReporter")
    expect_panel(prometheus, "Servers", {"": 1})

    assert alerts.seen == RULES.keys()
    (group,) = prometheus.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    raised = [alert for rule in group["rules"] for alert in rule["alerts"]]
    assert raised
    assert not [alert for alert in raised if "error expanding" in str(alert["annotations"])]
