"""What clients and servers must judge alike: loopback, API keys and PEM files.

Everything here raises ValueError with one line, which never quotes a file's content.
"""

import re
import ssl
from codecs import BOM_UTF8
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import NoReturn

MAX_FILE_BYTES = 1 << 20
_API_KEY = re.compile(r"[!-~]{1,1024}")


def is_loopback(host: str) -> bool:
    """Names are not resolved, because the answer could differ by the time it is used."""
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_api_key(key: str, what: str) -> str:
    if not _API_KEY.fullmatch(key):
        raise ValueError(f"{what} must be 1 to 1024 printable ASCII characters, without spaces")
    return key


def read_file(path: Path, called: str = "") -> bytes:
    """`called` stands in errors for a path that may be a secret, given by mistake."""
    if "-----BEGIN" in str(path):
        raise ValueError("give the path of a PEM file, not its content")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {called or path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than 1 MiB")
    return data.removeprefix(BOM_UTF8)


def read_authorities(path: Path) -> bytes:
    data = read_file(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(
            cadata=data.decode("ascii", "ignore")
        )
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{path} does not hold whole certificates in PEM form") from None
    return data


def read_identity(certificate: Path, key: Path, *, unexpired: bool = False) -> tuple[bytes, bytes]:
    """The private key and the chain, once they are known to fit. gRPC would not say what is off."""

    def refuse_password() -> NoReturn:
        raise ValueError(f"the private key in {key} is encrypted; give one that is not")

    pair = read_file(key), read_authorities(certificate)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, refuse_password)
    except OSError as error:
        reason = getattr(error, "reason", None) or ""
        if "TOO_SMALL" in reason or "TOO_WEAK" in reason:
            raise ValueError(f"the key or signature of {certificate} is too weak") from None
        raise ValueError(f"{key} does not hold the private key of {certificate}") from None
    if pair != (read_file(key), read_file(certificate)):
        raise ValueError(f"{certificate} or its key changed while it was read")
    _check_usable(pair[1], certificate, unexpired)
    return pair


def _check_usable(chain: bytes, path: Path, unexpired: bool) -> None:
    """OpenSSL accepts keys with which gRPC's BoringSSL then fails every handshake."""
    # Only those who have a certificate pay for loading these.
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec

    try:
        leaf = x509.load_pem_x509_certificate(chain)
    except (ValueError, x509.InvalidVersion):
        raise ValueError(f"{path} does not start with a well-formed certificate") from None
    is_rsa = leaf.public_key_algorithm_oid == x509.PublicKeyAlgorithmOID.RSAES_PKCS1_v1_5
    try:
        curve = getattr(leaf.public_key(), "curve", None)
    except (ValueError, UnsupportedAlgorithm):
        curve = None
    if not (is_rsa or isinstance(curve, ec.SECP256R1 | ec.SECP384R1)):
        raise ValueError(f"the key of {path} must be RSA, P-256 or P-384: gRPC can use no other")
    if unexpired and (end := leaf.not_valid_after_utc) < datetime.now(UTC):
        raise ValueError(f"{path} expired on {end:%Y-%m-%d at %H:%M} UTC")
