import asyncio
import json
import subprocess
import sys

import httpx
import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import encode_model
from fedxai_services.serving import app
from tests.handmade import ward_model

ROW = {"age": 30, "ward": "east"}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.json").write_bytes(encode_model(ward_model()))
    return tmp_path / "model.json"


def caller(path):
    transport = httpx.ASGITransport(app.create_app(path))

    def call(where="/predict", **body):
        client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
        return asyncio.run(client.request("POST" if body else "GET", where, **body))

    return call


@pytest.mark.parametrize("copies", [1, 1000])
def test_an_answer_carries_prediction_and_rule(path, copies):
    rows = [ROW, {"Ward": "north", "age": 70.0, "id": "x"}, {"age": None, "ward": "WEST"}]
    answer = caller(path)(json={"rows": rows * copies}).json()
    expected = [{"prediction": p, "rule": r} for p, r in [(6, 1), (45, 2), (5, 1)]]
    assert answer["predictions"] == expected * copies
    assert answer["rules"]["2"].startswith("IF age is High") and "'north'" in answer["notes"][0]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"json": {"rows": [ROW, {"agee": 1, "ward": "east"}]}}, 422, "row 2 lacks 'age'"),
        ({"json": {"rows": [ROW, ROW, ROW | {"age": "old"}]}}, 422, "'old' (row 3)"),
        ({"json": {"rows": [ROW | {"age": [1]}]}}, 422, "$.rows[0]"),
        ({"json": {"rows": []}}, 422, "length >= 1"),
        ({"content": b"{" * 5000}, 422, "not valid"),
        ({"json": {"rows": [ROW] * 10_001}}, 413, "10,001 rows"),
        ({"content": b" " * (app.BODY_BYTES + 1)}, 413, "bytes"),
    ],
)
def test_bad_requests_are_named_and_counted(path, body, status, message):
    call = caller(path)
    response = call(**body)
    assert response.status_code == status and message in response.json()["detail"]
    assert f'fedxai_serve_requests_total{{code="{status}"}} 1.0' in call("/metrics").text


def test_a_body_without_an_end_is_cut_off(path, monkeypatch):
    async def long():
        for _ in range(10):
            yield b" " * 2**20

    async def stalled():
        yield b"{"
        await asyncio.sleep(30)

    call = caller(path)
    assert call(content=long()).status_code == 413
    monkeypatch.setattr(app, "BODY_SECONDS", 0.01)
    assert call(content=stalled()).status_code == 408


def test_it_waits_for_the_file_follows_it_and_outlasts_a_bad_one(tmp_path):
    path = tmp_path / "model.json"
    call = caller(path)

    def replace(content):
        (tmp_path / "next").write_bytes(content)
        (tmp_path / "next").replace(path)
        return call(json={"rows": [ROW]}).json()["predictions"][0]["prediction"]

    assert [call(where).status_code for where in ("/healthz", "/readyz")] == [200, 503]
    assert call(json={"rows": [ROW]}).status_code == 503
    assert replace(encode_model(ward_model())) == 6
    assert replace(encode_model(ward_model(levels=("west", "east")))) == 4
    assert replace(b"{") == 4 and call("/readyz").status_code == 200
    assert "fedxai_serve_model_load_failures_total 1.0" in call("/metrics").text
    with pytest.raises(FedxaiError, match="not valid"):
        app.create_app(path)


def test_it_describes_itself(path):
    call = caller(path)
    api = call("/openapi.json").json()
    body = api["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    assert "rows" in api["components"]["schemas"][body["schema"]["$ref"].split("/")[-1]]["required"]
    assert call("/model").json()["schema"]["inputs"][1]["levels"] == ["east", "west"]


def test_the_command_listens_on_loopback(path):
    command = [sys.executable, "-m", "fedxai_services", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            url = next(
                log["predict"] for log in map(json.loads, process.stderr) if "predict" in log
            )
            assert url.startswith("http://127.0.0.1:")
            answer = httpx.post(url, json={"rows": [ROW]}, timeout=60, trust_env=False).json()
        finally:
            process.terminate()
    assert answer["predictions"] == [{"prediction": 6, "rule": 1}]
