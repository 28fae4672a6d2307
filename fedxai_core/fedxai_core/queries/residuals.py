"""How far a finished model is off, on training rows and on holdout rows.

A row's error is the root of its deviance, which for a number is its distance from the prediction.
"""

from typing import ClassVar

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints
from fedxai_core.errors import require
from fedxai_core.model.file import Predictor
from fedxai_core.queries.base import Block, Factors, RowQuery
from fedxai_core.queries.count import person_weights
from fedxai_core.schema import Rows

# In units of the baseline's usual error. One bin lies below the first, and one beyond the last.
OCTAVES = 2.0 ** np.arange(-24, 17)
# Log odds, as distances from the baseline's. The bins are finer where a weak model's rows crowd.
LOG_ODDS = np.sinh(np.linspace(-4, 4, 41)) / 3

_MOST_EDGES = 256


class _OfErrors(RowQuery, frozen=True):
    """The baseline is the model that gives every row the scores `baseline`."""

    sees_holdout: ClassVar[bool] = True

    predictor: Predictor
    baseline: Array

    def __post_init__(self) -> None:
        require(self.baseline.shape == (self.predictor.loss.outputs,), "bad baseline")

    def _errors(self, rows: Rows) -> tuple[Floats, Floats]:
        """The scores; and the errors of the model and the baseline, infinite if not a number."""
        loss = self.predictor.loss
        with np.errstate(all="ignore"):
            scores = self.predictor.scores(rows.x)
            both = scores, np.broadcast_to(self.baseline, scores.shape)
            deviances = np.stack([loss.values(one, rows) for one in both])
            return scores, np.fmin(np.sqrt(np.abs(deviances)), np.inf)


def sides_of(rows: Rows) -> Ints:
    """0 for a training row, 1 for a holdout row."""
    return np.zeros(len(rows), np.int64) if rows.holdout is None else rows.holdout.astype(np.int64)


def _check_edges(edges: Floats) -> None:
    require(edges.ndim == 1 and (np.diff(edges) > 0).all(), "edges must rise")
    limits.check(len(edges), _MOST_EDGES, "edges")


class ErrorSizes(_OfErrors, frozen=True):
    """Over all rows, the model's errors and the baseline's by OCTAVES of `unit`; the holdout's
    persons; and, for a binary outcome, the scores by LOG_ODDS.

    The gate weighs persons in a private job, so only an `exact` query does so itself.
    """

    unit: float
    exact: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.unit < 1e290, "the unit of the errors is out of range")

    def blocks(self) -> tuple[Block, ...]:
        shape = (len(OCTAVES) + 1, 1, 1)
        blocks = Block(shape, share=0.55), Block(shape, share=0.3), Block((1, 1, 1), share=0.15)
        scores = Block((len(LOG_ODDS) + 1, 1, 1), share=0.5)
        return (*blocks, scores) if self.predictor.loss.outcome == "binary" else blocks

    def factors(self, rows: Rows) -> list[Factors]:
        scores, errors = self._errors(rows)
        model, baseline = np.searchsorted(OCTAVES * self.unit, errors)
        factors = [
            Factors(group=model),
            Factors(group=baseline),
            Factors(
                person_weights(rows)[:, None] if self.exact else None, group=sides_of(rows) - 1
            ),
        ]
        if self.predictor.loss.outcome == "binary":
            factors.append(Factors(group=np.searchsorted(LOG_ODDS + self.baseline, scores[:, 0])))
        return factors


class Errors(_OfErrors, frozen=True):
    """For training rows and then for holdout rows: a histogram of the model's errors, and the sums
    of u and 1 - u for the model and for the baseline, where u is (error / cap)^2, at most 1. The
    pair costs no more than u alone, and adds up to the number of rows. If `fenced`, a row beyond
    either cap is left out of both pairs.

    For a category there follow the rows whose likeliest level is right, and the others. For a
    binary one, per band between the risks `bands`: its rows of the later level and the
    others, and the sum of their risks' places in the band, from -1 to 1. If `fenced`, a
    category ends with the rows for which the baseline is right, and the others.
    """

    edges: Array
    caps: tuple[float, float]
    fenced: bool
    bands: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_edges(self.edges)
        _check_edges(np.r_[0, self.bands, 1])
        require(all(0 < cap < np.inf for cap in self.caps), "caps must be positive and finite")

    def blocks(self) -> tuple[Block, ...]:
        loss, bands = self.predictor.loss, 2 * (len(self.bands) + 1)
        blocks = [
            Block((2 * (len(self.edges) + 1), 1, 1), share=0.42),
            Block((2, 2, 1), share=0.8 if loss.outcome == "binary" else 0.48),
            Block((2, 2, 1), share=0.1),
        ]
        if loss.categorical:
            blocks.append(Block((2, 2, 1), share=0.08))
        if loss.outcome == "binary":
            blocks += [Block((bands, 2, 1), share=0.9), Block((bands, 1, 1), share=0.05)]
        return (*blocks, *[Block((2, 2, 1))] * (loss.categorical and self.fenced))

    def factors(self, rows: Rows) -> list[Factors]:
        (scores, errors), loss = self._errors(rows), self.predictor.loss
        side, caps = sides_of(rows), np.array(self.caps)[:, None]
        bins = side * (len(self.edges) + 1) + np.searchsorted(self.edges, errors[0])
        kept = np.where((errors > caps).any(axis=0), -1, side) if self.fenced else side
        squares = (np.minimum(errors, caps) / caps) ** 2
        factors = [Factors(group=bins), *(Factors(_pair(u), group=kept) for u in squares)]
        if loss.categorical:
            likeliest = scores.argmax(axis=1) if loss.outputs > 1 else scores[:, 0] > 0
            factors.append(Factors(_pair(likeliest == rows.y), group=side))
        if loss.outcome == "binary":
            risk, ends = loss.predict(scores), np.r_[0, self.bands, 1]
            band = np.searchsorted(self.bands, risk)
            place = 2 * (risk - ends.take(band)) / np.diff(ends).take(band) - 1
            group = side * (len(self.bands) + 1) + band
            factors += [Factors(_pair(rows.y), group=group), Factors(place[:, None], group=group)]
        if loss.categorical and self.fenced:
            usual = self.baseline.argmax() if loss.outputs > 1 else self.baseline[0] > 0
            factors.append(Factors(_pair(rows.y == usual), group=side))
        return factors


def _pair(u: np.typing.NDArray[np.floating | np.bool_]) -> Floats:
    return np.column_stack([u, 1.0 - u])
