import asyncio
import json
import subprocess
import sys

import httpx
import numpy as np
import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import encode_model
from fedxai_services.serving import app
from tests.core.explain.models import METHODS, OUTCOMES, cells_of, derived_model, made_up
from tests.handmade import ward_model
from tests.services.serving.servers import caller, saved

ROW = {"age": 30, "ward": "east"}


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, ward_model())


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
        *(
            ({"json": {"rows": [ROW | {"age": word}]}}, 422, f"not a number, such as {word!r}")
            for word in ("NA", "?", "inf", "1e999")
        ),
        ({"json": {"rows": [ROW], "interval": True}}, 422, "interval"),
        ({"json": {"rows": [ROW], "explian": True}}, 422, "unknown field"),
        ({"json": {"rows": [ROW] * 1001, "explain": True}}, 413, "with explanations"),
        ({"json": {"rows": [ROW] * 11, "shap": True}}, 413, "with SHAP"),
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


def records(model, x):
    cells = cells_of(model, x)
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("method", METHODS[:3])
def test_every_outcome_is_predicted_and_explained(tmp_path, method, outcome):
    model, x = made_up(method, outcome, hostile=True)
    rows = [row | {"years": 2} for row in records(model, x[:30])]
    question = {"rows": rows, "explain": True, "interval": outcome == "number"}
    found = caller(saved(tmp_path, model))(json=question).json()["predictions"]
    assert [one["prediction"] for one in found] == pytest.approx(model.predict(rows).tolist())
    for one in found:
        why = one["explanation"]
        assert why["prediction"] == pytest.approx(one["prediction"])
        assert why["shares"]["base"] + sum(why["shares"]["parts"].values()) == pytest.approx(
            why["score"]
        )
        if outcome == "number":
            assert [one["low"], one["high"]] == why["interval"]
        elif outcome == "amount":
            assert one["expected"] == 2 * one["prediction"]
        elif outcome == "classes":
            assert max(one["probabilities"], key=one["probabilities"].get) == one["prediction"]


def test_notes_name_every_row_and_no_rule_is_offered_that_does_not_hold(tmp_path):
    model = made_up("merge")[0]
    row = {"age": 80, "CRP": 20, "dose": 0, "ward": "east", "seen": "2024-01-01"}
    rows = [row, *[row | {"age": 130}] * 40, row | {"age": 30, "CRP": 1}, row | {"age": 101}]
    answer = caller(saved(tmp_path, model))(json={"rows": rows, "explain": True}).json()
    assert answer["notes"] == [
        "age is outside the model's range of 18 to 100, and counts as the nearer end "
        "(rows 2-41, 43)",
        "no rule holds, so the formula of the nearest rule is used (row 42)",
    ]
    uncovered = answer["predictions"][41]
    assert uncovered["rule"] is uncovered["explanation"]["rule"] is None
    assert list(answer["rules"]) == ["4"]


def test_a_listed_marker_or_an_empty_cell_is_missing(path):
    rows = [ROW | {"age": age} for age in (None, "", "-200", -200)]
    answer = caller(path)(json={"rows": rows}).json()
    assert answer["predictions"] == [{"prediction": 7, "rule": 1}] * 4


def test_a_model_with_derived_columns_takes_raw_rows(tmp_path):
    call = caller(saved(tmp_path, derived_model()))
    shape = call("/openapi.json").json()["components"]["schemas"]["Question"]
    row = shape["properties"]["rows"]["items"]
    assert row["required"] == ["a", "b", "came", "left", "ward"]
    rows = [row["examples"][0], {"a": 4, "b": 2, "came": "2024-01-02", "left": None, "ward": "w"}]
    answer = call(json={"rows": rows}).json()
    assert np.allclose(
        [p["prediction"] for p in answer["predictions"]], derived_model().predict(rows)
    )
    assert "such as 'w'" in answer["notes"][0] and "d0 = log(a / b)" in call("/").text
    assert "came is not a date" in call(json={"rows": [rows[1] | {"came": "soon"}]}).text


def test_it_serves_without_shap_and_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    model, x = made_up("fedavg")
    call, rows = caller(saved(tmp_path, model)), records(model, x[:1])
    assert call(json={"rows": rows, "explain": True}).status_code == 200
    assert "need the shap package" in call(json={"rows": rows, "shap": True}).json()["detail"]
    form = {"0": "50", "model": call("/model").json()["model"]}
    assert "Predicted stay" in call("/", data=form).text


def test_a_form_of_the_model_before_is_not_answered_by_the_next(path):
    call = caller(path)
    form = {"0": "30", "1": "east", "model": call("/model").json()["model"]}
    assert call("/", data=form).status_code == 200
    saved(path.parent, ward_model(age="weight"))
    response = call("/", data=form)
    assert response.status_code == 422 and "another model is served now" in response.text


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


def test_a_withdrawn_model_predicts_nothing(path):
    call = caller(path)
    path.unlink()
    assert [call(where).status_code for where in ("/healthz", "/readyz", "/")] == [200, 503, 503]
    assert call(json={"rows": [ROW]}).status_code == 503
    assert "fedxai_serve_model_loaded_timestamp_seconds 0.0" in call("/metrics").text


def test_it_describes_itself(path):
    call = caller(path)
    api = call("/openapi.json").json()
    body = api["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    assert "rows" in api["components"]["schemas"][body["schema"]["$ref"].split("/")[-1]]["required"]
    row = api["components"]["schemas"]["Question"]["properties"]["rows"]["items"]
    assert row["required"] == ["age", "ward"] and call(json={"rows": row["examples"]}).is_success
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
