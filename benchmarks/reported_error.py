"""The RMSE that a private job reports, beside its RMSE on fresh rows."""

from itertools import cycle, islice

import numpy as np

from benchmarks.datasets import folds, load, trained
from benchmarks.harness import show, table

RUNS = {"california": 40, "abalone": 40, "wages": 20}


def _line(name: str, runs: int) -> list[object]:
    (schema, rows), found = load(name), []
    for train, test in islice(cycle(folds(rows)), runs):
        model = trained(schema, train, holdout=0.1)
        fresh = np.sqrt(np.mean((model.predictor.predict(test.x) - test.y) ** 2))
        if measure := model.headline:
            found.append((measure.value / fresh - 1, measure.margin / fresh))
    off, margins = np.array(found).T
    within = (int((np.abs(off) <= most).sum()) for most in (0.06, margins))
    return [name, runs, len(off), f"{np.median(off):+.1%}", f"{np.median(margins):.1%}", *within]


def run(quick: bool = False) -> str:
    lines = [_line(*each) for each in ({"abalone": 2} if quick else RUNS).items()]
    header = (
        "Data",
        "Runs",
        "Measured",
        "Median error",
        "Median margin",
        "Within 6%",
        "Within the margin",
    )
    return f"""## The reported error

The RMSE that a default private job with five clients reports, against its RMSE on the test fold,
which has a sampling error of its own. A few rows make much of the error on `wages`, and a private
job cannot see them.

{table(header, lines)}
"""


if __name__ == "__main__":
    show(run)
