"""Who may reach the server: its certificates, its API keys, and when it may do without them."""

from functools import partial
from pathlib import Path
from typing import Any, cast

import grpc

from lockyard._security import is_loopback, read_authorities, read_identity

from ..addresses import TcpAddress, UnixAddress
from .reloading import Reloading
from .rights import Rights


class Access:
    def __init__(
        self,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
        tls_client_ca: Path | None = None,
        api_keys_file: Path | None = None,
    ) -> None:
        """Raises ValueError."""
        self.certificates: Reloading[grpc.ServerCertificateConfiguration] | None = None
        self.keys: Reloading[dict[bytes, Rights]] | None = None
        self._is_mutual = tls_client_ca is not None
        if tls_cert and tls_key:
            paths = [tls_cert, tls_key, *filter(None, [tls_client_ca])]
            load = partial(_read_certificates, tls_cert, tls_key, tls_client_ca)
            self.certificates = Reloading("the certificates", paths, load)
        elif tls_cert or tls_key or tls_client_ca:
            raise ValueError("TLS needs both --tls-cert and --tls-key")
        if api_keys_file:
            # A server without keys does not pay for loading the YAML parser.
            from .keys_file import read_keys

            load_keys = partial(read_keys, api_keys_file)
            self.keys = Reloading("the API keys", [api_keys_file], load_keys)

    def exposure(self, listen: TcpAddress | UnixAddress) -> str | None:
        """Why it is not safe to serve there, if it is not."""
        if isinstance(listen, UnixAddress) or is_loopback(listen.host):
            return None
        if self._is_mutual or (self.keys and self.certificates):
            return None
        if self.keys:
            return f"API keys would travel to {listen} in clear text: add --tls-cert and --tls-key"
        return (
            f"anybody who can reach {listen} could take and revoke any lock: add --tls-cert and "
            "--tls-key, with --api-keys-file or --tls-client-ca"
        )

    def credentials(self) -> grpc.ServerCredentials | None:
        if (certificates := self.certificates) is None:
            return None
        in_use = certificates.value

        def fetch() -> grpc.ServerCertificateConfiguration | None:
            """On a thread of gRPC's, before each handshake. None means no change."""
            nonlocal in_use
            previous, in_use = in_use, certificates.value
            return None if in_use is previous else in_use

        # The stubs leave out that it may return None.
        return grpc.dynamic_ssl_server_credentials(in_use, cast(Any, fetch), self._is_mutual)


def _read_certificates(
    certificate: Path, key: Path, client_ca: Path | None
) -> grpc.ServerCertificateConfiguration:
    authorities = read_authorities(client_ca) if client_ca else None
    identity = read_identity(certificate, key, unexpired=True)
    return grpc.ssl_server_certificate_configuration([identity], authorities)
