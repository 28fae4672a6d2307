"""Wall time of the commands that people wait for."""

import http.client
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.harness import duration, show, table, timed
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import encode_model, load_model
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_csv, sample_schema, sample_table

FEDXAI = [sys.executable, "-m", "fedxai_services"]
SMALL = 100


def _prepare(folder: Path, large: int) -> None:
    schema = sample_schema()
    parts = [sample_table(site).rows(schema)[0] for site in range(5)]
    model = run_local(learn(JobSpec(schema, exact=True, holdout=0), Context()), parts)
    (folder / "model.json").write_bytes(encode_model(model))
    header, *lines = sample_csv(2).splitlines(keepends=True)
    for name, rows in (("small", SMALL), ("large", large)):
        (folder / name).write_text(header + "".join((lines * (rows // len(lines) + 1))[:rows]))


def _commands(folder: Path, large: int, repeats: int) -> Iterator[tuple[str, ...]]:
    for line, required in (
        ("--help", "0.3 s"),
        ("predict model.json small", "1 s"),
        ("predict model.json large", ""),
        ("explain model.json", ""),
        ("explain model.json small --row 1", ""),
        ("explain model.json large --row 1", ""),
        ("explain model.json small --row 1 --shap", ""),
        ("data check small", ""),
        ("data check large", ""),
    ):
        words = line.split()

        def run_once(words: list[str] = words) -> None:
            subprocess.run([*FEDXAI, *words], cwd=folder, stdout=subprocess.DEVNULL, check=True)

        rows = f"{large:,}" if "large" in words else f"{SMALL}" if "small" in words else ""
        shown = " ".join(w for w in words if w not in ("model.json", "small", "large"))
        yield f"`fedxai {shown}`", rows, required, duration(timed(run_once, repeats))


def _requests(folder: Path, repeats: int) -> Iterator[tuple[str, ...]]:
    sample = sample_table(2)
    columns = {name: sample[name] for name in sample.columns}
    command = [*FEDXAI, "serve", str(folder / "model.json"), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            logs = map(json.loads, server.stderr or ())
            url = next(log["predict"] for log in logs if "predict" in log)
            connection = http.client.HTTPConnection(urlsplit(url).netloc)
            for count, times in ((1, 40 * repeats), (10_000, 2 * repeats)):
                rows = [
                    {
                        name: cells.text(at) if cells.codes[at] else cells.numbers[at].item()
                        for name, cells in columns.items()
                    }
                    for at in (n % len(sample) for n in range(count))
                ]
                body = json.dumps({"rows": rows}).replace("NaN", "null").encode()

                def ask(body: bytes = body) -> None:
                    connection.request("POST", "/predict", body)
                    response = connection.getresponse()
                    answer = response.read()
                    assert response.status == 200, answer

                ask()
                yield "a request to `fedxai serve`", f"{count:,}", "", duration(timed(ask, times))
        finally:
            server.terminate()


def run(quick: bool = False) -> str:
    large, repeats = (100_000, 1) if quick else (1_000_000, 5)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _prepare(folder, large)
        rules = len(load_model(folder / "model.json").predictor.rules)
        rows = [*_commands(folder, large, repeats), *_requests(folder, repeats)]
    return f"""## Commands

Median wall time of a whole process, start-up included, with a model of {rules} rules and CSV files
of the generated sample. Requests go over one open HTTP connection on loopback.

{table(("Command", "Rows", "Required", "Measured"), rows)}
"""


if __name__ == "__main__":
    show(run)
