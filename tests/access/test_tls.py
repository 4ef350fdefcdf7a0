"""TLS and mutual TLS, and certificates that rotate."""

import grpc
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

import lockyard
from lockyard_server.rpc.access import Access
from tests.harness.certificates import Authority
from tests.harness.rpc import outcome
from tests.harness.waiting import wait_until


def trusting(authority, identity=None):
    own = (identity.key.read_bytes(), identity.cert.read_bytes()) if identity else ()
    return grpc.ssl_channel_credentials(authority.cert.read_bytes(), *own)


def gets_in(rpc):
    try:
        rpc.get("name")
    except grpc.RpcError as failure:
        if failure.code() != grpc.StatusCode.UNAVAILABLE:
            raise
        return False
    return True


def test_certificates_rotate_and_a_bad_pair_keeps_the_old_one(
    start_server, connect, authority, tmp_path
):
    served = authority.issue("server", key=rsa.generate_private_key(65537, 2048))
    for file in served:
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    server = start_server(None, *served.server_flags)
    other = Authority(tmp_path, "other")
    assert not gets_in(connect(server))
    assert not gets_in(connect(server, tls=trusting(other)))
    stream = connect(server, tls=trusting(authority)).stream()
    assert outcome(*stream.ask({"acquire": {"name": "before"}})) == "OK"

    successor = other.issue("successor")
    served.cert.write_bytes(successor.cert.read_bytes())
    wait_until(lambda: "does not hold the private key" in server.log())
    assert gets_in(connect(server, tls=trusting(authority)))

    served.key.write_bytes(successor.key.read_bytes())
    wait_until(lambda: "reloaded the certificates" in server.log())
    assert gets_in(connect(server, tls=trusting(other)))
    assert not gets_in(connect(server, tls=trusting(authority)))
    assert outcome(*stream.ask({"acquire": {"name": "after"}})) == "OK"


def test_mutual_tls_admits_only_the_current_authority(start_server, connect, authority, tmp_path):
    clients, other = Authority(tmp_path, "clients"), Authority(tmp_path, "other")
    flags = (*authority.issue("server").server_flags, "--tls-client-ca", str(clients.cert))
    server = start_server(None, *flags)
    known, stranger = clients.issue("known"), other.issue("stranger")

    def admitted():
        identities = (None, known, clients.issue("expired", days=-1), stranger)
        return [
            each for each in identities if gets_in(connect(server, tls=trusting(authority, each)))
        ]

    assert admitted() == [known]
    clients.cert.write_bytes(other.cert.read_bytes())
    wait_until(lambda: "reloaded the certificates" in server.log())
    assert admitted() == [stranger]


UNUSABLE_KEYS = {
    "P-521": ec.generate_private_key(ec.SECP521R1()),
    "secp256k1": ec.generate_private_key(ec.SECP256K1()),
    "Ed25519": ed25519.Ed25519PrivateKey.generate(),
}


def test_a_certificate_that_would_fail_every_handshake_keeps_the_old_one(
    start_server, connect, authority
):
    served = authority.issue("server", key=ec.generate_private_key(ec.SECP384R1()))
    server = start_server(None, *served.server_flags)
    authority.issue("server", key=UNUSABLE_KEYS["P-521"])
    wait_until(lambda: "must be RSA, P-256 or P-384" in server.log())
    authority.issue("server", days=-1)
    wait_until(lambda: "expired on" in server.log())
    assert "reloaded" not in server.log()
    assert gets_in(connect(server, tls=trusting(authority)))


@pytest.mark.parametrize("kind", UNUSABLE_KEYS)
def test_a_key_that_grpc_cannot_use_is_refused_at_once(kind, authority):
    cert, key = authority.issue("either", key=UNUSABLE_KEYS[kind])
    with pytest.raises(ValueError, match="must be RSA, P-256 or P-384"):
        Access(cert, key)
    with pytest.raises(lockyard.InvalidArgument, match="must be RSA, P-256 or P-384"):
        lockyard.Client("127.0.0.1:1", client_cert=cert, client_key=key)


def test_a_server_does_not_start_with_an_expired_certificate(authority):
    with pytest.raises(ValueError, match=r"server\.pem expired on"):
        Access(*authority.issue("server", days=-1))


def encrypt(pem):
    return serialization.load_pem_private_key(pem, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )


@pytest.mark.parametrize(
    ("part", "spoil", "cause"),
    [
        ("cert", lambda pem: b"", "whole certificates"),
        ("cert", lambda pem: pem[:300], "whole certificates"),
        ("cert", lambda pem: pem + pem[:300], "whole certificates"),
        ("key", lambda pem: pem[:100], "does not hold the private key"),
        ("key", encrypt, "is encrypted"),
        ("ca", lambda pem: pem[:300], "whole certificates"),
    ],
)
def test_a_half_written_file_is_refused_by_name(part, spoil, cause, authority):
    files = authority.issue("server")._asdict() | {"ca": authority.cert}
    files[part].write_bytes(spoil(files[part].read_bytes()))
    with pytest.raises(ValueError, match=cause) as caught:
        Access(*files.values())
    assert str(files[part]) in str(caught.value)
