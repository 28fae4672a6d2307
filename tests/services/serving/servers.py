"""The app as a caller meets it: in this process, or on a socket of its own."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import httpx

from fedxai_core.model.file import encode_model
from fedxai_services.serving import app


def saved(folder, model):
    (folder / "model.json").write_bytes(encode_model(model))
    return folder / "model.json"


def caller(path):
    transport = httpx.ASGITransport(app.create_app(path))

    def call(where="/predict", **body):
        client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
        return asyncio.run(client.request("POST" if body else "GET", where, **body))

    return call


@contextmanager
def listening(path):
    """Gives the port."""
    server = app.server_for(app.create_app(path))
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()
