"""`serve`, `migrate` and `doctor`: the only place where the client package imports the server."""

from lockyard_server.command import serve
from lockyard_server.doctor import doctor
from lockyard_server.migrate import migrate

__all__ = ["doctor", "migrate", "serve"]
