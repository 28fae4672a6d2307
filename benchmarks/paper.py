"""The published method's experiment, run again beside `tsk`. `make paper` writes docs/paper.md."""

import argparse
import platform
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace
from scipy.stats import wilcoxon
from sklearn.model_selection import KFold

from benchmarks.datasets import PAPER, load
from benchmarks.harness import HERE, peer_python, table
from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.schema import Rows, Schema
from fedxai_core.spec import JobSpec, RuleOptions

Setting = Literal["local", "federated", "centralised", "default", "tsk"]
Line = list[str]
SETTINGS: tuple[Setting, ...] = ("local", "federated", "centralised")
CLIENTS = FOLDS = 5

PAGE = HERE.parent / "docs/paper.md"
HEADING = "## Results"

TITLES = ("Weather Izmir", "Treasury, x1e-3", "Mortgage, x1e-3", "California, x1e9")
UNITS = dict(zip(PAPER, (1, 1e-3, 1e-3, 1e9), strict=True))
PUBLISHED_MSE = {
    "local": (2.76, 230.33, 45.71, 4.88),
    "federated": (1.42, 157.15, 14.77, 4.83),
    "centralised": (1.38, 40.30, 6.36, 4.81),
}
PUBLISHED_RULES = {
    "local": (14.0, 21.4, 21.6, 8.8),
    "federated": (27.8, 42.4, 46.0, 10.2),
    "centralised": (13.4, 21.2, 21.0, 8.6),
}


@dataclass(frozen=True)
class Trial:
    """One cross-validation. The errors are each row's squared error when it was a test row."""

    strongest: Floats
    average: Floats
    rules: float
    seconds: float


def with_true_ranges(schema: Schema, rows: Rows) -> Schema:
    columns = zip((*schema.inputs, schema.target), (*rows.x.T, rows.y), strict=True)
    *inputs, target = (replace(c, bounds=(float(v.min()), float(v.max()))) for c, v in columns)
    return Schema(target, tuple(inputs))


def fold_of(rows: Rows, seed: int) -> Ints:
    fold = np.empty(len(rows), np.int64)
    for number, (_, test) in enumerate(KFold(FOLDS, shuffle=True, random_state=seed).split(rows.y)):
        fold[test] = number
    return fold


def owner_of(rows: Rows, seed: int, unlike: bool) -> Ints:
    """Each client gets a fifth of the rows: at random, or a band of the most telling input."""
    if unlike:
        telling = np.abs(np.corrcoef(rows.x.T, rows.y)[-1, :-1]).argmax()
        rank = rows.x[:, telling].argsort(kind="stable").argsort()
    else:
        rank = np.random.default_rng(seed).permutation(len(rows))
    return rank * CLIENTS // len(rows)


@cache
def trial(name: str, setting: Setting, seed: int, unlike: bool) -> Trial:
    """`seed` shuffles the folds, deals the rows and starts the clustering."""
    schema, rows = load(name)
    spec = JobSpec(schema, exact=True, holdout=0)
    if setting == "default":
        spec = replace(spec, method="merge")
    elif setting != "tsk":
        schema, options = with_true_ranges(schema, rows), RuleOptions(seed=seed)
        spec = replace(spec, schema=schema, method="merge", row_floor=0, rules=options)
    fold, owner = fold_of(rows, seed), owner_of(rows, seed, unlike)
    members = [owner == client for client in range(CLIENTS)]
    federations = {
        "local": [[member] for member in members],
        "centralised": [[owner >= 0]],
    }.get(setting, [members])
    errors, sizes, seconds = np.empty((2, len(rows))), [], []
    for tested in range(FOLDS):
        for federation in federations:
            parts = [rows[member & (fold != tested)] for member in federation]
            start = time.process_time()
            rules = run_local(learn(spec, Context(clients=len(parts))), parts).predictor
            seconds.append(time.process_time() - start)
            sizes.append(len(rules.rules))
            test = np.any(federation, axis=0) & (fold == tested)
            for line, model in zip(
                errors, (rules, replace(rules, inference="average")), strict=True
            ):
                line[test] = (model.predict(rows.x[test]) - rows.y[test]) ** 2
    return Trial(*errors / UNITS[name], float(np.mean(sizes)), float(np.mean(seconds)))


@cache
def pyfume_trial(name: str) -> tuple[float, float]:
    """Its test MSE, and the seconds for one model."""
    _, rows = load(name)
    scaled = np.c_[rows.x, rows.y]
    scaled = (scaled - scaled.min(axis=0)) / np.ptp(scaled, axis=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "folds.npz")
        np.savez(path, table=scaled, fold=fold_of(rows, 0), clusters=RuleOptions().max_rules)
        command = [peer_python("pyfume", "pyfume==0.3.4"), HERE / "pyfume_peer.py", path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder)  # it litters
        with np.load(path) as result:
            errors = (result["predictions"] - scaled[:, -1]) * np.ptp(rows.y)
            return float(np.mean(errors**2)) / UNITS[name], float(result["seconds"])


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def significance(name: str, setting: Setting, other: Setting, unlike: bool) -> str:
    """Wilcoxon's signed-rank test on the MSE of each client in each fold."""
    _, rows = load(name)
    pair = fold_of(rows, 0) * CLIENTS + owner_of(rows, 0, unlike)
    gain = trial(name, other, 0, unlike).strongest - trial(name, setting, 0, unlike).strongest
    gains = np.bincount(pair, gain) / np.bincount(pair)
    return f"{(gains > 0).sum()} of {len(gains)}, p = {wilcoxon(gains).pvalue:.2g}"


class Report:
    def __init__(self, quick: bool, pyfume: Sequence[str]) -> None:
        self.names, self.pyfume = PAPER[:2] if quick else PAPER, pyfume
        self.seeds = range(1 if quick else 10)

    def row(self, label: str, cell: Callable[[str], str]) -> Line:
        return [label, *map(cell, self.names)]

    def table(self, title: str, method: str, lines: list[Line]) -> str:
        header = ["", *TITLES[: len(self.names)]]
        return f"### {title}\n\n{method}\n\n{table(header, lines)}"

    def mean(self, name: str, setting: Setting, field: str, unlike: bool = False) -> float:
        seeds = self.seeds[: 1 if len(load(name)[1]) > 5000 else 3]
        return float(np.mean([getattr(trial(name, setting, s, unlike), field) for s in seeds]))

    def means(self, label: str, setting: Setting, field: str, unlike: bool = False) -> Line:
        return self.row(label, lambda name: number(self.mean(name, setting, field, unlike)))

    def compared(self, setting: Setting, field: str, figures: tuple[float, ...]) -> Line:
        def cell(name: str) -> str:
            ours, theirs = self.mean(name, setting, field), figures[PAPER.index(name)]
            return f"{number(ours)} ({theirs:g}; {ours / theirs - 1:+z.0%})"

        return self.row(f"`merge`, {setting}", cell)

    def over_seeds(self, label: str, field: str, summary: Callable[[list[float]], float]) -> Line:
        def cell(name: str) -> str:
            trials = [trial(name, "federated", seed, False) for seed in self.seeds]
            return number(summary([getattr(t, field).mean() for t in trials]))

        return self.row(label, cell)

    def peer(self, which: int) -> list[Line]:
        def cell(name: str) -> str:
            return number(pyfume_trial(name)[which]) if name in self.pyfume else "not run"

        return (
            [self.row("pyFUME 0.3.4, centralised, 30 rules, seed 0", cell)] if self.pyfume else []
        )

    def sections(self) -> Iterable[str]:
        yield self.table(
            "Test MSE, strongest rule",
            "In brackets: the published figure, and ours against it.",
            [
                self.means("`merge`, federated, with its defaults", "default", "strongest"),
                *(self.compared(s, "strongest", PUBLISHED_MSE[s]) for s in SETTINGS),
                self.means("`tsk`, federated", "tsk", "strongest"),
            ],
        )
        yield self.table(
            "Rules",
            "In brackets as above.",
            [
                *(self.compared(s, "rules", PUBLISHED_RULES[s]) for s in SETTINGS),
                self.means("`tsk`, federated", "tsk", "rules"),
            ],
        )
        yield self.table(
            "Test MSE, weighted average of all rules",
            "The same rule bases under the paper's other inference mode, which is also pyFUME's.",
            [*(self.means(f"`merge`, {s}", s, "average") for s in SETTINGS), *self.peer(0)],
        )
        summaries = {"median": np.median, "least": min, "most": max}
        yield self.table(
            f"Federated `merge` over {len(self.seeds)} seeds",
            "Test MSE. Each seed shuffles the folds, deals the rows and starts the clustering.",
            [
                self.over_seeds(f"{mode}, {label}", mode, summary)
                for mode in ("strongest", "average")
                for label, summary in summaries.items()
            ],
        )
        yield self.table(
            "Unlike clients",
            "Test MSE, strongest rule. Each client holds one band of the input that correlates "
            "most with the target. The centralised figures are as above.",
            [
                self.means("`merge`, local", "local", "strongest", unlike=True),
                self.means("`merge`, federated", "federated", "strongest", unlike=True),
                self.means("`tsk`, federated", "tsk", "strongest", unlike=True),
            ],
        )
        tests = {
            "federated `merge` against local": ("federated", "local", False),
            "centralised `merge` against federated": ("centralised", "federated", False),
            "`tsk` against federated `merge`": ("tsk", "federated", False),
            "`tsk` against centralised `merge`": ("tsk", "centralised", False),
            "unlike clients: federated `merge` against local": ("federated", "local", True),
            "unlike clients: `tsk` against local `merge`": ("tsk", "local", True),
        }
        yield self.table(
            "Wilcoxon signed-rank tests",
            "On the MSE of each client in each fold of seed 0, strongest rule: "
            "how often the first is lower, and the two-sided p.",
            [
                self.row(label, lambda n, t=test: significance(n, *t))
                for label, test in tests.items()
            ],
        )
        yield self.table(
            "Time",
            "CPU seconds to learn one model, all clients together, with no network or masks. "
            f"Measured on {platform.machine()} with Python {platform.python_version()}.",
            [
                *(self.means(f"`merge`, {s}", s, "seconds") for s in SETTINGS),
                self.means("`tsk`, federated", "tsk", "seconds"),
                *self.peer(1),
            ],
        )


def run(quick: bool = False, pyfume: Sequence[str] = ()) -> str:
    return "\n\n".join([HEADING, *Report(quick, pyfume).sections()]) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two data sets, one seed; only prints")
    parser.add_argument(
        "--pyfume", nargs="*", choices=PAPER, default=[], help="run pyFUME on these"
    )
    arguments = parser.parse_args()
    results = run(arguments.quick, arguments.pyfume)
    print(results, end="")
    if not arguments.quick:
        PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + results)
