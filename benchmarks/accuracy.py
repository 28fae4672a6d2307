"""`tsk` on the regression and yes/no suites beside gradient boosting, and on awkward tables."""

from itertools import islice
from statistics import geometric_mean

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks import awkward
from benchmarks.datasets import REGRESSION, YES_NO, errors, folds, load, scores, trained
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


def suites(method: str, quick: bool) -> str:
    """How `method` is measured, and its errors on both suites."""
    runs, count = (1, 1) if quick else (None, None)

    def measured(name: str) -> list[np.ndarray]:
        ours = [scores(name, runs, method=method, **mode) for mode in MODES]
        return [*ours, _boosting(name, runs)]

    numbers = np.array([measured(name) for name in REGRESSION[:count]])[..., 0]
    levels = np.array([measured(name) for name in YES_NO[:count]])
    lines = [[n, *(f"{e:.4g}" for e in line)] for n, line in zip(REGRESSION, numbers, strict=False)]
    ratios = (numbers / numbers[:, 2:]).T
    lines.append(["Geometric mean over boosting's", *(f"{geometric_mean(r):.2f}" for r in ratios)])
    named = [*zip(YES_NO, levels, strict=False), ("Mean", levels.mean(axis=0))]
    risks = [[name, *(f"{loss:.4f}, {auc:.4f}" for loss, auc in line)] for name, line in named]
    header = ("Data", "Exact", "Epsilon 3", "Boosting, no privacy")
    return f"""\
`{method}` with its defaults, over five shuffled folds and three seeds (one seed above 5,000 rows).
A private job has five clients, and holds out a tenth of its training rows. Boosting is
scikit-learn's `HistGradientBoosting` with its defaults. The first table has the mean test MSE in
the data's own units, and the second the log loss and the AUC.

{table(header, lines)}

{table(header, risks)}"""


def _awkward(label: str, kinds: list[str], target: str, copies: int, runs: int) -> list[str]:
    fresh, found = awkward.table(kinds, target, 20_000, 999)[1], []
    for seed, mode in enumerate([MODES[0], *[MODES[1]] * runs]):
        schema, rows = awkward.table(kinds, target, 10_000, seed, copies)
        predicted = trained(schema, rows, **mode).predictor.predict(fresh.x)
        found.append(np.sqrt(np.mean((predicted - fresh.y) ** 2)) / fresh.y.std())
    return [label, *(f"{e:.2f}" for e in (found[0], np.median(found[1:]), max(found[1:])))]


def run(quick: bool = False) -> str:
    runs = 1 if quick else 10
    cases = [
        *((f"An input: {kind}", [kind], "plain", 1) for kind in awkward.INPUTS),
        *((f"The target: {target}", [], target, 1) for target in awkward.TARGETS),
        ("All those inputs together", list(awkward.INPUTS), "plain", 1),
        ("The same, each row twenty times", list(awkward.INPUTS), "plain", 20),
    ]
    lines = [_awkward(*case, runs) for case in cases[: 1 if quick else None]]
    return f"""## Accuracy of the rules

{suites("tsk", quick)}

On generated tables of 10,000 rows with an awkward column, the RMSE on fresh rows over that of
predicting their mean. The private figures are of {runs} jobs at epsilon 3.

{table(("Table", "Exact", "Private, median", "Private, worst"), lines)}
"""


if __name__ == "__main__":
    show(run)
