"""Predictions as the columns that `predict` writes and `serve` answers with."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase


def probability_column(level: str) -> str:
    return f"P({level})"


class Predictions(NamedTuple):
    """`means` has the shape (rows, outputs). `rules` count from 1, and 0 is none."""

    model: Model
    means: Floats
    rules: np.typing.NDArray[np.integer]

    def columns(
        self, exposure: Floats | None = None, interval: bool = False
    ) -> dict[str, list[Any]]:
        """`prediction`, any probabilities, `rule`, with an `exposure` the amount `expected`, and
        with `interval` its ends `low` and `high`. None is no value."""
        levels = self.model.schema.target.levels
        if self.model.schema.kind == "classes":
            found = {"prediction": [levels[k] for k in self.means.argmax(axis=1).tolist()]}
            found |= dict(zip(map(probability_column, levels), self.means.T.tolist(), strict=True))
        else:
            found = {"prediction": _values(self.means[:, 0], np.isfinite(self.means[:, 0]))}
        found["rule"] = _values(self.rules, self.rules > 0)
        if exposure is not None:
            found["expected"] = _values(self.means[:, 0] * exposure, exposure >= 0)
        if interval:
            low, high = self.model.interval_around(self.means[:, 0]).T
            found |= {
                "low": _values(low, np.isfinite(low)),
                "high": _values(high, np.isfinite(high)),
            }
        return found


def _values(values: np.ndarray, known: np.ndarray) -> list[Any]:
    listed: list[Any] = (
        values if known.all() else np.where(known, values, np.array(None))
    ).tolist()
    return listed


def predict(model: Model, x: Floats) -> Predictions:
    """Of rows laid out like `Rows.x`. A rule that does not hold for a row is not given as its."""
    predictor = model.predictor
    with np.errstate(all="ignore"):
        if isinstance(predictor, RuleBase):
            means, winners = predictor.infer(x)
            rules = np.where(predictor.uncovered(x), 0, winners + 1)
        else:
            means, rules = predictor.predict(x), np.zeros(len(x), np.int64)
    return Predictions(model, means.reshape(len(x), predictor.loss.outputs), rules)


def with_inference(model: Model, inference: str | None) -> Model:
    """The same model under the other way of combining its rules."""
    if inference is None:
        return model
    require(
        isinstance(model.predictor, RuleBase),
        f"only tsk and merge have a choice of inference, and this model is {model.method}",
    )
    predictor = msgspec.structs.replace(model.predictor, inference=inference)
    return msgspec.structs.replace(model, predictor=predictor)
