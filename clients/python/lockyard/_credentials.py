"""How a client proves who it is and checks the server: options, or else LOCKYARD_* variables."""

import os
import ssl
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypedDict

from lockyard import _checks, _security
from lockyard._errors import InvalidArgument

_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True)
_SWITCH |= dict.fromkeys(("0", "false", "no", "off"), False)

_File = str | os.PathLike[str] | None


class AccessOptions(TypedDict, total=False):
    api_key: str | None
    api_key_file: _File
    tls: bool | None
    server_ca: _File
    client_cert: _File
    client_key: _File
    allow_plaintext_key: bool | None


class Tls(NamedTuple):
    """PEM, in the order that gRPC takes it."""

    authorities: bytes | None
    private_key: bytes | None = None
    chain: bytes | None = None


class Credentials:
    def __init__(self, addresses: Sequence[str], options: AccessOptions) -> None:
        if unknown := options.keys() - AccessOptions.__annotations__.keys():
            raise TypeError(f"Client() got an unexpected keyword argument {min(unknown)!r}")
        given = {name: value for name, value in options.items() if value is not None}
        settings: dict[str, object] = {
            name: value
            for name in AccessOptions.__annotations__
            if (value := os.environ.get(f"LOCKYARD_{name.upper()}", "").strip())
            and not _is_overridden(name, given)
        }
        for name in settings.keys() & {"tls", "allow_plaintext_key"}:
            word = str(settings[name]).lower()
            if word not in _SWITCH:
                raise InvalidArgument(f"LOCKYARD_{name.upper()} must be 1 or 0")
            settings[name] = _SWITCH[word]
        self._adopt(settings | given)
        try:
            self._latest = self._read()
        except ValueError as error:
            raise InvalidArgument(str(error)) from None
        if self._latest[0] and not (self._uses_tls or self._allows_plaintext):
            for address in filter(_is_remote, addresses):
                raise InvalidArgument(
                    f"the API key would travel to {address} in clear text: set LOCKYARD_SERVER_CA "
                    "or LOCKYARD_TLS=1, or else LOCKYARD_ALLOW_PLAINTEXT_KEY=1"
                )

    def _adopt(self, settings: dict[str, object]) -> None:
        self._key = settings.get("api_key")
        self._key_file = _path(settings, "api_key_file")
        self._server_ca = _path(settings, "server_ca")
        self._cert, self._cert_key = _path(settings, "client_cert"), _path(settings, "client_key")
        needs_tls = bool(self._server_ca or self._cert)
        self._uses_tls = _checks.flag(settings.get("tls", needs_tls), "tls")
        self._allows_plaintext = _checks.flag(
            settings.get("allow_plaintext_key", False), "allow_plaintext_key"
        )
        self._system_roots: bytes | None = None
        if self._key is not None and self._key_file:
            raise InvalidArgument("give an API key or a file that holds one, not both")
        if bool(self._cert) != bool(self._cert_key):
            raise InvalidArgument("a client certificate and its private key must be given together")
        if needs_tls and not self._uses_tls:
            raise InvalidArgument("TLS is turned off, but certificates are given")

    def current(self) -> tuple[str | None, Tls | None]:
        """The API key and the TLS files, for a new connection."""
        # A file that is being replaced must not keep a holder from reconnecting.
        with suppress(ValueError):
            self._latest = self._read()
        return self._latest

    def _read(self) -> tuple[str | None, Tls | None]:
        key = None
        if self._key_file:
            text = _security.read_file(self._key_file, "the API key file").decode("latin-1")
            key = _security.check_api_key(text.strip(), f"the API key in {self._key_file}")
        elif self._key is not None:
            text = _checks.instance(self._key, "api_key", str)
            key = _security.check_api_key(text.strip(), "the API key")
        if not self._uses_tls:
            return key, None
        if self._cert and self._cert_key:
            return key, Tls(self._roots(), *_security.read_identity(self._cert, self._cert_key))
        return key, Tls(self._roots())

    def _roots(self) -> bytes | None:
        if self._server_ca:
            return _security.read_authorities(self._server_ca)
        if self._system_roots is None:
            # gRPC would use a bundle of its own, which lacks an organisation's authorities.
            roots = ssl.create_default_context().get_ca_certs(binary_form=True)
            self._system_roots = "".join(map(ssl.DER_cert_to_PEM_cert, roots)).encode()
        return self._system_roots or None


def _is_overridden(name: str, given: dict[str, object]) -> bool:
    """Whether an option in code makes this variable beside the point."""
    if name in ("api_key", "api_key_file"):
        return "api_key" in given or "api_key_file" in given
    is_tls_file = name in ("server_ca", "client_cert", "client_key")
    return name in given or (is_tls_file and given.get("tls") is False)


def _path(settings: dict[str, object], name: str) -> Path | None:
    if (value := settings.get(name)) is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise InvalidArgument(f"{name} must be the path of a file, not {type(value).__name__}")
    # It is read again later, perhaps from another working directory.
    return Path(value).absolute()


def _is_remote(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    return not (address.startswith("unix:") or _security.is_loopback(host))
