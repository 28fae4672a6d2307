"""Serves a client's /healthz, /readyz and /metrics from a process of its own.

Threads of the client would answer more slowly while it computes, and so show that a computation
has ended before its release time. This process asks the client for its state, which the client
gives only between computations, and serves the last one if that takes too long.

It runs as a script on the standard library alone, and ends when its standard input does.
"""

import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_PATIENCE_SECONDS = 0.5


class _Relay(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket = listener
        self._state: dict[str, Any] = json.loads(sys.stdin.readline())
        self._asked = False
        self._arrived = threading.Condition()

    def state(self) -> dict[str, Any]:
        with self._arrived:
            if not self._asked:
                self._asked = True
                print(flush=True)
            self._arrived.wait(_PATIENCE_SECONDS)
            return self._state

    def listen_to_client(self) -> None:
        for line in sys.stdin:
            with self._arrived:
                self._state, self._asked = json.loads(line), False
                self._arrived.notify_all()


class _Handler(BaseHTTPRequestHandler):
    server: _Relay
    timeout = 10

    def do_GET(self) -> None:
        status, text = 404, ""
        match self.path.partition("?")[0]:
            case "/healthz":
                status = 200
            case "/readyz":
                status = 200 if self.server.state()["ready"] else 503
            case "/metrics":
                status, text = 200, self.server.state()["metrics"]
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.end_headers()
        self.wfile.write((text or f"{status} {self.responses[status][0]}\n").encode())

    def log_message(self, format: str, *args: object) -> None:
        """Probes would drown the log."""


if __name__ == "__main__":
    relay = _Relay(socket.socket(fileno=int(sys.argv[1])))
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    relay.listen_to_client()
