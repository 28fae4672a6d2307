"""Fitting and predicting in one process."""

from functools import partial

import numpy as np
import skfuzzy
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.datasets import load
from benchmarks.harness import duration, show, table, timed
from fedxai_core import TSKRegressor


def run(quick: bool = False) -> str:
    _, rows = load("california")
    both = np.c_[rows.x, rows.y]
    scaled = ((both - both.min(axis=0)) / np.ptp(both, axis=0)).T
    cmeans = timed(lambda: skfuzzy.cmeans(scaled, 30, 2, 0.005, 1000, seed=0), 1 if quick else 3)
    boosting = HistGradientBoostingRegressor().fit(rows.x, rows.y)
    many = rows.x[np.random.default_rng(0).integers(len(rows), size=1_000_000)]
    trees = timed(partial(boosting.predict, many), 3)
    lines = []
    for antecedents in ("auto", "clustered"):
        regressor = TSKRegressor(antecedents=antecedents)
        fit = timed(partial(regressor.fit, rows.x, rows.y), 3)
        predict = timed(partial(regressor.predict, many), 3)
        lines.append((f"`fit`, {antecedents}", "`cmeans`", cmeans, fit))
        lines.append((f"`predict`, {antecedents}", "gradient boosting", trees, predict))
    shown = [
        (work, peer, duration(theirs), duration(ours), f"{theirs / ours:.1f}x")
        for work, peer, theirs, ours in lines
    ]
    return f"""## Fitting and predicting

`TSKRegressor.fit` on California, whole, beside scikit-fuzzy's `cmeans` alone (30 centres, m = 2,
stopping at 0.005). `predict` on 1,000,000 rows drawn from it, beside
`HistGradientBoostingRegressor.predict`. Median wall time, with every core available to both.

{table(("Work", "Peer", "Peer's time", "fedxai", "Faster by"), shown)}
"""


if __name__ == "__main__":
    show(run)
