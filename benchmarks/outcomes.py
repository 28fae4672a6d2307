"""How long each outcome takes to learn, with each of the two rule learners."""

from functools import partial

import numpy as np

from benchmarks.datasets import load, trained
from benchmarks.harness import duration, show, table, timed
from fedxai_core.schema import Column, Rows, Schema

TARGETS = {
    "number": Column("y"),
    "binary": Column("y", ("no", "yes")),
    "classes": Column("y", ("a", "b", "c", "d")),
    "amount": Column("y"),
}


def _california(outcome: str, count: int | None) -> tuple[Schema, Rows]:
    """The price itself, its half or quarter by rank, or a count in proportion to it."""
    schema, rows = load("california")
    levels = len(TARGETS[outcome].levels)
    y = np.random.default_rng(0).poisson(rows.y / 1e5) if outcome == "amount" else rows.y
    if levels:
        y = rows.y.argsort().argsort() * levels // len(rows)
    return Schema(TARGETS[outcome], schema.inputs, outcome), Rows(rows.x, 1.0 * y)[:count]


def run(quick: bool = False) -> str:
    lines = []
    for outcome in TARGETS:
        fit = partial(trained, *_california(outcome, 3000 if quick else None), holdout=0.1)
        works = [
            partial(fit, method=m, exact=e) for m in ("tsk", "additive") for e in (True, False)
        ]
        if not lines:
            works[2]()  # imports
        lines.append([outcome, *(duration(timed(w, 1)) for w in works)])
    header = (
        "Outcome",
        "`tsk`, exact",
        "`tsk`, private",
        "`additive`, exact",
        "`additive`, private",
    )
    return f"""## Time by outcome

One job on California's 20,640 rows and 8 inputs in one process, evaluation included. The target is
the price, its half or quarter by rank, or a count in proportion to it. A private job has the gate's
clipping, but neither the exact sampler nor the network.

{table(header, lines)}
"""


if __name__ == "__main__":
    show(run)
