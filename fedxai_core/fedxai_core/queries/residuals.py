"""How far a finished model is off, on training rows and on holdout rows."""

from typing import ClassVar

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints
from fedxai_core.errors import require
from fedxai_core.model.file import Predictor
from fedxai_core.queries.base import Block, Factors, RowQuery
from fedxai_core.schema import Rows

# In target deviations. One bin lies below the first, and one beyond the last.
OCTAVES = 2.0 ** np.arange(-24, 17)

_MOST_EDGES = 256


class _OfErrors(RowQuery, frozen=True):
    """The baseline is the model that predicts `mean` for every row."""

    sees_holdout: ClassVar[bool] = True

    predictor: Predictor
    mean: float

    def _errors(self, rows: Rows) -> Floats:
        """Absolute, the model's and then the baseline's. What is not a number is infinite."""
        with np.errstate(all="ignore"):
            guesses = np.stack([self.predictor.predict(rows.x), np.full(len(rows), self.mean)])
            errors: Floats = np.fmin(np.abs(guesses - rows.y), np.inf)
        return errors


def _sides(rows: Rows) -> Ints:
    """0 for a training row, 1 for a holdout row."""
    return np.zeros(len(rows), np.int64) if rows.holdout is None else rows.holdout.astype(np.int64)


class ErrorSizes(_OfErrors, frozen=True):
    """Over all rows, the model's errors and the baseline's by OCTAVES; and the holdout's size."""

    deviation: float

    def __post_init__(self) -> None:
        require(0 < self.deviation < 1e290, "the target's deviation is out of range")

    def blocks(self) -> tuple[Block, ...]:
        shape = (len(OCTAVES) + 1, 1, 1)
        return Block(shape, share=0.55), Block(shape, share=0.3), Block((1, 1, 1), share=0.15)

    def factors(self, rows: Rows) -> list[Factors]:
        model, baseline = np.searchsorted(OCTAVES * self.deviation, self._errors(rows))
        return [Factors(group=model), Factors(group=baseline), Factors(group=_sides(rows) - 1)]


class Errors(_OfErrors, frozen=True):
    """For training rows and then for holdout rows: a histogram of the model's errors, and the sums
    of u and 1 - u for the model and for the baseline, where u is (error / cap)^2, at most 1.

    The pair costs no more than u alone, and adds up to the number of rows. The model's u on a
    training row is rounded down, so that it counts the rows beyond the cap. If `fenced`, a row
    beyond either cap is left out of both pairs.
    """

    edges: Array
    caps: tuple[float, float]
    fenced: bool

    def __post_init__(self) -> None:
        require(self.edges.ndim == 1 and (np.diff(self.edges) > 0).all(), "edges must rise")
        limits.check(len(self.edges), _MOST_EDGES, "edges")
        require(all(0 < cap < np.inf for cap in self.caps), "caps must be positive and finite")

    def blocks(self) -> tuple[Block, ...]:
        histogram = Block((2 * (len(self.edges) + 1), 1, 1), share=0.42)
        return histogram, Block((2, 2, 1), share=0.48), Block((2, 2, 1), share=0.1)

    def factors(self, rows: Rows) -> list[Factors]:
        errors, side, caps = self._errors(rows), _sides(rows), np.array(self.caps)[:, None]
        bins = side * (len(self.edges) + 1) + np.searchsorted(self.edges, errors[0])
        if self.fenced:
            side = np.where((errors > caps).any(axis=0), -1, side)
        squares = (np.minimum(errors, caps) / caps) ** 2
        squares[0] = np.where(side == 0, np.floor(squares[0]), squares[0])
        return [Factors(group=bins), *(Factors(np.c_[u, 1 - u], group=side) for u in squares)]
