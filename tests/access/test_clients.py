"""The Python client and the command line, with TLS and API keys."""

import os
import subprocess

import pytest

import lockyard
from tests.access.keys import entry, secret, write_keys
from tests.harness.certificates import Authority
from tests.harness.server import LOCKYARD, Server, environment
from tests.harness.waiting import DEFAULT_TIMEOUT_S, wait_until

# Only ever given to a constructor, which does not connect.
REMOTE = "192.0.2.1:7420"


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for variable in os.environ.keys() - environment().keys():
        monkeypatch.delenv(variable)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A server with mutual TLS and a key, and the options that get in."""
    directory = tmp_path_factory.mktemp("secured")
    authority = Authority(directory)
    keys = write_keys(directory / "keys.yaml", entry("ci", "use", "test/"))
    flags = (*authority.issue("server").server_flags, "--tls-client-ca", authority.cert)
    cert, key = authority.issue("client")
    options = {"server_ca": authority.cert, "client_cert": cert, "client_key": key}
    with Server(None, *flags, "--api-keys-file", keys) as server:
        yield server, options | {"api_key": secret("ci")}


def variables(options):
    return {f"LOCKYARD_{name.upper()}": str(value) for name, value in options.items()}


def test_every_kind_of_call_carries_the_credentials(secured, name):
    server, options = secured
    with lockyard.Client(server.address, **options) as client, client.lock(name, owner="me"):
        assert client.get(name).holders[0].owner == "me"
        assert next(client.watch(name)).lock.holder_count == 1
        with pytest.raises(lockyard.PermissionDenied, match="does not cover"):
            client.lock("elsewhere")
        assert "s3cret" not in repr(client)


def test_options_win_over_variables(secured, name, monkeypatch, tmp_path):
    server, options = secured
    for variable, value in variables(options).items():
        monkeypatch.setenv(variable, value)
    (tmp_path / "key").write_text("wrong")
    with lockyard.Client(server.address) as client:
        client.get(name)
    with (
        lockyard.Client(server.address, api_key_file=tmp_path / "key") as client,
        pytest.raises(lockyard.PermissionDenied, match="does not know"),
    ):
        client.lock(name)


def test_tls_alone_trusts_the_systems_authorities(secured, name, monkeypatch):
    server, options = secured
    options = options | {"server_ca": None, "tls": True}
    with (
        lockyard.Client(server.address, connect_timeout=0.5, **options) as client,
        pytest.raises(lockyard.Unavailable),
    ):
        client.get(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(secured[1]["server_ca"]))
    with lockyard.Client(server.address, **options) as client:
        assert client.get(name).name == name


def test_a_lease_outlives_the_rotation_of_its_key_and_certificate(
    start_server, authority, tmp_path
):
    keys, key_file = tmp_path / "keys.yaml", tmp_path / "key"
    write_keys(keys, entry("ci", "use", key="old"))
    key_file.write_text("old\r\n", "utf-8-sig")
    clients = Authority(tmp_path, "clients")
    cert, key = clients.issue("client")
    flags = ("--api-keys-file", keys, "--tls-client-ca", clients.cert)
    server = start_server(None, *authority.issue("server").server_flags, *flags)
    options = {"server_ca": authority.cert, "client_cert": cert, "client_key": key}
    with (
        lockyard.Client(server.address, api_key_file=key_file, **options) as client,
        client.lock("name") as lease,
    ):
        Authority(tmp_path, "clients").issue("client")
        wait_until(lambda: "reloaded the certificates" in server.log())
        write_keys(keys, entry("ci", "use", key="new"))
        key_file.write_text("new")
        wait_until(lambda: "reloaded the API keys" in server.log())
        assert client.check_token("name", lease.fencing_token)


def test_a_key_does_not_leave_loopback_in_clear_text_unasked(authority, monkeypatch):
    for address in (REMOTE, f"127.0.0.1:1,{REMOTE}", "localhost.example:1"):
        with pytest.raises(lockyard.InvalidArgument, match="clear text"):
            lockyard.Client(address, api_key="key")
    for address in ("127.0.0.1:1", "[::1]:1", "localhost:1", "unix:socket"):
        lockyard.Client(address, api_key="key")
    lockyard.Client(REMOTE, api_key="key", server_ca=authority.cert)
    monkeypatch.setenv("LOCKYARD_ALLOW_PLAINTEXT_KEY", "1")
    lockyard.Client(REMOTE, api_key="key")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"api_key": ""}, "printable ASCII"),
        ({"api_key": "s3cret\nx"}, "printable ASCII"),
        ({"api_key": b"s3cret"}, "must be a str"),
        ({"api_key": "s3cret", "api_key_file": "file"}, "not both"),
        ({"api_key_file": "missing"}, "cannot read"),
        ({"server_ca": __file__}, "whole certificates"),
        ({"server_ca": "-----BEGIN PRIVATE KEY-----\ns3cret"}, "not its content"),
        ({"server_ca": b"s3cret"}, "path of a file"),
        ({"client_cert": "file"}, "together"),
        ({"server_ca": "file", "tls": False}, "turned off"),
        ({"tls": "no"}, "True or False"),
    ],
)
def test_a_bad_setting_is_named_at_once(options, cause):
    with pytest.raises(lockyard.InvalidArgument, match=cause) as caught:
        lockyard.Client("127.0.0.1:1", **options)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({}, 0, ""),
        ({"api_key": "wrong"}, 77, "does not know the API key"),
        ({"server_ca": "", "tls": "1"}, 69, "CERTIFICATE_VERIFY_FAILED"),
        ({"tls": "maybe"}, 64, "LOCKYARD_TLS must be 1 or 0"),
    ],
)
def test_the_command_line_reads_the_variables(change, status, cause, secured, name):
    server, options = secured
    done = subprocess.run(
        [LOCKYARD, "run", "--server", server.address, name, "--", "true"],
        env=environment(variables(options | change)),
        capture_output=True,
        text=True,
        timeout=DEFAULT_TIMEOUT_S,
    )
    assert done.returncode == status, done.stderr
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == bool(cause)
