"""`additive` on the regression and yes/no suites, exact and private, beside gradient boosting."""

from itertools import islice
from statistics import geometric_mean

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks.datasets import REGRESSION, YES_NO, errors, folds, load, scores
from benchmarks.harness import show, table

# A private job has the default holdout, and so pays for its evaluation and trains on fewer rows.
MODES = ({"exact": True}, {"holdout": 0.1})


def _boosting(name: str, runs: int | None) -> np.ndarray:
    (schema, rows), found = load(name), []
    for train, test in islice(folds(rows), runs):
        if schema.target.levels:
            model = HistGradientBoostingClassifier(random_state=0).fit(train.x, train.y)
            predicted = model.predict_proba(test.x)[:, 1]
        else:
            model = HistGradientBoostingRegressor(random_state=0).fit(train.x, train.y)
            predicted = model.predict(test.x)
        found.append(errors(schema, predicted, test.y))
    return np.mean(found, axis=0)


def _suite(names: tuple[str, ...], runs: int | None) -> np.ndarray:
    """Per table: the errors of the exact model, of the private one and of boosting."""
    return np.array(
        [
            [
                *(scores(name, runs, method="additive", **mode) for mode in MODES),
                _boosting(name, runs),
            ]
            for name in names
        ]
    )


def run(quick: bool = False) -> str:
    runs, count = (1, 1) if quick else (None, None)
    numbers, levels = _suite(REGRESSION[:count], runs)[..., 0], _suite(YES_NO[:count], runs)
    lines = [[n, *(f"{e:.4g}" for e in line)] for n, line in zip(REGRESSION, numbers, strict=False)]
    ratios = (numbers / numbers[:, 2:]).T
    lines.append(["Geometric mean over boosting's", *(f"{geometric_mean(r):.2f}" for r in ratios)])
    named = [*zip(YES_NO, levels, strict=False), ("Mean", levels.mean(axis=0))]
    risks = [[name, *(f"{loss:.4f}, {auc:.4f}" for loss, auc in line)] for name, line in named]
    header = ("Data", "Exact", "Epsilon 3", "Boosting, no privacy")
    return f"""## Rules that add up

`additive` with its defaults, over five shuffled folds and three seeds (one seed above 5,000 rows).
A private job has five clients, and holds out a tenth of its training rows. Boosting is
scikit-learn's `HistGradientBoosting` with its defaults. The first table has the mean test MSE in
the data's own units, and the second the log loss and the AUC.

{table(header, lines)}

{table(header, risks)}
"""


if __name__ == "__main__":
    show(run)
