"""The addresses that a server listens on."""

import errno
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit


class TcpAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def check_free(self) -> None:
        """Raises OSError. gRPC would not say why it cannot listen, or would use only some."""
        for family, _, _, _, address in socket.getaddrinfo(*self, type=socket.SOCK_STREAM):
            socket.create_server(address, family=family).close()


class UnixAddress(NamedTuple):
    path: Path

    def __str__(self) -> str:
        return f"unix:{self.path}"

    def check_free(self) -> None:
        """Raises OSError. gRPC would take the path over from a live server."""
        with suppress(FileNotFoundError):
            if not stat.S_ISSOCK(self.path.stat().st_mode):
                raise OSError(errno.EEXIST, "It is a file, not a socket")
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(1)
                if probe.connect_ex(str(self.path)) != errno.ECONNREFUSED:
                    raise OSError(errno.EADDRINUSE, "Address already in use")
            self.path.unlink()
        with socket.socket(socket.AF_UNIX) as probe:
            probe.bind(str(self.path))
        self.path.unlink()


def parse_tcp(text: str) -> TcpAddress:
    """Raises ValueError."""
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port is not None and parts.netloc == text and "@" not in text:
            parts.hostname.encode("idna")
            return TcpAddress(parts.hostname, parts.port)
    raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:7420 or [::1]:7420")


def parse_listen(text: str) -> TcpAddress | UnixAddress:
    if text.startswith("unix:"):
        if not text.isprintable():
            raise ValueError(f"{text!r} has a control character, or is not UTF-8")
        return UnixAddress(Path(text.removeprefix("unix:").removeprefix("//")).absolute())
    return parse_tcp(text)
