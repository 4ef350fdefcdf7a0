"""Fault tests prove nothing unless the harness really causes the faults."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pymysql
import pytest

from tests.harness.database import Database
from tests.harness.ports import HOST
from tests.harness.process import spawn
from tests.harness.waiting import wait_until


@pytest.fixture
def link(start_proxy, cleanup):
    """A proxy, and a function that opens a connection through it and returns both ends."""
    listener = cleanup.enter_context(socket.create_server((HOST, 0)))
    proxy = start_proxy(f"{HOST}:{listener.getsockname()[1]}")

    def connect():
        client = cleanup.enter_context(socket.create_connection((HOST, proxy.port)))
        return client, cleanup.enter_context(listener.accept()[0])

    return proxy, connect


def test_a_cut_resets_both_ends(link):
    proxy, connect = link
    ends = connect()
    proxy.cut()
    for end in ends:
        with pytest.raises(ConnectionResetError):
            end.recv(1)


def test_a_refusing_proxy_keeps_open_connections_and_accepts_again_when_healed(link):
    proxy, connect = link
    client, target = connect()
    proxy.refuse()
    with pytest.raises(ConnectionRefusedError):
        connect()
    client.sendall(b"x")
    assert target.recv(1) == b"x"
    proxy.heal()
    connect()
    assert wait_until(lambda: proxy.accepted == 2)


def test_held_bytes_arrive_after_their_sender_has_gone(link):
    proxy, connect = link
    client, target = connect()
    proxy.blackhole(replies=False)
    target.sendall(b"hi")
    assert client.recv(2) == b"hi"
    payload = bytes(range(256)) * 40_000
    client.sendall(payload)
    client.close()
    wait_until(lambda: proxy.held_bytes() == len(payload))
    assert proxy.received_bytes == {"requests": len(payload), "replies": 2}
    with pytest.raises(BlockingIOError):
        target.recv(1, socket.MSG_DONTWAIT)
    proxy.heal()
    with target.makefile("rb") as stream:
        assert stream.read() == payload


def test_dropped_bytes_never_arrive(link):
    proxy, connect = link
    client, target = connect()
    proxy.blackhole()
    target.sendall(b"reply")
    wait_until(proxy.held_bytes)
    proxy.heal(drop_held=True)
    with pytest.raises(ConnectionResetError):
        client.recv(1)


def test_delayed_bytes_are_never_early(link):
    proxy, connect = link
    client, target = connect()
    proxy.delay(0.1)
    sent_at = time.monotonic()
    client.sendall(b"x")
    assert target.recv(1) == b"x"
    assert time.monotonic() - sent_at >= 0.1


def test_a_crashed_database_comes_back_on_its_port_with_its_data():
    with Database() as database:
        url = database.create_schema()
        database.query(url, "CREATE TABLE kept (n INT PRIMARY KEY)")
        database.query(url, "INSERT INTO kept VALUES (%s)", [7])
        database.freeze()
        with pytest.raises(pymysql.OperationalError, match="timed out"):
            database.connect(url, read_timeout=0.1)
        database.kill()
        database.start("--read-only")
        assert database.query(url, "SELECT n FROM kept") == [(7,)]
        with pytest.raises(pymysql.OperationalError, match="read-only"):
            database.query(url, "DELETE FROM kept")
        database.stop()
        assert database.process.returncode == 0


def test_children_die_with_a_killed_test_run():
    script = (
        "from tests.harness.process import spawn;"
        "spawn(['sh', '-c', 'echo started; exec sleep 600']).wait()"
    )
    root = Path(__file__).parents[2]
    with spawn([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=root) as run:
        assert run.stdout.readline() == b"started\n"
        run.kill()
        # The pipe ends only when the grandchild, which shares it, has died too.
        assert run.communicate(timeout=30)[0] == b""
