"""The public data sets under FEDXAI_DATA, the folds, and how every accuracy figure is taken."""

import os
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold

from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import Model
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.audit.rehearsal import rehearse

PAPER = ("wizmir", "treasury", "mortgage", "california")
MORE = ("abalone", "ccpp", "concrete", "friedman", "bike_hour")
REGRESSION = (*PAPER, *MORE, "diamonds", "wages", "computers", "deliveries", "insurance")
YES_NO = ("crashes", "flchain", "monica", "wa_churn", "mlc_churn")

_RANDOM = np.random.default_rng(0)


def path_of(name: str) -> Path:
    found = sorted(Path(os.environ.get("FEDXAI_DATA") or "/nonexistent").glob(f"*/{name}.csv"))
    if not found:
        raise SystemExit(f"set FEDXAI_DATA to a folder that has {name}.csv (see docs/paper.md)")
    return found[0]


def from_frame(frame: pd.DataFrame, categorical: bool = False) -> tuple[Schema, Rows]:
    """The target is the last column, and a column `id` is the person. No bounds are declared."""
    frame, columns, persons = frame.copy(), [], {}
    if "id" in frame:
        _, which, counts = np.unique(frame.pop("id"), return_inverse=True, return_counts=True)
        persons = {"persons": which.astype(np.uint64), "person_rows": counts[which]}
    for label in frame.columns:
        levels = ()
        text = not pd.api.types.is_numeric_dtype(frame[label])
        if text or (categorical and label == frame.columns[-1]):
            codes, levels = pd.factorize(frame[label], sort=True)
            frame[label] = np.where(codes < 0, np.nan, codes)
        columns.append(Column(label, tuple(map(str, levels))))
    values = frame.to_numpy(float)
    rows = Rows(np.ascontiguousarray(values[:, :-1]), values[:, -1].copy(), **persons)
    return Schema(columns[-1], tuple(columns[:-1])), rows


@cache
def load(name: str) -> tuple[Schema, Rows]:
    return from_frame(pd.read_csv(path_of(name)), name in YES_NO)


def folds(rows: Rows) -> Iterator[tuple[Rows, Rows]]:
    """Training and test rows of five shuffled folds, for three seeds (one above 5,000 rows)."""
    for seed in range(1 if len(rows) > 5000 else 3):
        for train, test in KFold(5, shuffle=True, random_state=seed).split(rows.y):
            yield rows[train], rows[test]


def _add_noise(total: np.ndarray, scale: float) -> np.ndarray:
    return total + _RANDOM.normal(0, scale, len(total)).astype(np.int64)


def trained(schema: Schema, rows: Rows, **options: Any) -> Model:
    """With `options` of `JobSpec`, and no holdout unless they ask for one. A private job has five
    clients, the gate's clipping, and Gaussian noise of its deviation."""
    spec = JobSpec(schema, **{"holdout": 0} | options)
    if spec.holdout:
        rows = Rows(**vars(rows) | {"holdout": _RANDOM.random(len(rows)) < spec.holdout})
    if spec.exact:
        return run_local(learn(spec, Context()), [rows])
    return rehearse(spec, rows, add_noise=_add_noise)


def errors(schema: Schema, predicted: np.ndarray, y: np.ndarray) -> list[float]:
    """The MSE of a number; or the log loss, and then the AUC of yes/no or the accuracy."""
    if not schema.target.levels:
        return [float(np.mean((predicted - y) ** 2))]
    if predicted.ndim == 1:
        return [log_loss(y, predicted), roc_auc_score(y, predicted)]
    return [log_loss(y, predicted), float(np.mean(predicted.argmax(axis=1) == y))]


def scores(name: str, runs: int | None = None, **options: Any) -> np.ndarray:
    """The mean `errors` of models `trained` on each fold, or on `runs` folds in turn."""
    schema, rows = load(name)
    found = [
        errors(schema, trained(schema, train, **options).predictor.predict(test.x), test.y)
        for train, test in (islice(cycle(folds(rows)), runs) if runs else folds(rows))
    ]
    return np.mean(found, axis=0)
