"""90% prediction intervals for a number, by split conformal prediction with normalised errors
(Lei, G'Sell, Rinaldo, Tibshirani and Wasserman 2018, section 5.2).

The first round finds the geometric mean s(p) of the misses |y - p| in bands of the prediction p.
The second finds the factor k for which p +- k s(p) holds 90% of fresh rows. A small holdout gives
that share to a few points only, and noise to less, so it is combined with the training rows' as
in `measures`.
"""

import math

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Ask, Context, Fit, Learner
from fedxai_core.learning.steps.measures import Figure, Sampling
from fedxai_core.learning.steps.rounding import near
from fedxai_core.model.intervals import COVERAGE, Intervals
from fedxai_core.model.quality import Quality
from fedxai_core.queries.study import MissRatios, MissSizes

STEP = "intervals"

_SHAPE_SHARE = 0.45
# Edges of the bands, in deviations of the target from its mean.
_BANDS = np.array([-2, -1.4, -1, -0.8, -0.65, -0.5, -0.3, 0, 0.3, 0.7, 1.2, 1.8, 2.6])
# The misses that are told apart, as multiples of the RMSE.
_LEAST, _MOST = 0.02, 4.0
# Neighbouring bands are joined until the logarithm of their s has about this deviation.
_PRECISION = 0.08
# Of the logarithm of a normal miss.
_LOG_DEVIATION = 1.1
# The factors that are tried, with noise and without. Normal misses need 3.1.
_NOISED_FACTORS = 3.1 * 1.25 ** np.array([-4, -1, 0, 1, 2, 4, 8])
_EXACT_FACTORS = 3.1 * 1.04 ** np.arange(-50, 80)
# The deviation of the training rows' share of misses from that of fresh rows, as a part of it.
_NOISED_GAP, _EXACT_GAP = 0.08, 0.25
# Intervals whose coverage is known to less than this deviation are not released.
_MOST_DOUBT = 0.05


def find_intervals(
    fit: Fit, quality: Quality | None, context: Context
) -> Learner[Intervals | None]:
    """For the outcome number. None if the rows are too few, or the noise too large."""
    if quality is None:
        return None
    exact, mean = not context.noise, float(np.ravel(fit.baseline)[0])
    deviation = quality.headline.baseline or 1.0
    unit = max(quality.headline.value, 1e-9 * deviation)
    sizes = MissSizes(exact, fit.predictor, mean + deviation * _BANDS, _LEAST * unit, _MOST * unit)
    sums = yield Ask(sizes, STEP, _SHAPE_SHARE)
    shape = _shape(sizes, sums.values[0][:, :, 0], sums.noise[0])

    factors = _EXACT_FACTORS if exact else _NOISED_FACTORS
    sums = yield Ask(MissRatios(exact, fit.predictor, factors, shape), STEP, 1 - _SHAPE_SHARE)
    factor = _factor(factors, sums.values[0].reshape(2, -1).round(6), sums.noise[0])
    if factor is None:
        return None
    widths = [near(width, width / 200) for width in (factor * shape.half_widths).tolist()]
    return Intervals(shape.knots, np.array(widths))


def _shape(query: MissSizes, pairs: Floats, noise: float) -> Intervals:
    """From each band's sums of u and 1 - u."""
    edges, span, rows = query.edges, math.log(query.most / query.least), pairs.sum(axis=1).round(6)
    ends = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
    middles = (ends[:-1] + ends[1:]) / 2

    def enough(count: Floats) -> bool:
        total = max(float(count.sum()), 1e-9)
        variance = _LOG_DEVIATION**2 / total + len(count) * (span * noise / total) ** 2 / 2
        return variance <= _PRECISION**2

    knots, widths, start = [], [], 0
    for end in range(1, len(rows) + 1):
        if end == len(rows) or (enough(rows[start:end]) and enough(rows[end:])):
            weights = (rows[start:end] - noise).clip(1e-9)
            knot = float(np.average(middles[start:end], weights=weights))
            u = pairs[start:end, 0].sum() / max(rows[start:end].sum(), 1.0)
            knots.append(near(knot, np.diff(edges).min() / 10))
            widths.append(query.least * math.exp(span * round(min(max(u, 0), 1), 6)))
            start = end
    return Intervals(np.array(knots), np.array(widths))


def _factor(factors: Floats, sides: Floats, noise: float) -> float | None:
    """From each side's rows between the `factors`: the one that a tenth of fresh rows pass."""
    wanted, sampling = 1 - COVERAGE, Sampling(_NOISED_GAP if noise else _EXACT_GAP)
    rows, bins = sides.sum(axis=1), sides.shape[1]
    if rows[0] <= 4 * noise * math.sqrt(bins):
        return None
    beyond = np.cumsum(sides[:, ::-1], axis=1)[:, -2::-1] / rows.clip(1)[:, None]
    # Near the answer, about half of the bins lie beyond it.
    variances = wanted * COVERAGE / rows.clip(1) + (noise / rows.clip(1)) ** 2 * bins / 2
    fresh = [
        sampling.fresh(Figure(training, variances[0]), Figure(holdout, variances[1]))
        for training, holdout in beyond.T.tolist()
    ]
    shares = np.minimum.accumulate([figure.value for figure in fresh]).clip(1e-3)
    if fresh[np.abs(shares - wanted).argmin()].variance > _MOST_DOUBT**2 or shares[-1] > wanted:
        return None
    # A tail falls about exponentially with the factor.
    return float(np.interp(-math.log(wanted), -np.log(shares), factors))
