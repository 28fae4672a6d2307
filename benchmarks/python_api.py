"""What `import fedxai` costs, and the same calls through Python, the command line and gRPC."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fedxai
from benchmarks.harness import duration, show, table, timed
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.simulation.sites import sample_data

FEDXAI = sys.executable, "-m", "fedxai_services"


def _process(*command: object, folder: Path | None = None) -> None:
    subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, check=True)


def _imports(repeats: int) -> Iterator[tuple[str, str]]:
    names = "load_model", "Federation", "TSKRegressor"
    for code in ("pass", "import fedxai", *(f"from fedxai import {name}" for name in names)):
        yield f"`{code}`", duration(timed(partial(_process, sys.executable, "-c", code), repeats))


def _calls(folder: Path, repeats: int) -> Iterator[tuple[str, ...]]:
    sites = {name: {"data": data} for name, data in sample_data(5).items()}
    with LocalFederation(folder, sites) as local, local.remote() as remote:
        local.start_all(os.cpu_count() or 1)
        config = local.config("operator")
        federation = fedxai.Federation(config, progress=False)
        federation.train("job", target="stay (days)")
        for words, in_python, in_grpc in (
            ("status job", partial(federation.job, "job"), partial(remote.get, "job")),
            ("columns", federation.columns, remote.describe),
            ("model job", partial(federation.model, "job"), partial(remote.model, "job")),
        ):
            command = partial(_process, *FEDXAI, "job", *words.split(), "--config", config)
            times = timed(in_grpc, 10 * repeats), timed(in_python, 10 * repeats)
            yield f"`job {words.split()[0]}`", *map(duration, (*times, timed(command, repeats)))


def _simulations(folder: Path, sizes: tuple[int, ...]) -> Iterator[tuple[str, ...]]:
    for rows in sizes:
        x = np.random.default_rng(0).normal(size=(rows, 11)).round(3)
        x[:, -1] += (np.abs(x[:, 0]) * x[:, 1] + x[:, 2]).round(3)
        frame = pd.DataFrame(x).add_prefix("x")
        frame.to_parquet(folder / "rows.parquet")
        in_python = partial(fedxai.simulate, frame, target="x10", progress=False)
        command = partial(_process, *FEDXAI, "simulate", "rows.parquet", folder=folder)
        yield (
            f"`simulate`, {rows:,} x 10",
            "",
            *(duration(timed(w, 1)) for w in (in_python, command)),
        )


def run(quick: bool = False) -> str:
    repeats, sizes = (1, (10_000,)) if quick else (5, (10_000, 1_000_000))
    with tempfile.TemporaryDirectory() as scratch:
        calls = [*_calls(Path(scratch), repeats), *_simulations(Path(scratch), sizes)]
    return f"""## The Python API

Median wall time of a whole Python process that runs one statement.

{table(("Statement", "Time"), _imports(repeats))}

The same work through each interface, with five clients on loopback. The gRPC calls share a
connection, each Python call makes its own, and a command includes its start-up. `simulate` is one
private run, from a data frame in Python, and from a Parquet file on the command line, which also
writes the report.

{table(("Work", "gRPC", "Python", "Command line"), calls)}
"""


if __name__ == "__main__":
    show(run)
