"""Certificate authorities and certificates, made on the spot."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

_PEM = serialization.Encoding.PEM
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Identity(NamedTuple):
    """The paths of a certificate and of its private key, which is in PKCS #8 form."""

    cert: Path
    key: Path

    @property
    def server_flags(self):
        return "--tls-cert", str(self.cert), "--tls-key", str(self.key)


class Authority:
    """Keeps its files in `directory`. `cert` is the path of its own certificate."""

    def __init__(self, directory, name="authority"):
        self._directory = Path(directory)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(name)
        self.cert = self._directory / f"{name}.pem"
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.cert.write_bytes(
            self._sign(self._name, self._key, 1, x509.BasicConstraints(True, None), usage)
        )

    def issue(self, name, hosts=_LOOPBACK, days=1, key=None):
        """For a server or a client. Files of the same name are overwritten; `days` may be < 0."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        identity = Identity(self._directory / f"{name}.pem", self._directory / f"{name}.key")
        names = x509.SubjectAlternativeName(map(_alternative_name, hosts))
        identity.cert.write_bytes(self._sign(_name(name), key, days, names))
        identity.key.write_bytes(
            key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return identity

    def _sign(self, subject, key, days, *extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=30),
            now + timedelta(days=days),
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(text):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host):
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
