"""Wall time of the commands that people wait for, and of requests to the server."""

import http.client
import json
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import joblib
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.harness import duration, show, table, timed
from fedxai_core.explain.sql import export_sql
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import encode_model, load_model
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_csv, sample_schema, sample_table

FEDXAI = [sys.executable, "-m", "fedxai_services"]
SMALL, REQUEST = 100, 10_000
PEER = "pandas and scikit-learn's boosting"
_PEER_SCRIPT = """
import sys, joblib, pandas as pd
model, rows = joblib.load("peer"), pd.read_csv(sys.argv[1], dtype={"admission": "category"})
pd.Series(model.predict(rows[model.feature_names_in_])).to_csv(sys.stdout, index=False)
"""

Line = tuple[str, str, str]


def _prepare(folder: Path, large: int) -> None:
    schema = sample_schema()
    parts = [sample_table(site).rows(schema)[0] for site in range(5)]
    for method in ("tsk", "additive"):
        model = run_local(learn(JobSpec(schema, method, exact=True, holdout=0), Context()), parts)
        (folder / method).write_bytes(encode_model(model))
    header, *lines = sample_csv(2).splitlines(keepends=True)
    for name, rows in (("small", SMALL), ("large", large)):
        (folder / name).write_text(header + "".join((lines * (rows // len(lines) + 1))[:rows]))
    frame = pd.read_csv(folder / "large", nrows=REQUEST, dtype={"admission": "category"})
    x, y = frame[[column.name for column in schema.inputs]], frame[schema.target.name]
    joblib.dump(HistGradientBoostingRegressor().fit(x, y), folder / "peer")


def _commands(folder: Path, large: int, repeats: int) -> Iterator[Line]:
    def seconds(command: list[str]) -> str:
        once = partial(subprocess.run, command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        return duration(timed(once, repeats))

    sizes = {"small": f"{SMALL}", "large": f"{large:,}"}
    for line in (
        "--help",
        "predict tsk small",
        "predict tsk large",
        "predict additive large",
        "explain tsk",
        "explain additive --plot curves.png",
        "explain tsk small --row 1",
        "explain tsk small --row 1 --shap",
        "export tsk --sql sqlite",
        "data check small",
        "data check large",
    ):
        words = line.split()
        shown = " ".join(word for word in words if word not in sizes)
        rows = "".join(sizes.get(word, "") for word in words)
        yield f"`fedxai {shown}`", rows, seconds([*FEDXAI, *words])
    for name, rows in sizes.items():
        yield f"predicting with {PEER}", rows, seconds([sys.executable, "-c", _PEER_SCRIPT, name])


def _in_process(folder: Path, frame: pd.DataFrame, repeats: int) -> Iterator[Line]:
    peer, model = joblib.load(folder / "peer"), load_model(folder / "tsk")
    inputs = frame[peer.feature_names_in_].astype({"admission": "category"})
    for name, predict in (("`Model.predict`", model.predict), (PEER, peer.predict)):
        for rows in (inputs[:1], inputs):
            yield f"{name}, on a frame", f"{len(rows):,}", duration(timed(partial(predict, rows)))
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("rows", database)
        query = export_sql(model, "sqlite")
        seconds = timed(lambda: database.execute(query).fetchall(), repeats)
    yield "the exported query, in SQLite", f"{len(frame):,}", duration(seconds)


def _requests(folder: Path, frame: pd.DataFrame, repeats: int) -> Iterator[Line]:
    records = json.loads(frame[[c.name for c in sample_schema().inputs]].to_json(orient="records"))
    command = [*FEDXAI, "serve", str(folder / "tsk"), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            url = next(log["page"] for log in map(json.loads, server.stderr or ()) if "page" in log)
            connection = http.client.HTTPConnection(urlsplit(url).netloc)

            def ask(path: str, body: str | None) -> None:
                connection.request("POST" if body else "GET", path, body)
                response = connection.getresponse()
                answer = response.read()
                assert response.status == 200, answer

            for path, count, explain in (
                ("/healthz", 0, False),
                ("/", 0, False),
                ("/predict", 1, False),
                ("/predict", 1, True),
                ("/predict", REQUEST, False),
            ):
                body = json.dumps({"rows": records[:count], "explain": explain}) if count else None
                seconds = timed(partial(ask, path, body), repeats * (3 if count > 1 else 30))
                what = f"`{path}`{' with `explain`' * explain} of `fedxai serve`"
                yield what, f"{count:,}" * bool(count), duration(seconds)
        finally:
            server.terminate()


def run(quick: bool = False) -> str:
    large, repeats = (100_000, 1) if quick else (1_000_000, 3)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _prepare(folder, large)
        rules = len(load_model(folder / "tsk").predictor.rules)
        frame = pd.read_csv(folder / "large", nrows=REQUEST)
        rows = [
            *_commands(folder, large, repeats),
            *_in_process(folder, frame, repeats),
            *_requests(folder, frame, repeats),
        ]
    return f"""## Commands and requests

Median wall time, with exact models of the generated sample (`tsk` has {rules} rules) and CSV files
of its rows. A command is a whole process, start-up included. The peer is a script that reads the
file, predicts with a default `HistGradientBoostingRegressor` and writes CSV. Requests go over one
open HTTP connection on loopback, and `/healthz` shows what HTTP alone costs.

{table(("What", "Rows", "Time"), rows)}
"""


if __name__ == "__main__":
    show(run)
