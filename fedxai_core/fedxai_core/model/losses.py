"""What a model's scores mean for each outcome, and what a row pays for being mispredicted.

These are generalised linear models with their canonical links (McCullagh and Nelder, Generalized
Linear Models, chapter 2). With score s, exposure e and mean m:

    outcome   mean m            curvature    deviance of a row
    number    s                 1            (y - m)^2
    binary    1 / (1 + e^-s)    m (1 - m)    -2 log P(y)
    classes   softmax(s)        m (1 - m)    -2 log P(y)
    amount    e exp(s)          m            2 (y log(y / m) - (y - m))

Half the deviance has the slope -(y - m) in s, and the curvature is its second derivative. For
classes that is the diagonal, which bounds the whole matrix to within a factor of two.

Every method here works row by row, and does the same work whatever the values.
"""

import math

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.schema import Outcome, Rows, Schema

# No probability is given as less than 3 in ten million: no table here could show a smaller one.
LARGEST_LOG_ODDS = 15.0
# Keeps a rate, and its square, within the normal floating-point numbers.
LARGEST_LOG_RATE = 200.0


class Loss(Value, frozen=True, omit_defaults=True):
    """A model has one score per row, or with `classes` one for each of its `outputs` classes.

    `low` and `high` bound the prediction of a number, or of an amount per unit of exposure.
    Scores have the shape (rows, outputs).
    """

    outcome: Outcome = "number"
    outputs: int = 1
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        counts = range(2, limits.CLASSES + 1) if self.outcome == "classes" else (1,)
        require(self.outputs in counts, f"the outcome {self.outcome} has other outputs")
        low, high = self.bounds
        require(low <= high, "the prediction's bounds must be numbers, the lower one first")
        require(self.outcome != "amount" or high > 0, "an amount's upper bound must be positive")

    @classmethod
    def of(cls, schema: Schema, low: float | None = None, high: float | None = None) -> "Loss":
        """The loss of `schema`'s outcome, with predictions from `low` to `high`."""
        outputs = len(schema.target.levels) if schema.kind == "classes" else 1
        return cls(schema.kind, outputs, low, high)

    @property
    def categorical(self) -> bool:
        return self.outcome in ("binary", "classes")

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )

    def mean(self, scores: Floats) -> Floats:
        """The number, the probabilities or the rate that the scores stand for."""
        if self.outcome == "binary":
            risks: Floats = 1 / (1 + np.exp(-scores.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)))
            return risks
        if self.outcome == "classes":
            odds = np.exp(np.maximum(scores - scores.max(axis=1)[:, None], -LARGEST_LOG_ODDS))
            shares: Floats = odds / odds.sum(axis=1)[:, None]
            return shares
        if self.outcome == "amount":
            scores = np.exp(scores.clip(-LARGEST_LOG_RATE, LARGEST_LOG_RATE))
        return scores.clip(*self.bounds)

    def link(self, mean: Floats) -> Floats:
        """The scores that stand for `mean`."""
        if self.outcome == "number":
            return mean
        if self.outcome == "amount":
            return np.log(np.maximum(mean, math.exp(-LARGEST_LOG_RATE)))
        least = math.exp(-LARGEST_LOG_ODDS)
        mean = mean.clip(least, 1 - least)
        return np.log(mean / (1 - mean) if self.outcome == "binary" else mean)

    def predict(self, scores: Floats) -> Floats:
        """One value per row, or with `classes` a probability per row and class."""
        mean = self.mean(scores)
        return mean if self.outcome == "classes" else mean[:, 0]

    def observed(self, rows: Rows) -> Floats:
        """The targets, laid out like the scores."""
        if self.outcome == "classes":
            return np.asarray(rows.y[:, None] == np.arange(self.outputs), np.float64)
        return rows.y[:, None]

    def expected(self, scores: Floats, rows: Rows) -> Floats:
        """What the scores predict for `observed`: the mean, times any exposure."""
        mean = self.mean(scores)
        return mean if rows.exposure is None else mean * rows.exposure[:, None]

    def curvature(self, expected: Floats) -> Floats:
        if self.outcome == "number":
            return np.ones_like(expected)
        return expected * (1 - expected) if self.categorical else expected

    def derivatives(self, scores: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's residuals and curvatures. A number is fitted without its bounds, so that
        one Newton step solves it."""
        expected = scores if self.outcome == "number" else self.expected(scores, rows)
        return self.observed(rows) - expected, self.curvature(expected)

    def values(self, scores: Floats, rows: Rows) -> Floats:
        """Each row's deviance."""
        y, mean = self.observed(rows), self.expected(scores, rows)
        if self.outcome == "number":
            deviance = (y - mean) ** 2
        elif self.outcome == "amount":
            deviance = 2 * (y * np.log(np.where(y > 0, y / mean, 1)) - (y - mean))
        elif self.outcome == "binary":
            deviance = -2 * np.log(np.where(y > 0, mean, 1 - mean))
        else:
            deviance = -2 * y * np.log(mean)
        total: Floats = deviance.sum(axis=1)
        return total
