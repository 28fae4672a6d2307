"""The smooth functions that a curve or a pair's table is made of.

A term's values have a Matern prior over its peaks (Rasmussen and Williams, Gaussian Processes for
Machine Learning, section 4.2), and a table's is the product of its two axes' priors. What simpler
terms can express is projected out. The functions are the principal components of what is left,
weighted by the rows in each cell: uncorrelated over the rows, of variance 1, smoothest first.

A cell with too few rows has no say. It takes the value that its neighbours imply.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.marginals import Marginal
from fedxai_core.learning.steps.rounding import near
from fedxai_core.model.additive import MOST_PEAKS, Axis
from fedxai_core.queries.pairs import strongest

# The distance, as a part of an input's ranks, over which values stay alike.
_LENGTH = 0.5
# The part of the prior that is of order 1/2 and not 3/2, which lets a curve take a step.
_ROUGH = 0.25
# Between the peaks of an input that spans decades, a line and a logarithm differ by under 3%.
_RATIO = 1.6


@dataclass(frozen=True)
class Spline:
    """`basis` has a line per cell of `axes` and a column per function. `variances` are their
    shares of the prior's variance, and `rows` counts the persons in each cell."""

    axes: tuple[Axis, ...]
    basis: Floats
    variances: Floats
    rows: Floats


def pair_axis(index: int, marginal: Marginal, sets: int) -> Axis:
    """For input `index`: its levels, or up to `sets` peaks at even ranks and any shared value."""
    if len(marginal.shares):
        return Axis(index, levels=len(marginal.shares))
    shared = [] if marginal.shared is None else [marginal.shared]
    return _axis(index, marginal, [*marginal.partition(sets).peaks, *shared])


def curve_axis(index: int, marginal: Marginal, sets: int) -> Axis:
    """As `pair_axis`, with the further peaks that it takes to draw any linear model's curve."""
    axis = pair_axis(index, marginal, sets)
    if axis.levels:
        return axis
    peaks = {*axis.peaks, marginal.floor, marginal.ceiling}
    # An end of the range is of use only where it lies well apart from the other peaks.
    step = (axis.peaks[-1] - axis.peaks[0]) / len(axis.peaks)
    peaks |= {end for end in (marginal.low, marginal.high) if _gap(end, peaks) > step / 2}
    if marginal.logarithmic and marginal.floor > 0:
        spare = MOST_PEAKS - len(peaks) - 2
        ratio = max(_RATIO, (marginal.ceiling / marginal.floor) ** (1 / spare))
        for low, high in pairwise(
            sorted(p for p in peaks if marginal.floor <= p <= marginal.ceiling)
        ):
            between = np.geomspace(low, high, math.ceil(math.log(high / low, ratio)) + 1)[1:-1]
            peaks |= {near(peak, peak / 12) for peak in between.tolist()}
    if (shared := marginal.shared) is not None:
        # These confine a shared value's own effect to it.
        for side in (-1, 1):
            if beyond := [peak for peak in peaks if (peak - shared) * side > 0]:
                gap = _gap(shared, set(beyond))
                peaks.add(near(shared + side * gap / 16, gap / 32))
    return _axis(index, marginal, list(peaks))


def _gap(value: float, peaks: set[float]) -> float:
    return min(abs(value - peak) for peak in peaks)


def _axis(index: int, marginal: Marginal, peaks: list[float]) -> Axis:
    rising = np.unique(peaks)
    rising = rising[np.diff(rising, prepend=-np.inf) > 1e-12 * np.abs(rising)]
    return Axis(index, tuple(rising.tolist()), log=bool(marginal.logarithmic and rising[0] > 0))


def shares_of(axis: Axis, marginal: Marginal) -> Floats:
    """The part of the rows that belongs most to each set."""
    if axis.levels:
        # Each share is rounded by up to a hundredth of itself, so less than that is nobody.
        other = 1 - marginal.shares.sum()
        present = np.append(marginal.shares, other * (other > 0.01))
    else:
        values, weights = marginal.sample()
        sets = strongest(axis, np.broadcast_to(values[:, None], (len(values), axis.input + 1)))
        present = np.bincount(sets, weights, axis.sets - 1)
    return np.append(present * (1 - marginal.blank), marginal.blank)


def _kernel(axis: Axis, shares: Floats) -> Floats:
    """Levels, and "is missing", are alike in nothing. Peaks are as far apart as their ranks, but
    at least half an even step, so that a rare value can differ from its common neighbour."""
    kernel = np.eye(axis.sets)
    if count := len(axis.peaks):
        steps = np.maximum((shares[:-2] + shares[1:-1]) / 2, 0.5 / count)
        places = np.cumsum(np.r_[0, steps])
        distance = math.sqrt(3) * np.abs(places - places[:, None]) / _LENGTH
        kernel[:-1, :-1] = (1 + (1 - _ROUGH) * distance) * np.exp(-distance)
    return kernel


def _spline(axes: tuple[Axis, ...], kernel: Floats, rows: Floats, simpler: Floats) -> Spline:
    """`simpler` holds functions on the cells, to which the result is orthogonal."""
    held = np.flatnonzero(rows)
    root = np.sqrt(rows[held] / rows.sum())
    fit = np.linalg.pinv(simpler[held] * root[:, None], 1e-8)
    # The covariance of every cell's value with the weighted values of the cells that hold rows.
    cross = kernel[:, held] * root
    cross -= cross @ fit.T @ (simpler[held] * root[:, None]).T
    cross -= simpler @ (fit @ (cross[held] * root[:, None]))
    variances, vectors = np.linalg.eigh(cross[held] * root[:, None])
    kept = np.flatnonzero(variances > 1e-7)[::-1]
    basis = cross @ (vectors[:, kept] / variances[kept])
    return Spline(axes, basis, variances[kept] / variances[kept].sum(), rows)


def curve(axis: Axis, rows: Floats, linear: Floats) -> Spline:
    """What a curve can add to the `linear` features of its input, given at its sets."""
    if axis.levels or not rows.any():
        return Spline((axis,), np.zeros((axis.sets, 0)), np.zeros(0), rows)
    simpler = np.column_stack([np.ones(axis.sets), linear])
    return _spline((axis,), _kernel(axis, rows / rows.sum()), rows, simpler)


def table(axes: tuple[Axis, Axis], rows: Floats) -> Spline:
    """What a table can add to the curves of its two inputs. `rows` is flat, a count per cell."""
    first, second = axes
    shares = rows.reshape(first.sets, second.sets) / rows.sum()
    kernels = _kernel(first, shares.sum(axis=1)), _kernel(second, shares.sum(axis=0))
    margins = (
        np.repeat(np.eye(first.sets), second.sets, axis=0),
        np.tile(np.eye(second.sets), (first.sets, 1)),
    )
    return _spline(axes, np.kron(*kernels).astype(float), rows, np.hstack(margins))
