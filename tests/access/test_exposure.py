"""Where a server agrees to listen. No test here lets one listen beyond loopback."""

import stat
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from lockyard._security import is_loopback
from lockyard_server import app
from lockyard_server.command import serve
from lockyard_server.monitoring import logs
from tests.access.keys import entry, write_keys


@pytest.fixture
def decide(monkeypatch, authority, tmp_path):
    """Runs `lockyard serve` up to where it would begin. Returns its objection, or None."""
    begun = []
    monkeypatch.setattr(app, "run", begun.append)
    monkeypatch.setattr(logs, "configure_logs", lambda *_: None)
    identity = authority.issue("server")
    words = {
        "TLS": identity.server_flags,
        "CERT": identity.server_flags[:2],
        "KEYS": ("--api-keys-file", write_keys(tmp_path / "keys.yaml", entry("ci", "use"))),
        "CA": ("--tls-client-ca", str(authority.cert)),
    }

    def run(flags, **env):
        arguments = [each for word in flags.split() for each in words.get(word, [word])]
        result = CliRunner().invoke(
            serve,
            ["--db", f"sqlite:///{tmp_path}/db", *arguments],
            env={"GRPC_VERBOSITY": "", **env},
        )
        assert bool(begun) == (result.exit_code == 0), result.output
        return None if begun else result.output

    return run


@pytest.mark.parametrize(
    ("flags", "objection"),
    [
        ("--listen 127.0.0.1:1", None),
        ("--listen [::1]:1 KEYS", None),
        ("--listen unix:socket", None),
        ("--listen 0.0.0.0:1", "anybody who can reach 0.0.0.0:1"),
        ("--listen [::]:1", "anybody who can reach [::]:1"),
        ("--listen 0.0.0.0:1 TLS", "anybody who can reach"),
        ("--listen 0.0.0.0:1 KEYS", "in clear text"),
        ("--listen 0.0.0.0:1 TLS KEYS", None),
        ("--listen 0.0.0.0:1 TLS CA", None),
        ("--listen 0.0.0.0:1 --allow-unauthenticated", None),
        ("--listen 0.0.0.0:1 KEYS --allow-unauthenticated", None),
        ("--listen 0.0.0.0:1 CA", "needs both"),
        ("CERT", "needs both"),
        ("--api-keys-file missing.yaml", "cannot read missing.yaml"),
        ("--socket-mode rw", "octal"),
    ],
)
def test_beyond_loopback_it_needs_authentication_or_to_be_told(flags, objection, decide):
    answer = decide(flags)
    assert objection in answer if objection else answer is None


@pytest.mark.parametrize("variable", ["LOCKYARD_API_KEYS_FILE", "LOCKYARD_TLS_CLIENT_CA"])
def test_an_empty_variable_does_not_turn_a_guard_off(variable, decide):
    assert f"{variable} is empty" in decide("TLS", **{variable: ""})


def test_only_literal_addresses_and_localhost_are_loopback():
    assert all(map(is_loopback, ("127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1", "LocalHost")))
    others = ("", "0.0.0.0", "::", "192.0.2.1", "localhost.example", "127.0.0.1.example", "127.1")
    assert not any(map(is_loopback, others))


@pytest.mark.parametrize(("flags", "mode"), [((), 0o660), (("--socket-mode", "600"), 0o600)])
def test_a_unix_socket_gets_its_mode(flags, mode, start_server, connect, tmp_path):
    path = tmp_path / "socket"
    start_server(None, "--listen", f"unix:{path}", *flags)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert connect(SimpleNamespace(address=f"unix:{path}")).acquire("name").fencing_token
