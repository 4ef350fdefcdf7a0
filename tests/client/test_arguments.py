"""Bad arguments are refused before anything is sent."""

import math
import pickle

import pytest

import lockyard
from lockyard import InvalidArgument, LimitExceeded

_HANDLE = {"name": "a", "pool": None, "lease_id": "id", "fencing_token": 1, "ttl": 5}
_BAD_CALLS = [
    ("name must not be empty", lambda c: c.lock("")),
    ("name has 256 characters", lambda c: c.lock("x" * 256)),
    ("name must be text", lambda c: c.lock(b"a")),
    ("lone surrogate", lambda c: c.lock("\udc80")),
    ("owner is not valid Unicode", lambda c: c.lock("a", owner="\ud800")),
    ("mode must be 'read' or 'write'", lambda c: c.lock("a", mode="exclusive")),
    ("mode must be", lambda c: c.lock_all({"a": ["read"]})),
    ("ttl must be from 1 to 86400", lambda c: c.lock("a", ttl=0.5)),
    ("ttl must be from", lambda c: c.lock("a", ttl=math.nan)),
    ("ttl must be seconds", lambda c: c.lock("a", ttl="60")),
    ("ttl must be seconds", lambda c: c.lock("a", ttl=True)),
    ("timeout must be from", lambda c: c.lock("a", timeout=-1)),
    ("timeout must be from", lambda c: c.lock("a", timeout=math.nan)),
    ("at_least must be from", lambda c: c.lock("a", at_least=math.inf)),
    ("reentrant must be True or False", lambda c: c.lock("a", reentrant="no")),
    ("names must be a list", lambda c: c.lock_all("abc")),
    ("at least one lock", lambda c: c.lock_all([])),
    ("not both", lambda c: c.watch("a", prefix="a")),
    ("a name or a prefix", lambda c: c.watch()),
    ("token must be a whole number", lambda c: c.check_token("a", "1")),
    ("reason must not be empty", lambda c: c.revoke("a", reason="")),
    ("fencing_token must be from 1", lambda c: c.revoke("a", reason="r", fencing_token=0)),
    ("limit must be from", lambda c: list(c.history(limit=-1))),
    ("handle must be a LeaseHandle", lambda c: c.resume(_HANDLE)),
    (
        "either a name or a pool",
        lambda c: c.resume(lockyard.LeaseHandle(**_HANDLE | {"pool": "p"})),
    ),
    ("not a lock", lambda c: c.release(lockyard.LeaseHandle(**_HANDLE), condition="dirty")),
    ("count must be from 1", lambda c: c.pool("p").checkout(0)),
    ("label 'version' must be text", lambda c: c.pool("p").checkout(labels={"version": 14.1})),
    ("max_size must be from", lambda c: c.pool("p").configure(max_size=-1)),
    ("not 'size'", lambda c: c.pool("p").configure(size=1)),
    ("makes must be a list", lambda c: c.pool("p").configure(makes="os")),
    ("a job must be", lambda c: c.pool("p").next_job(["wash"])),
    ("overrides none", lambda c: c.pool("p").tend(lockyard.ResourceManager())),
]


def test_each_bad_argument_is_named_and_nothing_is_sent(connect, proxy):
    client = connect(proxy.address)
    for message, call in _BAD_CALLS:
        with pytest.raises(InvalidArgument, match=message):
            call(client)
    assert proxy.accepted == 0


def test_oversize_requests_are_refused_and_held_leases_go_on(client, name):
    with client.lock(name):
        with pytest.raises(LimitExceeded, match="1001 locks"):
            client.lock_all(map(str, range(1001)))
        with pytest.raises(LimitExceeded):
            client.pool(name).checkout(labels={str(n): "x" * 255 for n in range(20_000)})
        resources = [lockyard.ResourceSpec(str(n), payload="x" * 60_000) for n in range(80)]
        with pytest.raises(LimitExceeded, match="4 MiB"):
            client.apply([lockyard.PoolSpec(name, resources=resources)])


@pytest.mark.parametrize(
    "address", ["", [], "host", "host:0", "host:99999", "a:1,,b:2", "unix:", 7]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InvalidArgument, match="address"):
        lockyard.Client(address)


def test_a_database_url_given_as_an_address_is_not_repeated():
    with pytest.raises(InvalidArgument) as refused:
        lockyard.Client("mysql://user:secret@db:3306/locks")
    assert "secret" not in str(refused.value)


def test_busy_keeps_its_holders_on_the_way_to_another_process(other, name):
    other.lock(name)
    with pytest.raises(lockyard.Busy) as busy:
        other.lock(name, timeout=0)
    assert pickle.loads(pickle.dumps(busy.value)).holders == busy.value.holders != ()
