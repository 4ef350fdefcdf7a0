"""Replacing an API key while its clients are at work."""

import secrets
from contextlib import closing

import grpc

from tests.access.keys import entry, write_keys
from tests.conformance.driver import Client
from tests.harness.rpc import Rpc
from tests.harness.waiting import wait_until

_CALLS_AT_ONCE = 8


def knows(server, key):
    with closing(Rpc(server.address, key)) as rpc:
        try:
            rpc.get("any")
        except grpc.RpcError as error:
            return error.code() != grpc.StatusCode.UNAUTHENTICATED
    return True


def test_a_lease_and_calls_outlast_the_rotation_of_the_key_in_their_file(stage, tmp_path):
    old, new = secrets.token_hex(16), secrets.token_hex(16)
    keys_file, key_file = (tmp_path / f"{stage.language}.{kind}" for kind in ("yaml", "key"))

    def accept(*keys):
        write_keys(keys_file, *(entry("ci", "use", key=key) for key in keys))

    def hand_out(key):
        draft = key_file.with_suffix(".draft")
        draft.write_text(key)
        draft.replace(key_file)

    accept(old)
    hand_out(old)
    server = stage.own_server("--api-keys-file", keys_file)
    driver = stage.own_driver(LOCKYARD_SERVER=server.address, LOCKYARD_API_KEY_FILE=str(key_file))
    client = Client(driver)
    lease = client.take("campaign", name=stage.name, value="here", ttl=9)
    watch = client.start("watch", name=stage.name)
    watch.event(0)

    def work_until(condition):
        """Unary calls are always under way, so that some cross the end of the stream."""

        def after_a_round():
            queries = [client.start("leader", name=stage.name) for _ in range(_CALLS_AT_ONCE)]
            client.lock(f"{stage.name}/other").release()
            assert {query.result()["leader"]["token"] for query in queries} == {lease.token}
            return condition()

        wait_until(after_a_round, interval=0)

    accept(old, new)
    work_until(lambda: knows(server, new))
    hand_out(new)
    accept(new)
    work_until(lambda: not knows(server, old))
    rotated_at = stage.renewed_at()
    work_until(lambda: stage.renewed_at() != rotated_at)
    assert not lease.lost()
    lease.release()
    assert watch.event(1)["holders"] == []
