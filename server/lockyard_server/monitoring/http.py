"""/metrics, /healthz and /readyz, on threads of their own."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

import structlog
from prometheus_client import CollectorRegistry, MetricsHandler

log = structlog.get_logger()

_MAX_CONNECTIONS = 64


class HttpServer(ThreadingHTTPServer):
    """Listens from the moment it is made, and answers from `start` on."""

    request_queue_size = _MAX_CONNECTIONS

    def __init__(self, host: str, port: int) -> None:
        self.registry = CollectorRegistry()
        self.probes: dict[str, Callable[[], bool]] = {}
        self._room = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer's own would look up the host's name, which can hang.
        TCPServer.server_bind(self)

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(None,), name="http", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("an HTTP request failed", exc_info=True)


class _Handler(MetricsHandler):
    server: HttpServer
    timeout = 5

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self.registry = self.server.registry
            super().do_GET()
            return
        status = HTTPStatus.NOT_FOUND
        if probe := self.server.probes.get(path):
            status = HTTPStatus.OK if probe() else HTTPStatus.SERVICE_UNAVAILABLE
        body = f"{status.phrase}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
