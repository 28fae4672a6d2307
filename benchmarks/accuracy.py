"""Exact `tsk` beside gradient boosting."""

from itertools import islice
from statistics import geometric_mean

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.datasets import MORE, PAPER, folds, load
from benchmarks.harness import show, table
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.methods import tsk
from fedxai_core.spec import JobSpec, RuleOptions

REQUIRED = {
    "wizmir": 1.38,
    "treasury": 0.038,
    "mortgage": 0.0053,
    "california": 3.3e9,
    "concrete": 38,
    "friedman": 2.2,
}


def _measure(name: str, quick: bool) -> np.ndarray:
    """The errors of the defaults, of `clustered` and of boosting; and the defaults' rules."""
    schema, rows = load(name)
    specs = [JobSpec(schema, exact=True, rules=RuleOptions(kind)) for kind in ("auto", "clustered")]
    results = []
    for train, test in islice(folds(rows), 1 if quick else None):
        models = [run_local(tsk.learn(spec, Context()), [train]).predictor for spec in specs]
        models.append(HistGradientBoostingRegressor(random_state=0).fit(train.x, train.y))
        errors = [np.mean((model.predict(test.x) - test.y) ** 2) for model in models]
        results.append([*errors, len(models[0].rules)])
    return np.mean(results, axis=0)


def run(quick: bool = False) -> str:
    lines, ratios = [], []
    for name in PAPER + MORE:
        error, clustered, boosting, rules = _measure(name, quick)
        ratios.append(error / boosting)
        required = f"{REQUIRED[name]:.3g}" if name in REQUIRED else ""
        errors = (f"{value:.4g}" for value in (error, clustered, boosting))
        lines.append((name, required, *errors, f"{ratios[-1]:.2f}", f"{rules:.0f}"))
    header = ("Data", "Required", "`tsk`", "`clustered` only", "Boosting", "Ratio", "Rules")
    return f"""## Accuracy without noise

Mean test MSE in the data's own units over five shuffled folds and three seeds (one seed above
5,000 rows). `tsk` has its defaults and at most 30 rules. Boosting is
`HistGradientBoostingRegressor` with its defaults, and the ratio is `tsk`'s error over its error.

{table(header, lines)}

The geometric mean of the ratios is {geometric_mean(ratios):.2f}.
"""


if __name__ == "__main__":
    show(run)
