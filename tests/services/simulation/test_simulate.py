"""`fedxai simulate`, run as people run it."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

from fedxai_core import TSKRegressor, load_model
from fedxai_services.simulation.local import free_address
from tests.services.federations import eventually

FEDXAI = [sys.executable, "-P", "-m", "fedxai_services"]


def fedxai(*arguments, cwd):
    return subprocess.run([*FEDXAI, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 3)) * [1, 1e3, 1e-3], columns=["a", "b", "c"])
    frame["ward"] = rng.choice(["east", "north", "west"], len(frame))
    slope = frame["ward"].map({"east": 1, "north": -2, "west": 0})
    frame["y"] = 3 * frame["a"].abs() + slope * frame["b"] / 1e3 + rng.normal(0, 0.3, len(frame))
    frame.loc[rng.random(len(frame)) < 0.05, "b"] = np.nan
    return frame


@pytest.mark.parametrize("split", ["dealt", "by sorted target"])
def test_federated_equals_centralised(tmp_path, frame, split):
    parts = [frame]
    if split != "dealt":
        ordered = frame.sort_values("y")
        parts = [ordered[:30], ordered[30:3030], ordered[3030:]]
    for number, part in enumerate(parts):
        part.to_csv(tmp_path / f"part{number}.csv", index=False)
    files = [f"part{number}.csv" for number in range(len(parts))]
    run = fedxai("simulate", *files, "--target", "y", "--exact", "--holdout", "0", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert "Rule 1" in run.stdout and "no formal guarantee" in run.stdout

    inputs = frame.drop(columns="y")
    pooled = TSKRegressor().fit(inputs, frame["y"])
    federated = load_model(tmp_path / "out/model.json").predict(inputs)
    assert pooled.n_rules_ > 1
    assert np.abs(federated - pooled.predict(inputs)).max() < 1e-4 * frame["y"].std()


def test_the_sample_is_private_by_default(tmp_path):
    run = fedxai("simulate", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert "generated sample" in run.stderr and "epsilon 3" in run.stdout
    model = json.loads((tmp_path / "out/model.json").read_text())
    stated = {"epsilon": 3, "delta": 1e-6, "unit": "row", "colluders": 1, "smallestCohort": 5}
    assert model["privacy"] == stated
    assert len(model["predictor"]["rules"]) > 1
    rmse = model["quality"]["measures"][0]
    assert rmse["value"] < rmse["baseline"] / 2
    assert "fedxai_rounds_total" in (tmp_path / "out/metrics.prom").read_text()
    assert (tmp_path / "out/report.html").stat().st_size


def test_persons_as_the_unit(tmp_path, frame):
    frame.assign(patient=np.arange(len(frame)) // 2).to_csv(tmp_path / "all.csv", index=False)
    person = "--person-column", "patient"
    run = fedxai("simulate", "all.csv", "--target", "y", "--clients", "3", *person, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    model = load_model(tmp_path / "out/model.json")
    assert model.privacy.unit == "person"
    assert "patient" not in [column.name for column in model.schema.inputs]


def test_no_port_is_handed_out_twice():
    assert len({free_address() for _ in range(400)}) == 400


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_behind(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # A background shell ignores SIGINT. `preexec_fn` would fork, which gRPC may not survive.
    run = subprocess.Popen(
        ["env", "--default-signal=INT", *FEDXAI, "simulate", "--clients", "3"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    )
    parent = psutil.Process(run.pid)
    eventually(lambda: len(parent.children()) == 1 + min(3, os.cpu_count()))
    children = parent.children()
    run.send_signal(ending)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode != 0

    def alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    eventually(lambda: not any(map(alive, children)))
    if ending != signal.SIGKILL:
        assert not list(tmp_path.glob("fedxai-*")), "a copy of the rows was left behind"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--exact", "--epsilon", "1"], "not both"),
        (["--epsilon", "0"], "epsilon must be"),
        (["--method", "merge"], "only as an exact job"),
        (["--set", "rules.maxRule=3"], "unknown field `maxRule`"),
        (["--clients", "257"], "over the limit of 256"),
        (["absent.csv"], "absent.csv"),
    ],
)
def test_bad_options_are_named(tmp_path, arguments, message):
    run = fedxai("simulate", *arguments, cwd=tmp_path)
    assert run.returncode == 1 and message in run.stderr and "Traceback" not in run.stderr
