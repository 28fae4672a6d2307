"""An additive model in the making: its columns, its prior, and the terms that its weights give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.steps.evidence import Prior
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.learning.steps.splines import Spline, curve, curve_axis, shares_of
from fedxai_core.model.additive import Additive, Axis, Term
from fedxai_core.model.grids import Grids
from fedxai_core.model.losses import Loss
from fedxai_core.schema import Schema

# A function with this part of its sampling variance explains under a tenth of that variance.
_FAINT = 0.3
# However many rows there are, a hundred functions this small explain 0.2% of the residuals.
_NEGLIGIBLE = 2e-5


@dataclass(frozen=True)
class Part:
    """One term. Its columns are the `linear` model's features of its input, given at its sets, and
    the first `count` functions of its `spline`. `places` are those features' columns in the linear
    model. `trend` is 1 if the term may only rise, and -1 if it may only fall.
    """

    spline: Spline
    linear: Floats
    places: Ints
    trend: int = 0
    count: int = 0

    @classmethod
    def of_pair(cls, spline: Spline) -> "Part":
        return cls(spline, np.zeros((len(spline.rows), 0)), np.zeros(0, np.int64))

    @property
    def smooth(self) -> Floats:
        return self.spline.basis[:, : self.count]

    @property
    def basis(self) -> Floats:
        return np.hstack([self.linear, self.smooth])

    def first(self, count: int) -> "Part":
        return replace(self, count=min(count, len(self.spline.variances)))


def curves(schema: Schema, scale: Scale, sets: int, floor: int) -> list[Part]:
    """A part for each input that the linear model uses, with about `sets` peaks. A set with fewer
    than `floor` persons counts as empty."""
    frame, parts = scale.frame, []
    owner = np.append(-1, frame.features.owner[frame.used])
    for index in np.unique(owner[1:]).tolist():
        marginal, places = scale.marginals[index], np.flatnonzero(owner == index)
        axis = curve_axis(index, marginal, sets)
        x = np.full((axis.sets, len(schema.inputs)), np.nan)
        x[:, index] = axis.points
        linear = frame.design(x)[:, places]
        rows = shares_of(axis, marginal) * scale.rows
        trend = {"rising": 1, "falling": -1, None: 0}[schema.inputs[index].trend]
        spline = curve(axis, np.where(rows >= floor, rows, 0), linear)
        parts.append(Part(spline, linear, places, trend))
    return parts


def worthwhile(
    parts: Sequence[Part], sizes: Floats, linear: int, most: int, sampling: float, blur: float
) -> list[Part]:
    """The `parts` with the functions that are worth a column, of at most `most` with the `linear`.

    `sizes` are the splines' variances. Among m columns, a weight is measured with the variance
    e = `sampling` + m `blur`. A function of variance v then explains v^2 / (v + e), and adds about
    m `blur` to the noise on the others. All are parts of the residuals' variance.
    """
    gains = [part.spline.variances * size for part, size in zip(parts, sizes, strict=True)]
    ranked = np.sort(np.concatenate(gains))[::-1][: max(0, most - linear)]
    noise = blur * (linear + np.arange(len(ranked)))
    worth = (ranked**2 > noise * (ranked + sampling + noise)) & (
        ranked > max(_FAINT * sampling, _NEGLIGIBLE)
    )
    least = ranked[worth].min(initial=np.inf)
    return [part.first(int((gain >= least).sum())) for part, gain in zip(parts, gains, strict=True)]


@dataclass(frozen=True)
class Layout:
    """The columns are the constant, the linear ones of all `parts`, and then their smooth ones."""

    scale: Scale
    loss: Loss
    parts: Sequence[Part]

    @property
    def design(self) -> Grids:
        pieces = [(part.spline.axes, part.linear) for part in self.parts]
        pieces += [(part.spline.axes, part.smooth) for part in self.parts]
        used = [piece for piece in pieces if piece[1].size]
        return Grids(self.scale.frame.features.levels, *zip(*used, strict=True))

    @property
    def columns(self) -> list[Ints]:
        """Those of each part's `basis`."""
        counts = [len(part.places) for part in self.parts] + [part.count for part in self.parts]
        spans = [np.arange(*ends) for ends in pairwise(np.cumsum([1, *counts]))]
        return [np.r_[spans[i], spans[i + len(self.parts)]] for i in range(len(self.parts))]

    @property
    def size(self) -> int:
        return self.scale.frame.size + sum(part.count for part in self.parts)

    @property
    def linear_origins(self) -> Ints:
        """For each of the first columns, which of the linear model's it is."""
        return np.concatenate([[0], *(part.places for part in self.parts)])

    def origins(self, earlier: "Layout") -> Ints:
        """For each column, which it was in a layout of the first parts, or -1."""
        origins: Ints = np.r_[0, np.full(self.size - 1, -1)]
        for new, old in zip(self.columns, earlier.columns, strict=False):
            origins[new[: len(old)]] = old[: len(new)]
        return origins

    def prior(self, guesses: Floats) -> Prior:
        """`guesses` has a first size for each group: all numbers' linear features, and then each
        part's levels and its spline."""
        group, shape = np.zeros(self.size, np.int64), np.ones(self.size)
        rising = [np.zeros((0, self.size))]
        for index, (part, columns) in enumerate(zip(self.parts, self.columns, strict=True)):
            axis, (linear, smooth) = part.spline.axes[0], np.split(columns, [len(part.places)])
            group[linear], group[smooth] = (2 * index + 1) * bool(axis.levels), 2 * index + 2
            shape[smooth] = part.spline.variances[: part.count]
            if part.trend:
                steps = np.diff(part.basis[_ordered(axis, part.spline.rows)], axis=0)
                rising.append(np.zeros((len(steps), self.size)))
                rising[-1][:, columns] = part.trend * steps
        return Prior(group[1:], shape[1:], guesses, np.vstack(rising))

    def model(self, weights: Floats) -> Additive:
        """From `weights` of shape (outputs, size), with each term centred over the rows."""
        intercept, terms = weights[:, 0].copy(), []
        for part, columns in zip(self.parts, self.columns, strict=True):
            axes, rows = part.spline.axes, part.spline.rows
            values, shape = part.basis @ weights[:, columns].T, [axis.sets for axis in axes]
            if part.trend:
                values = _monotone(values, part)
            mean = rows @ values / max(rows.sum(), 1)
            intercept += mean
            terms.append(Term(axes, (values - mean).reshape(*shape, -1), rows.reshape(shape)))
        return Additive(self.scale.frame.features, intercept, tuple(terms), self.loss)


def _ordered(axis: Axis, rows: Floats) -> Ints:
    """The sets that a trend puts in order: the peaks, or the levels that hold rows."""
    return np.flatnonzero(rows[: axis.levels]) if axis.levels else np.arange(len(axis.peaks))


def _monotone(values: Floats, part: Part) -> Floats:
    """Removes what rounding left of a step the wrong way. A level without rows of its own lies
    between its neighbours."""
    axis = part.spline.axes[0]
    known, count = _ordered(axis, part.spline.rows), axis.levels or len(axis.peaks)
    rising = np.maximum.accumulate(part.trend * values[known, 0])
    values[:count, 0] = part.trend * np.interp(np.arange(count), known, rising)
    return values


def readable(model: Additive, precision: float) -> Additive:
    """With every value rounded to a power of ten below `precision`, and without the peaks and the
    terms that then say nothing."""
    digits = -math.floor(math.log10(precision))
    terms = [_fewer_peaks(term, 10.0**-digits) for term in model.terms]
    terms = [Term(t.axes, t.values.round(digits) + 0.0, t.rows.round()) for t in terms]
    kept = tuple(term for term in terms if term.values.any())
    return Additive(model.features, model.intercept.round(digits + 1), kept, model.loss)


def _fewer_peaks(term: Term, tolerance: float) -> Term:
    """Keeps the peaks at the ends, at the ends of the bulk and at the median, and those without
    which a curve would move by more than `tolerance` (Douglas and Peucker's simplification)."""
    axis = term.axes[0]
    if len(term.axes) > 1 or len(axis.peaks) < 3:
        return term
    places, values = np.log(axis.peaks) if axis.log else np.array(axis.peaks), term.values[:-1]
    below = np.cumsum(term.rows[:-1]).round(3)
    usual = np.searchsorted(below, np.array([0.025, 0.5, 0.975]) * below[-1])
    kept = sorted({0, *usual.tolist(), len(places) - 1})
    while True:
        strengths = np.array([np.interp(places, places[kept], one) for one in np.eye(len(kept))])
        errors = np.abs(strengths.T @ values[kept] - values).max(axis=1)
        if errors.max() <= tolerance:
            break
        kept = sorted([*kept, int(errors.argmax())])
    fewer = Axis(axis.input, tuple(axis.peaks[place] for place in kept), log=axis.log)
    nearest = strengths.round(6).argmax(axis=0)
    rows = np.append(np.bincount(nearest, term.rows[:-1], len(kept)), term.rows[-1])
    return Term((fewer,), term.values[[*kept, -1]], rows)
