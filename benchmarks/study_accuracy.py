"""How often the intervals of `describe`, `evaluate` and `predict` hold the truth, and what
`data compare` flags. `python -m benchmarks.study_accuracy [PART...]` prints docs/study.md's tables.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from msgspec import structs

from benchmarks.datasets import REGRESSION, _add_noise, folds, load, path_of, trained
from benchmarks.harness import table
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import Estimate, Model, Privacy
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, RuleOptions
from fedxai_core.studies import DESCRIBE_EPSILON, NO_TARGET, Study
from fedxai_core.study.compare import compare_rows
from fedxai_core.study.describe import describe
from fedxai_core.study.evaluate import evaluate
from fedxai_core.study.summary import Summary
from fedxai_core.tables import Table
from fedxai_core.tables.memory import table_of
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.rehearsal import rehearse

RUNS = 30 if "--quick" in sys.argv else 200
DESCRIBED = {"sample": "admission", "california": "", "diamonds": "cut", "wages": "ethnicity"}
DESCRIBED |= {"ccpp": "", "abalone": "", "crashes": "sex", "med_exp": ""}
EVALUATED = [("california", True)]
EVALUATED += [(name, False) for name in ("california", "diamonds", "ccpp", "bike_hour", "crashes")]
CUT = {"california": "Latitude", "wages": "region", "ccpp": "AT", "diamonds": "cut"}
FACTORS = 2.2, 0.1, 10, 88.4


def judged(found: list[Estimate | None], truth: float) -> tuple[float, float]:
    """The share of intervals that hold `truth`, and their median width over the width that 95% of
    the errors need."""
    value, low, high = np.array([(e.value, e.low, e.high) for e in found if e]).T
    slack = 1e-9 * abs(truth)
    needed = 2 * np.quantile(np.abs(value - truth), 0.95)
    covered = np.mean((low - slack <= truth) & (truth <= high + slack))
    return float(covered), float(np.median(high - low) / needed) if needed else np.nan


def whole_table(name: str) -> tuple[Schema, Rows]:
    """With the target as one more input."""
    if name == "sample":
        schema = Schema(NO_TARGET, sample_schema().columns)
        x = np.concatenate([sample_table(site).inputs(schema) for site in range(5)])
        return schema, Rows(x, np.zeros(len(x)))
    schema, rows = load(name)
    x = np.column_stack([rows.x, rows.y])
    return Schema(NO_TARGET, (*schema.inputs, schema.target)), Rows(x, np.zeros(len(x)))


def true_figures(schema: Schema, x: np.ndarray) -> Iterator[float]:
    """In the order of a group's records."""
    yield len(x)
    for column, values in zip(schema.inputs, x.T, strict=True):
        known = values[~np.isnan(values)]
        if column.levels:
            yield from (np.mean(known == level) for level in range(len(column.levels) + 1))
        else:
            yield from (known.mean(), known.std())
            yield from np.quantile(known, [0.25, 0.5, 0.75], method="inverted_cdf")
        yield 1 - len(known) / len(values)


def described(schema: Schema, rows: Rows, by: str = "") -> Summary:
    spec = JobSpec(schema, epsilon=DESCRIBE_EPSILON, holdout=0, study=Study(by=by))
    return rehearse(spec, rows, add_noise=_add_noise, learner=describe)


def describing() -> str:
    lines = []
    for name, by in DESCRIBED.items():
        schema, rows = whole_table(name)
        summaries = [described(schema, rows, by) for _ in range(RUNS)]
        runs = [summary.records() for summary in summaries]
        parts, kinds = [rows.x], defaultdict(list)
        if (place := Study(by=by).place(schema)) is not None:
            levels = range(len(schema.inputs[place].levels))
            parts += [rows.x[rows.x[:, place] == level] for level in levels]
        truths = [truth for part in parts for truth in true_figures(schema, part)]
        for truth, *records in zip(truths, *runs, strict=False):
            found = [
                Estimate(r["value"], r["low"], r["high"]) for r in records if r["low"] is not None
            ]
            kind = records[0]["statistic"].split()[-1].replace("median", "quartile")
            if len(found) > RUNS / 2:
                kinds[kind].append(judged(found, truth))
        every = np.concatenate(list(kinds.values()))
        cells = [
            f"{np.mean(kinds[kind], axis=0)[0]:.0%}, {np.nanmedian(kinds[kind], axis=0)[1]:.1f}"
            for kind in ("mean", "deviation", "quartile", "share")
            if kinds[kind]
        ]
        label = f"{name}, {len(rows):,} rows" + f", by {by}" * bool(by)
        worst = f"{np.sum(every[:, 0] >= 0.9)} of {len(every)}, {every[:, 0].min():.0%}"
        clipped = f"{min(clipped_coverage(summaries, parts)):.0%}"
        lines.append([label, *cells, *"-" * (4 - len(cells)), worst, clipped])
    header = "Table", "Means", "Deviations", "Quartiles", "Shares", "Figures at 90% or more, worst"
    return table((*header, "Worst as clipped"), lines)


def clipped_coverage(summaries: list[Summary], parts: list[np.ndarray]) -> Iterator[float]:
    """For each mean and deviation, the share of intervals that hold the value of each group's
    rows in `parts`, clipped to the range that the same run states."""
    held = defaultdict(list)
    for summary, (group, x) in product(summaries, enumerate(parts)):
        for place, figures in enumerate(summary.groups[group].columns):
            if figures.mean and figures.deviation:
                values = x[:, place].clip(*summary.clips[place])
                for found, of in ((figures.mean, np.nanmean), (figures.deviation, np.nanstd)):
                    held[group, place, of].append(found.low <= of(values) <= found.high)
    return (float(np.mean(each)) for each in held.values() if len(each) > RUNS / 2)


def pair(name: str, exact: bool) -> tuple[Schema, Rows, list[Model], list[float]]:
    """Two models whose losses on one holdout are as near to 10% apart as any, with those losses.
    They differ in their epsilon or, if `exact`, in their number of rules."""
    schema, rows = load(name)
    rows = replace(rows, holdout=np.random.default_rng(0).random(len(rows)) < 0.1)
    held, found = rows[rows.holdout], []
    for size in (2, 4, 6, 9, 14, 20, 30) if exact else (10, 5, 3, 2, 1.5, 1, 0.7):
        if exact:
            spec = JobSpec(schema, exact=True, rules=RuleOptions(max_rules=size))
            model = run_local(learn(spec, Context()), [rows])
        else:
            model = rehearse(JobSpec(schema, "additive", epsilon=size), rows, add_noise=_add_noise)
            model = structs.replace(model, privacy=Privacy(size, 1e-6, "row", 1, 5))
        loss = model.predictor.loss.values(model.predictor.scores(held.x), held).mean()
        found.append((loss / (2 if schema.target.levels else 1), model))
    pairs = [(worse, better) for worse in found for better in found if worse[0] > better[0]]
    worse, better = min(pairs, key=lambda two: abs(two[0][0] / two[1][0] - 1.1))
    return schema, rows, [worse[1], better[1]], [worse[0], better[0]]


def evaluating() -> str:
    lines = []
    for name, exact in EVALUATED:
        schema, rows, models, losses = pair(name, exact)
        spec = JobSpec(schema, epsilon=1, study=Study(("worse", "better")))
        learner = partial(evaluate, models=models)
        runs = [rehearse(spec, rows, 5, _add_noise, learner).groups[0] for _ in range(RUNS)]
        found = [[run.losses[0], run.losses[1], run.difference] for run in runs]
        cells = []
        for truth, each in zip(
            [*losses, losses[0] - losses[1]], zip(*found, strict=True), strict=True
        ):
            covered, width = judged([loss.holdout for loss in each], truth)
            margin = np.median([loss.holdout.high - loss.holdout.value for loss in each])
            cells.append(f"{covered:.0%}, {width:.1f}, ±{margin / losses[1]:.0%}")
        right = sum(run.difference.holdout.value > 0 for run in runs)
        label = f"{name}, {'exact' if exact else 'private'} models"
        lines.append([label, f"{losses[0] / losses[1] - 1:.1%}", *cells, f"{right} of {RUNS}"])
    header = "Table", "Gap", "Worse model", "Better model", "Difference", "Ranked rightly"
    return table(header, lines)


def predicting() -> str:
    jobs = [(method, exact) for method in ("tsk", "additive") for exact in (False, True)]
    lines = []
    for name in REGRESSION:
        schema, rows = load(name)
        if len(rows) <= 5000:
            continue
        cells = []
        for method, exact in jobs:
            shares = []
            for train, test in folds(rows):
                model = trained(schema, train, method=method, exact=exact, holdout=0.1)
                low, high = model.interval_around(model.predictor.predict(test.x)).T
                shares.append(np.mean((low <= test.y) & (test.y <= high)))
            cells.append(f"{np.mean(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})")
        lines.append([name, *cells])
    return table(["Table", *(f"{m}, {'exact' if e else 'epsilon 3'}" for m, e in jobs)], lines)


def unlike_sites() -> Iterator[tuple[str, Schema, list[np.ndarray]]]:
    """Honest sites that differ: the sample's hospitals, two kinds of wine, and public tables cut
    by a column that says where, when or what."""
    schema = Schema(NO_TARGET, sample_schema().columns)
    yield "sample, 3 hospitals", schema, [sample_table(site, 3).inputs(schema) for site in range(3)]
    wines = [pd.read_csv(path_of(f"winequality-{kind}"), sep=";") for kind in ("red", "white")]
    schema = Schema(NO_TARGET, tuple(map(Column, wines[0].columns)))
    yield (
        "red wine and two of white",
        schema,
        [wines[0].to_numpy(), *np.array_split(wines[1].to_numpy(), 2)],
    )
    for name, by in CUT.items():
        schema, rows = whole_table(name)
        place = [column.name for column in schema.inputs].index(by)
        x = rows.x[np.argsort(rows.x[:, place], kind="stable")]
        others = Schema(NO_TARGET, schema.inputs[:place] + schema.inputs[place + 1 :])
        yield f"{name} by {by}", others, np.array_split(np.delete(x, place, axis=1), 3)


def flagged(schema: Schema, sites: list[np.ndarray]) -> list[set[str]]:
    """Each site's flagged columns, against a default summary of them all."""
    x = np.concatenate(sites)
    summary = described(schema, Rows(x, np.zeros(len(x))))
    return [set(compare_rows(table_for(schema, site), summary).flags) for site in sites]


def table_for(schema: Schema, x: np.ndarray) -> Table:
    return table_of(
        {
            c.name: np.array([*c.levels, None])[np.nan_to_num(v, nan=-1).astype(int)]
            if c.levels
            else v
            for c, v in zip(schema.inputs, x.T, strict=True)
        }
    )


def comparing() -> str:
    lines = []
    for label, schema, sites in unlike_sites():
        honest = [len(flags) for _ in range(10) for flags in flagged(schema, sites)]
        numbers = [place for place, column in enumerate(schema.inputs) if not column.levels]
        cells, wrong = [], 0
        for factor in FACTORS:
            found = 0
            for turn, place in product(range(3), numbers):
                changed = [site.copy() for site in sites]
                changed[turn][:, place] *= factor
                flags = flagged(schema, changed)
                found += schema.inputs[place].name in flags.pop(turn)
                wrong += sum(map(bool, flags))
            cells.append(f"{found} of {3 * len(numbers)}")
        others = 6 * len(numbers) * len(FACTORS)
        clean = f"{sum(map(bool, honest))} of {len(honest)}"
        lines.append([label, clean, *cells, f"{wrong} of {others}"])
    header = "Sites", "No fault", *(f"x {factor:g}" for factor in FACTORS), "The other sites"
    return table(header, lines)


PARTS = {
    "describe": describing,
    "evaluate": evaluating,
    "predict": predicting,
    "compare": comparing,
}

if __name__ == "__main__":
    for part in [name for name in sys.argv[1:] if name in PARTS] or PARTS:
        print(PARTS[part](), end="\n\n", flush=True)
