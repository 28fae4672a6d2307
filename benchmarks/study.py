"""Wall time of a study's steps, from Python and as commands, beside pandas on the pooled rows."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fedxai
from benchmarks.harness import duration, show, table, timed
from fedxai_core.model.file import encode_model
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.simulation.sites import write_site

SITES, STAY = 3, "stay (days)"


def _lines(folder: Path, rows: int, repeats: int) -> Iterator[tuple[str, str, str, str]]:
    clients, columns = {}, sample_schema().columns
    for site in range(SITES):
        own = sample_table(site, SITES)
        own = own.take(np.random.default_rng(site).integers(len(own), size=rows))
        data = write_site(folder, f"h{site}", own, columns)
        clients[f"h{site}"] = {"data": data, "policy": {"epsilon": 100}}
    file = folder / clients["h0"]["data"]["file"]
    frame = pd.read_csv(file)
    pooled, size = pd.concat([frame] * SITES), f"{SITES} x {rows:,}"

    def command(line: str) -> str:
        words = [sys.executable, "-m", "fedxai_services", *line.split()]
        once = partial(subprocess.run, words, cwd=folder, capture_output=True, check=True)
        return duration(timed(once, repeats))

    def call(work: Callable[[], object]) -> str:
        return duration(timed(work, repeats))

    with LocalFederation(folder, clients) as local:
        local.start_all()
        federation = fedxai.Federation(local.config("operator"), progress=False)
        federation.train("a", target=STAY)
        model = federation.train("b", target=STAY, method="additive")
        (folder / "model.json").write_bytes(encode_model(model))
        (summary := federation.describe()).save(folder / "table.json")
        for line, work in {
            "describe": federation.describe,
            "describe --by admission": partial(federation.describe, by="admission"),
            "evaluate a b": partial(federation.evaluate, "a", "b"),
        }.items():
            yield f"`job {line}`", size, call(work), command(f"job {line} --config operator.yaml")
    yield "pandas' `describe`, pooled", size, call(partial(pooled.describe, include="all")), ""
    for name, given, work in (
        ("compare", "table.json", partial(fedxai.compare, summary, frame)),
        ("score", "model.json", partial(fedxai.score, model, frame)),
    ):
        yield f"`data {name}`", f"{rows:,}", call(work), command(f"data {name} {given} {file}")


def run(quick: bool) -> str:
    lines = []
    for rows, repeats in ((5000, 1),) if quick else ((5000, 3), (200_000, 1)):
        with tempfile.TemporaryDirectory() as folder:
            lines += _lines(Path(folder), rows, repeats)
    return f"""## The steps of a study

Private jobs on the sample's six columns, with three clients in processes of their own, over mTLS.
`data compare` and `data score` are given a data frame in Python, and a file as commands.

{table(("Step", "Rows", "Python", "Command"), lines)}
"""


if __name__ == "__main__":
    show(run)
