"""Rules that add up: a curve for each input, and a table for each of a few pairs of inputs.

    score(x) = intercept + sum over terms t, over cells c of t, of values_t[c] * firing_c(x)

A cell is a zero-order fuzzy rule, such as IF age is about 80 AND eGFR is about 30. Its firing
strength is the product of its memberships. Each partition is strong and triangular, so a curve
joins its values by straight lines, and a table is interpolated bilinearly.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Features
from fedxai_core.model.losses import Loss

MOST_PEAKS = 64
MOST_PAIRS = 128

_CHUNK_ROWS = 16_384

# The cells that each row fires, as (cell, firing strength): one pair for each corner of its box.
Corners = list[tuple[Ints, Floats]]


class Axis(Value, frozen=True, omit_defaults=True):
    """The fuzzy sets of one input. The last set is always "is missing".

    A number has a set per peak, and beyond the outer peaks the outer sets hold fully. With `log`,
    memberships are linear in the logarithm. A category has a set per level, and then "other".
    """

    input: int
    peaks: tuple[float, ...] = ()
    levels: int = 0
    log: bool = False

    def __post_init__(self) -> None:
        require(bool(self.peaks) != bool(self.levels), "an axis has either peaks or levels")
        require(0 <= self.levels <= limits.LEVELS, "bad level count")
        limits.check(len(self.peaks), MOST_PEAKS, "peaks")
        require(all(abs(peak) < 1e150 for peak in self.peaks), "a peak is out of range")
        require(not self.log or min(self.peaks, default=0) > 0, "a logarithm needs positive peaks")
        require((np.diff(self._scaled(np.array(self.peaks))) > 0).all(), "peaks must rise")

    @property
    def sets(self) -> int:
        return self.levels + 2 if self.levels else len(self.peaks) + 1

    @property
    def points(self) -> Floats:
        """For each set, the value of `Rows.x` at which it holds fully."""
        return np.append(self.peaks or np.arange(self.levels + 1), np.nan)

    def _scaled(self, values: Floats) -> Floats:
        return np.log(values) if self.log else values

    def corners(self, x: Floats) -> Corners:
        """The sets that each row of `x` belongs to, and how much."""
        values = np.ascontiguousarray(x[:, self.input])
        present, missing = np.isfinite(values), self.sets - 1
        if len(self.peaks) < 2:
            which = np.where(present, values.clip(0, self.levels), missing)
            return [(which.astype(np.int64), np.ones(len(x)))]
        peaks = self._scaled(np.array(self.peaks))
        values = self._scaled(np.fmin(np.fmax(values, self.peaks[0]), self.peaks[-1]))
        below = np.searchsorted(peaks[1:-1], values, side="right")
        part = (values - peaks.take(below)) / np.diff(peaks).take(below)
        return [
            (np.where(present, below, missing), 1 - part),
            (np.where(present, below + 1, missing), part),
        ]


def firing(grids: Sequence[tuple[Axis, ...]], x: Floats) -> Iterator[Corners]:
    """For each grid of one or two axes, the cells that the rows fire, counted row by row."""
    found = {axis: axis.corners(x) for axis in dict.fromkeys(a for grid in grids for a in grid)}
    for first, *others in grids:
        corners = found[first]
        for axis in others:
            corners = [(i * axis.sets + j, u * v) for i, u in corners for j, v in found[axis]]
        yield corners


def check_grids(grids: Sequence[tuple[Axis, ...]], levels: tuple[int, ...]) -> None:
    """Raises unless each grid is one or two axes of inputs with these `levels`."""
    # In a fit, an input's linear and smooth columns are on a grid each.
    limits.check(len(grids), 2 * limits.FEATURES + MOST_PAIRS, "terms")
    for grid in grids:
        require(len({axis.input for axis in grid}) == len(grid) in (1, 2), "a term has bad inputs")
        for axis in grid:
            fits = 0 <= axis.input < len(levels) and axis.levels == levels[axis.input]
            require(fits, "an axis does not fit its input")


class Term(Value, frozen=True):
    """A curve if it has one axis, and a table if it has two.

    `values` has a dimension for each axis's sets and a last one for the outputs. `rows` is how
    many training rows fire each cell, or 0 where that is too few to say.
    """

    axes: tuple[Axis, ...]
    values: Array
    rows: Array

    def __post_init__(self) -> None:
        shape = tuple(axis.sets for axis in self.axes)
        require(self.values.shape[:-1] == self.rows.shape == shape, "a term needs a value per cell")

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(axis.input for axis in self.axes)

    @property
    def importance(self) -> float:
        """The root mean square of the values, over the training rows."""
        squares = (self.values**2).sum(axis=-1)
        return math.sqrt((squares * self.rows).sum() / max(self.rows.sum(), 1))


class Additive(Value, frozen=True, tag_field="kind", tag="additive"):
    """`features` holds the inputs' ranges. `intercept` has one entry per output, and each term
    averages about 0 over the training rows. An input that no term names has no effect."""

    features: Features
    intercept: Array
    terms: tuple[Term, ...]
    loss: Loss = Loss()

    def __post_init__(self) -> None:
        check_grids([term.axes for term in self.terms], self.levels)
        shapes = {self.intercept.shape, *(term.values.shape[-1:] for term in self.terms)}
        require(shapes == {(self.loss.outputs,)}, "each cell needs one value per output")

    @property
    def levels(self) -> tuple[int, ...]:
        return self.features.levels

    @property
    def curves(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if len(term.axes) == 1)

    @property
    def pairs(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if len(term.axes) == 2)

    def effects(self, x: Floats) -> Iterator[Floats]:
        """What each of `terms` adds to the scores of the rows `x`, of shape (rows, outputs)."""
        require(x.shape[1:] == (len(self.levels),), "the rows do not have the expected inputs")
        fired = firing([term.axes for term in self.terms], x)
        for term, corners in zip(self.terms, fired, strict=True):
            values = term.values.reshape(-1, self.loss.outputs)
            parts = [values.take(cell, axis=0) * strength[:, None] for cell, strength in corners]
            yield sum(parts[1:], parts[0])

    def contributions(self, x: Floats) -> Floats:
        """Of shape (rows, inputs, outputs). With the intercept they add up to the scores.

        An input gets its own curve and half of each table that it is in.
        """
        shares = np.zeros((len(x), len(self.levels), self.loss.outputs))
        for term, effect in zip(self.terms, self.effects(x), strict=True):
            shares[:, list(term.inputs)] += effect[:, None] / len(term.axes)
        return shares

    def scores(self, x: Floats) -> Floats:
        """Of shape (rows, outputs), before the link and the bounds."""
        scores = np.tile(self.intercept, (len(x), 1))
        for start in range(0, len(x), _CHUNK_ROWS):
            for effect in self.effects(x[start : start + _CHUNK_ROWS]):
                scores[start : start + _CHUNK_ROWS] += effect
        return scores

    def predict(self, x: Floats) -> Floats:
        return self.loss.predict(self.scores(x))

    def shifted(self, change: Floats) -> "Additive":
        """With `change` added to every row's scores."""
        return replace(self, intercept=self.intercept + change)
