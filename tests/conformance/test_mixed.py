"""All languages at once, on two servers, over connections that keep breaking."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from lockyard.v1 import pool_pb2

_WORKERS_PER_LANGUAGE = 3
_TURNS = 20
_TURNS_BETWEEN_CUTS = 25


class Ledger:
    """Notes each lease from the driver's answer until just before its release is asked for."""

    def __init__(self):
        self._mutex = threading.Lock()
        self._inside = {}
        self.grants = []  # what was granted, its token, and what else was inside then

    def enter(self, lease, what):
        with self._mutex:
            self.grants.append((what, lease.token, list(self._inside.values())))
            self._inside[lease] = what

    def leave(self, lease):
        with self._mutex:
            del self._inside[lease]


def contend(stages, take):
    """`take(client, turn)` returns a lease and what it is on."""
    ledger, turns = Ledger(), itertools.count(1)

    def work(client, proxy):
        for _ in range(_TURNS):
            turn = next(turns)
            lease, what = take(client, turn)
            ledger.enter(lease, what)
            if turn % _TURNS_BETWEEN_CUTS == 0:
                proxy.cut()
            assert not lease.lost()
            ledger.leave(lease)
            lease.release()

    workers = []
    for stage, side in zip(stages, itertools.cycle([1, -1])):
        proxies = [stage.proxy(), stage.proxy(stage.venue.second_server)][::side]
        client = stage.connect(*proxies)
        workers += [(client, proxies[number % 2]) for number in range(_WORKERS_PER_LANGUAGE)]
    with ThreadPoolExecutor(len(workers)) as threads:
        for done in [threads.submit(work, *worker) for worker in workers]:
            done.result()
    assert len(ledger.grants) == len(workers) * _TURNS
    return ledger.grants


def test_all_languages_contend_for_one_lock(stages):
    name = stages[0].name

    def take(client, turn):
        mode = "write" if turn % 3 == 0 else "read"
        return client.lock(name, mode=mode), mode

    newest = newest_writer = 0
    for mode, token, inside in contend(stages, take):
        assert "write" not in inside
        assert token > newest_writer
        if mode == "write":
            assert inside == []
            assert token > newest
            newest_writer = token
        newest = max(newest, token)
    assert stages[0].holders() == stages[0].waiters() == []


def test_all_languages_contend_for_one_pool(stages):
    name, rpc, newest = stages[0].name, stages[0].rpc, dict.fromkeys("abc", 0)
    rpc.configure(name, [pool_pb2.ResourceSpec(name=resource) for resource in newest])

    def take(client, turn):
        lease = client.checkout(name, count=1 + turn % 2)
        resources = {resource["name"] for resource in lease.result()["resources"]}
        assert len(resources) == 1 + turn % 2
        return lease, resources

    grants = contend(stages, take)
    for resources, token, inside in grants:
        assert all(resources.isdisjoint(other) for other in inside)
        for resource in resources:
            assert token > newest[resource]
            newest[resource] = token
    assert rpc.pool(name).available == len(newest)
    uses = sum(resource.uses for resource in rpc.resources(name).values())
    assert uses == sum(len(resources) for resources, _, _ in grants)
