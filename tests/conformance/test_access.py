"""TLS, API keys, unix sockets and the LOCKYARD_* variables."""

import json
import secrets
from codecs import BOM_UTF8
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization

from tests.conformance.driver import Client, fails
from tests.conformance.stage import SHORT_CONNECT_TIMEOUT_S
from tests.harness.certificates import Authority
from tests.harness.server import Server
from tests.harness.waiting import wait_until

KEYS = {name: secrets.token_hex(16) for name in ("user", "observer", "confined")}
_RIGHTS = {
    "user": {"role": "use"},
    "observer": {"role": "observe"},
    "confined": {"role": "use", "prefixes": ["elsewhere/"]},
}


@pytest.fixture(scope="module")
def site(server, tmp_path_factory):
    """Servers that each ask for something else, and the files that get a client in."""
    directory = tmp_path_factory.mktemp("access")
    ours, theirs = Authority(directory), Authority(directory, "strangers")
    keys = directory / "keys.yaml"
    entries = [{"name": name, "key": key, **_RIGHTS[name]} for name, key in KEYS.items()]
    keys.write_text(json.dumps({"keys": entries}))
    with_keys, with_tls = ("--api-keys-file", keys), ours.issue("server").server_flags
    socket, tls_socket = f"unix:{directory}/socket", f"unix:{directory}/tls"
    with (
        Server(server.db_url, *with_keys) as keyed,
        Server(server.db_url, *with_keys, "--listen", socket),
        Server(server.db_url, *with_tls, "--listen", tls_socket),
        Server(server.db_url, *with_tls) as tls,
        Server(server.db_url, *ours.issue("misnamed", ["other.invalid"]).server_flags) as misnamed,
        Server(server.db_url, *with_tls, *with_keys, "--tls-client-ca", ours.cert) as mutual,
    ):
        yield SimpleNamespace(
            keyed=keyed,
            socket=socket,
            tls_socket=tls_socket,
            tls=tls,
            misnamed=misnamed,
            mutual=mutual,
            ours=ours,
            theirs=theirs,
            ca=str(ours.cert),
        )


def identity(authority, stage):
    """Files of the language's own, which a second call overwrites."""
    issued = authority.issue(stage.language)
    return {"client_cert": str(issued.cert), "client_key": str(issued.key)}


def key_file(stage, key):
    path = stage.driver.directory / "api-key"
    path.write_text(f"{key}\n")
    return str(path)


def not_loopback(target):
    """No client counts this address as loopback, yet Linux delivers it to our own listener."""
    return f"0.0.0.0:{target.port}"


def assert_works(stage, client):
    """On the stream, in a unary call and in a watch."""
    lease = client.take("campaign", name=stage.name, value="here")
    assert client.leader(stage.name)["token"] == lease.token
    assert client.start("watch", name=stage.name).event(0)["holders"]
    lease.release()


def assert_never_connects(stage, server, **settings):
    client = stage.connect(server, connect_timeout=SHORT_CONNECT_TIMEOUT_S, **settings)
    with fails("Unavailable"):
        client.lock(stage.name)
    assert stage.holders() == []


def test_tls_with_the_servers_authority(stage, site):
    assert_works(stage, stage.connect(site.tls, server_ca=site.ca))


@pytest.mark.parametrize("flaw", ["other authority", "system roots", "other name", "no tls"])
def test_a_server_that_cannot_be_verified_gets_no_request(stage, site, flaw):
    server, settings = {
        "other authority": (site.tls, {"server_ca": str(site.theirs.cert)}),
        "system roots": (site.tls, {"tls": True}),
        "other name": (site.misnamed, {"server_ca": site.ca}),
        "no tls": (stage.server, {"tls": True}),
    }[flaw]
    assert_never_connects(stage, server, **settings)


def test_mutual_tls_needs_a_certificate_and_reads_it_again_for_each_connection(stage, site):
    settings = {"server_ca": site.ca, "api_key": KEYS["user"]}
    assert_never_connects(stage, site.mutual, **settings)
    files = identity(site.theirs, stage)
    assert_never_connects(stage, site.mutual, **settings, **files)
    proxy = stage.proxy(site.mutual)
    client = stage.connect(proxy, **settings, **files)
    query = client.start("leader", name=stage.name)
    wait_until(lambda: proxy.accepted)
    assert not query.done()
    assert identity(site.ours, stage) == files
    query.result()
    assert_works(stage, client)


def test_an_api_key_as_text_or_in_a_file(stage, site):
    assert_works(stage, stage.connect(site.keyed, api_key=KEYS["user"]))
    assert_works(stage, stage.connect(site.keyed, api_key_file=key_file(stage, KEYS["user"])))


def test_space_around_an_api_key_is_dropped(stage, site):
    assert_works(stage, stage.connect(site.keyed, api_key=f" {KEYS['user']}\r\n"))
    with fails("InvalidArgument"):
        stage.connect(site.keyed, api_key="\n").lock(stage.name)


@pytest.mark.parametrize("setting", ["api_key_file", "server_ca", "client_cert", "client_key"])
def test_a_file_may_start_with_a_byte_order_mark(stage, site, setting):
    files = {"server_ca": site.ca, "api_key_file": key_file(stage, KEYS["user"])}
    files |= identity(site.ours, stage)
    marked = stage.driver.directory / "marked"
    marked.write_bytes(BOM_UTF8 + Path(files[setting]).read_bytes().replace(b"\n", b"\r\n"))
    assert_works(stage, stage.connect(site.mutual, **files | {setting: str(marked)}))


def test_a_private_key_in_the_older_form_works_or_the_error_names_the_remedy(stage, site):
    files = identity(site.ours, stage)
    path = Path(files["client_key"])
    path.write_bytes(
        serialization.load_pem_private_key(path.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    settings = {"server_ca": site.ca, "api_key": KEYS["user"], **files}
    if stage.language == "java":
        with fails("InvalidArgument") as refusal:
            stage.connect(site.mutual, **settings)
        assert "PKCS#8" in refusal[0].message
    else:
        assert_works(stage, stage.connect(site.mutual, **settings))


@pytest.mark.parametrize("setting", ["api_key_file", "client_key"])
def test_a_key_given_as_the_path_of_its_file_is_not_quoted(stage, site, setting):
    files = identity(site.ours, stage)
    key = KEYS["user"] if setting == "api_key_file" else Path(files["client_key"]).read_text()
    with fails("InvalidArgument") as refusal:
        stage.connect(**files | {setting: key}).lock(stage.name)
    assert max(key.splitlines(), key=len) not in refusal[0].message


def test_a_key_and_a_key_file_in_the_environment_are_refused_unless_an_option_wins(stage, site):
    driver = stage.own_driver(
        LOCKYARD_SERVER=site.keyed.address,
        LOCKYARD_API_KEY=KEYS["observer"],
        LOCKYARD_API_KEY_FILE=key_file(stage, KEYS["observer"]),
    )
    with fails("InvalidArgument") as refusal:
        Client(driver).lock(stage.name)
    assert "not both" in refusal[0].message
    Client(driver, api_key=KEYS["user"]).lock(stage.name).release()


@pytest.mark.parametrize("who", ["nobody", "unknown", "observer", "confined"])
def test_a_key_without_the_right_is_denied_and_not_retried(stage, site, who):
    key = {"nobody": None, "unknown": "no-such-key", **KEYS}[who]
    # Retries would outlast the suite's wait for an answer.
    client = stage.connect(site.keyed, api_key=key, connect_timeout=600)
    with fails("PermissionDenied") as denied:
        client.lock(stage.name)
    assert not key or key not in denied[0].message
    for op in ("leader", "watch") if who != "observer" else ():
        with fails("PermissionDenied"):
            client.start(op, name=stage.name).result()


def test_a_denied_renewal_is_tried_again_while_there_is_time(stage, site):
    lenient, strict = stage.proxy(), stage.proxy(site.keyed)
    strict.refuse()
    lease = stage.connect(lenient, strict).lock(stage.name, ttl=9)
    granted_at = stage.renewed_at()
    lenient.refuse()
    lenient.cut()
    strict.heal()
    stage.await_time(4)
    wait_until(lambda: strict.accepted)
    lenient.heal()
    strict.refuse()
    strict.cut()
    wait_until(lambda: stage.renewed_at() != granted_at)
    assert not lease.lost()


def test_a_key_goes_beyond_loopback_in_plain_text_only_on_request(stage, site):
    proxy = stage.proxy(site.keyed)
    with fails("InvalidArgument") as refusal:
        stage.connect(not_loopback(proxy), api_key=KEYS["user"]).lock(stage.name)
    assert proxy.accepted == 0
    assert KEYS["user"] not in refusal[0].message
    client = stage.connect(not_loopback(proxy), api_key=KEYS["user"], allow_plaintext_key=True)
    assert_works(stage, client)


def test_a_unix_socket_carries_a_key(stage, site):
    assert_works(stage, stage.connect(site.socket, api_key=KEYS["user"]))


def test_tls_on_a_unix_socket_verifies_the_name_localhost(stage, site):
    assert_works(stage, stage.connect(site.tls_socket, server_ca=site.ca))


@pytest.mark.parametrize("setting", ["api_key_file", "server_ca"])
def test_a_missing_file_is_invalid(stage, setting):
    with fails("InvalidArgument"):
        stage.connect(**{setting: str(stage.driver.directory / "missing")}).lock(stage.name)


def test_variables_give_addresses_an_owner_and_a_key_and_options_win(stage, site):
    dead = stage.proxy()
    dead.refuse()
    driver = stage.own_driver(
        LOCKYARD_SERVER=f"{dead.address},{not_loopback(site.keyed)}",
        LOCKYARD_OWNER="from the environment",
        LOCKYARD_API_KEY=KEYS["user"],
        LOCKYARD_ALLOW_PLAINTEXT_KEY="1",
    )
    Client(driver).lock(stage.name, mode="read")
    Client(driver, addresses=[stage.server.address], owner="from code").lock(
        stage.name, mode="read"
    )
    assert stage.holders() == ["from the environment", "from code"]
    with fails("PermissionDenied"):
        Client(driver, api_key=KEYS["observer"]).lock(stage.name, mode="read")


def test_variables_give_the_files_for_mutual_tls_and_a_key(stage, site):
    driver = stage.own_driver(
        LOCKYARD_SERVER=site.mutual.address,
        LOCKYARD_SERVER_CA=site.ca,
        LOCKYARD_API_KEY_FILE=key_file(stage, KEYS["user"]),
        **{f"LOCKYARD_{name.upper()}": path for name, path in identity(site.ours, stage).items()},
    )
    assert_works(stage, Client(driver))


def test_a_variable_turns_tls_on(stage):
    driver = stage.own_driver(LOCKYARD_SERVER=stage.server.address, LOCKYARD_TLS="1")
    # This also shows that the runtime has warmed up, so that slowness cannot explain the failure.
    Client(driver, tls=False).lock(stage.name).release()
    with fails("Unavailable"):
        Client(driver, connect_timeout=SHORT_CONNECT_TIMEOUT_S).lock(stage.name)
