"""/metrics, /healthz and /readyz, served by threads that no round can block."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from fedxai_core.errors import FedxaiError


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Probes would drown the log."""


def listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host.strip("[]"), int(port)), family=family, dualstack_ipv6=host == "[::]"
        )
    except (OSError, OverflowError, ValueError) as error:
        raise FedxaiError(f"cannot listen on {address} (`monitor`): {error}") from None


@contextmanager
def monitoring(
    address: str | None, registry: CollectorRegistry, ready: Callable[[], bool]
) -> Iterator[None]:
    if address is None:
        yield
        return
    metrics = make_wsgi_app(registry)

    def app(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            page: Iterable[bytes] = metrics(environ, start)
            return page
        status = "404 Not Found"
        if path in ("/healthz", "/readyz"):
            status = "200 OK" if path == "/healthz" or ready() else "503 Service Unavailable"
        start(status, [("Content-Type", "text/plain")])
        return [status.encode() + b"\n"]

    server = ThreadingWSGIServer(("", 0), _Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listen(address)
    server.server_name, server.server_port = server.socket.getsockname()[:2]
    server.setup_environ()
    server.set_app(app)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
