"""Reading the file of API keys, and following it as it changes."""

import re
from functools import partial
from hashlib import sha256
from pathlib import Path

import grpc
import pytest
import yaml

from lockyard.v1 import lock_pb2
from lockyard_server.rpc.keys_file import read_keys
from lockyard_server.rpc.reloading import Reloading
from lockyard_server.rpc.rights import Rights, Role
from tests.access.keys import entry, secret, write_keys
from tests.harness.rpc import fails, outcome
from tests.harness.waiting import DEFAULT_TIMEOUT_S, wait_until

PLAIN = "keys:\n  - name: ci\n    key: s3cret\n    role: use\n    prefixes: [ci/]\n"
DIGEST = sha256(b"s3cret")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "keys.yaml"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("role: use", "Role: USE").replace("keys", "KEYS").encode(),
        PLAIN.replace("s3cret", "|\n      s3cret").encode(),
        PLAIN.replace("key: s3cret", f"SHA256: {DIGEST.hexdigest().upper()}").encode(),
        b'{"keys": [{"name": "ci", "key": "s3cret", "role": "use", "prefixes": ["ci/"]}]}',
    ],
    ids=["plain", "BOM and CRLF", "UTF-16", "case", "block", "digest", "JSON"],
)
def test_a_file_means_the_same_however_it_is_saved(content, path):
    path.write_bytes(content)
    assert read_keys(path) == {DIGEST.digest(): Rights("ci", Role.USE, ("ci/",))}


@pytest.mark.parametrize("key", ["0123", "1e3", "no", "null", "2001-01-01"])
def test_a_key_is_text_whatever_it_looks_like(key, path):
    path.write_text(PLAIN.replace("s3cret", key))
    assert list(read_keys(path)) == [sha256(key.encode()).digest()]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PLAIN, "", "line 1: the file needs a list"),
        (PLAIN, "keys:", "for none, write 'keys: []'"),
        ("prefixes", "prefix", "line 5: unknown field"),
        ("key: s3cret", "s3cret: key", "line 3: unknown field"),
        ("[ci/]", "[]", "leave it out to cover every name"),
        ("[ci/]", "", "leave it out to cover every name"),
        ("[ci/]", "ci/", "must be a list"),
        ("[ci/]", "['']", "a prefix must have 1 to"),
        ("[ci/]", "[ci/*]", "not a pattern"),
        ("use", "s3cret", "role must be"),
        ("    role: use\n", "", "needs a role"),
        ("role: use", "role: use\n    role: administer", "role is given twice"),
        ("s3cret", "", "key has no value"),
        ("s3cret", "s3cret two", "without spaces"),
        ("s3cret", "!s3cret", "in quotes"),
        ("s3cret", "*s3cret", "in quotes"),
        ("s3cret", "'s3cret", "not valid YAML"),
        ("key:", "sha256:", "64 hexadecimal digits"),
        ("key: s3cret", f"sha256: {sha256().hexdigest()}", "an empty key"),
        ("key: s3cret", f"key: s3cret\n    sha256: {DIGEST.hexdigest()}", "either key or sha256"),
        (PLAIN, PLAIN + PLAIN.removeprefix("keys:\n"), "line 6: an earlier entry has the same key"),
    ],
)
def test_a_mistake_is_named_without_the_key(old, new, cause, path):
    path.write_text(PLAIN.replace(old, new))
    with pytest.raises(ValueError, match=r"keys\.yaml, line") as caught:
        read_keys(path)
    assert cause in str(caught.value)
    assert "s3cret" not in str(caught.value).removeprefix(str(path))


def test_the_valid_first_half_of_a_file_is_not_taken_for_the_whole(path):
    path.write_text("keys: []")
    keys = Reloading("the API keys", [path], partial(read_keys, path))
    for content in (PLAIN.partition("    prefixes")[0], PLAIN):
        path.write_text(content)
        assert not keys.refresh()
    assert keys.refresh()
    assert [rights.prefixes for rights in keys.value.values()] == [("ci/",)]


def test_changes_reach_the_calls_that_are_open(start_server, connect, path):
    kept = entry("kept", "use")
    write_keys(path, kept, *(entry(name, "use") for name in ("gone", "narrowed", "rotated")))
    server = start_server(None, "--api-keys-file", str(path))
    rpcs = {name: connect(server, secret(name)) for name in ("kept", "gone", "narrowed", "rotated")}
    streams = {name: rpc.stream() for name, rpc in rpcs.items()}
    for name, stream in streams.items():
        assert outcome(*stream.ask({"acquire": {"name": name}})) == "OK"
    gone = rpcs["gone"]
    waiter = gone.queue_up("kept", "gone")
    watch = gone.stub.Watch(
        lock_pb2.WatchRequest(prefix=""), metadata=gone.metadata, timeout=DEFAULT_TIMEOUT_S
    )
    assert next(watch).snapshot

    path.write_text(PLAIN.replace("use", "[use"))
    wait_until(lambda: "cannot reload the API keys" in server.log())
    assert outcome(*streams["gone"].ask({"acquire": {"name": "meanwhile"}})) == "OK"
    assert next(watch).events

    write_keys(path, kept, entry("narrowed", "use", "a/"), entry("rotated", "use", key="s3cret-2"))
    for call in (streams["gone"].call, watch, waiter):
        assert call.code() == grpc.StatusCode.UNAUTHENTICATED
    for name in ("narrowed", "rotated"):
        assert streams[name].call.code() == grpc.StatusCode.UNAVAILABLE
    assert outcome(*streams["kept"].ask({"acquire": {"name": "later"}})) == "OK"
    for rpc in (gone, rpcs["narrowed"]):
        with fails("PERMISSION_DENIED"):
            rpc.get("kept")
    assert connect(server, "s3cret-2").holders("rotated") == [""]
    wait_until(lambda: not rpcs["kept"].waiters("kept"))
    assert "s3cret" not in server.log()


def test_a_call_that_crosses_the_rotation_of_its_key_is_told_to_repeat(start_server, connect, path):
    write_keys(path, entry("ci", "use", key="s3cret-1"))
    server = start_server(None, "--api-keys-file", str(path))
    rpc = connect(server, "s3cret-1")
    stream = rpc.stream()
    assert outcome(*stream.ask({"acquire": {"name": "held"}})) == "OK"
    write_keys(path, entry("ci", "use", key="s3cret-2"))
    assert stream.call.code() == grpc.StatusCode.UNAVAILABLE
    with fails("UNAVAILABLE", "has changed"):
        rpc.get("held")

    # Whoever comes back with the old key learns that it is gone.
    assert rpc.stream().call.code() == grpc.StatusCode.UNAUTHENTICATED
    with fails("PERMISSION_DENIED", "does not know"):
        connect(server, "s3cret-1").get("held")


def test_no_entry_in_the_manual_works_until_its_key_is_filled_in(path):
    entries = [
        listed
        for page in (Path(__file__).parents[2] / "docs").glob("*.md")
        for block in re.findall(r"```yaml\n(keys:.*?)```", page.read_text(), re.DOTALL)
        for listed in yaml.safe_load(block)["keys"]
    ]
    assert entries
    for listed in entries:
        field = "key" if "key" in listed else "sha256"
        write_keys(path, listed)
        with pytest.raises(ValueError, match=f"{field} must be"):
            read_keys(path)
        write_keys(path, listed | {field: DIGEST.hexdigest()})
        assert read_keys(path)
