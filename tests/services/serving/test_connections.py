import socket
from contextlib import ExitStack, suppress

import httpx
import pytest

from fedxai_services.serving import app, connections
from tests.handmade import ward_model
from tests.services.federations import eventually
from tests.services.serving.servers import listening, saved

ROWS = {"rows": [{"age": 30, "ward": "east"}]}
HEAD = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n"


@pytest.fixture
def port(tmp_path):
    with listening(saved(tmp_path, ward_model())) as port:
        yield port


@pytest.fixture
def connect(port):
    with ExitStack() as opened:
        yield lambda: opened.enter_context(socket.create_connection(("127.0.0.1", port), 30))


def status(port, path, **body):
    url = f"http://127.0.0.1:{port}{path}"
    return httpx.request(
        "POST" if body else "GET", url, **body, trust_env=False, timeout=30
    ).status_code


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_silent_connections_make_room_for_probes_and_predictions(port, connect, monkeypatch):
    monkeypatch.setattr(connections, "CONNECTIONS", 260)
    monkeypatch.setattr(connections, "SILENT_SECONDS", 600)
    silent = [connect() for _ in range(300)]
    assert [status(port, path) for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert status(port, "/predict", json=ROWS) == 200 and is_closed(silent[0])


@pytest.mark.parametrize("sent", [b"", HEAD[:30]])
def test_a_connection_that_never_finishes_its_head_is_closed(connect, monkeypatch, sent):
    monkeypatch.setattr(connections, "SILENT_SECONDS", 0.05)
    (connection := connect()).sendall(sent)
    assert is_closed(connection)


def test_probes_stay_up_while_every_place_waits_for_a_body(port, connect, monkeypatch):
    monkeypatch.setattr(app, "REQUESTS", 4)
    stalled = [connect() for _ in range(4)]
    for connection in stalled:
        connection.sendall(HEAD)
    eventually(lambda: status(port, "/predict", json=ROWS) == 503)
    assert [status(port, path) for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    stalled[0].close()
    eventually(lambda: status(port, "/predict", json=ROWS) == 200)
