"""Private `tsk`: error against epsilon beside DP-EBM, heavy tails, and the kinds of antecedent."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

from benchmarks.datasets import PAPER, folds, load, trained
from benchmarks.harness import HERE, peer_python, show, table
from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import RuleOptions

EPSILONS = (0.3, 1, 3, 10)
FIGURE = HERE.parent / "docs/images/epsilon.png"


def _errors(schema: Schema, rows: Rows, runs: int, epsilon: float = 3, kind="auto") -> list[float]:
    """The test MSE of each run that was not refused for want of rows."""
    errors = []
    for train, test in islice(cycle(folds(rows)), runs):
        with suppress(FedxaiError):
            predictor = trained(schema, train, epsilon=epsilon, rules=RuleOptions(kind)).predictor
            errors.append(np.mean((predictor.predict(test.x) - test.y) ** 2))
    return errors


def dp_ebm(rows: Rows, runs: int, *epsilons: float) -> list[list[float]]:
    """Per epsilon, the mean test MSE and the mean seconds to fit."""
    splits = islice(KFold(5, shuffle=True, random_state=0).split(rows.y), runs)
    tests = [np.isin(np.arange(len(rows)), test) for _, test in splits]
    python = peer_python("dp-ebm", "interpret-core==0.7.8")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "folds.npz"), x=rows.x, y=rows.y, tests=tests)
        command = [python, HERE / "dp_ebm_peer.py", path, *map(str, epsilons)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _linear(rows: Rows) -> float:
    fits = ((LinearRegression().fit(train.x, train.y), test) for train, test in folds(rows))
    return np.mean([np.mean((fit.predict(test.x) - test.y) ** 2) for fit, test in fits])


def _against_epsilon(runs: int, draw: bool) -> str:
    figure, panels = plt.subplots(1, len(PAPER), figsize=(12, 3.2), layout="constrained")
    lines = []
    for name, panel in zip(PAPER, panels, strict=True):
        schema, rows = load(name)
        results = [_errors(schema, rows, runs, epsilon) for epsilon in EPSILONS]
        ours = [np.mean(errors) if errors else np.nan for errors in results]
        theirs = [error for error, _ in dp_ebm(rows, runs, *EPSILONS)]
        for epsilon, errors, mean, peer in zip(EPSILONS, results, ours, theirs, strict=True):
            shown = f"{mean:.3g}" if errors else ""
            lines.append((name, epsilon, shown, f"{peer:.3g}", runs - len(errors)))
        panel.loglog(EPSILONS, ours, "o-", label="fedxai, five clients")
        panel.loglog(EPSILONS, theirs, "s-", label="DP-EBM, pooled")
        panel.axhline(_linear(rows), color="grey", linestyle="--", label="linear, no privacy")
        panel.axhline(rows.y.var(), color="grey", linestyle=":", label="the mean")
        panel.set(title=f"{name}, {len(rows):,} rows", xlabel="epsilon")
        panel.set_xticks(EPSILONS, map(str, EPSILONS))
        panel.set_xticks([], minor=True)
    panels[0].set_ylabel("test MSE")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    if draw:
        figure.savefig(FIGURE, dpi=110)
    return table(("Data", "Epsilon", "`tsk`", "DP-EBM", "Runs refused"), lines)


def _large_tables() -> Iterator[tuple[str, Schema, Rows]]:
    for name in ("california", "ccpp", "bike_hour"):
        yield name, *load(name)
    rng, count = np.random.default_rng(0), 10_000
    x, slopes, noise = rng.normal(size=(count, 8)), rng.normal(size=8), rng.normal(size=count)
    line, rare = x @ slopes + noise, rng.random(count) < 0.03
    schema = Schema(Column("y"), tuple(Column(f"x{index}") for index in range(8)))
    generated = {
        "log-normal inputs": (np.exp(1.5 * x), np.exp(1.5 * x) @ slopes + noise),
        "log-normal target": (x, np.exp(0.4 * line)),
        "Student noise": (x, x @ slopes + 2 * rng.standard_t(2.5, count)),
        "3% of targets far, at random": (x, line + 200 * rare),
        "3% of targets far, by an input": (x, line + 200 * (x[:, 0] > 1.9)),
        "3% of rows at -200": (np.where(rare[:, None], -200, x), np.where(rare, -200, line)),
    }
    for name, columns in generated.items():
        yield name, schema, Rows(*columns)


def _heavy_tails(runs: int) -> str:
    lines = []
    for name, schema, rows in _large_tables():
        errors = [np.mean(_errors(schema, rows, runs, kind=k)) for k in ("grown", "clustered")]
        lines.append((name, *(f"{value:.3g}" for value in (*errors, _linear(rows)))))
    return table(("Data", "`grown` (the default)", "`clustered`", "Linear, no privacy"), lines)


def run(quick: bool = False) -> str:
    runs = 1 if quick else 30
    return f"""## Accuracy with noise

Mean test MSE over {runs} runs on the folds above: five clients, one colluder, delta 1e-6, no
holdout and no declared bounds, with the gate's clipping and Gaussian noise of its deviation. A run
is refused when the rows are too few for its epsilon. DP-EBM
(interpret-core) has the pooled rows and the true bounds, and one run on each of five folds.

{_against_epsilon(runs, draw=not quick)}

![Test error against epsilon](images/epsilon.png)

At epsilon 3, on the larger tables and on generated ones of 10,000 rows with heavy tails. A model
clips each input to its range, so the few rows beyond it, which `predict` names, decide the MSE
where the target is linear in log-normal inputs.

{_heavy_tails(min(runs, 5))}
"""


if __name__ == "__main__":
    show(run)
