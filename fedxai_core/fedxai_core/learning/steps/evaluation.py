"""What every finished model is measured for: holdout error, and membership leakage.

One round finds how large the errors are. A second measures them at that scale.
"""

import math

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.learning.base import Ask, Context, Fit, Learner, Sums
from fedxai_core.learning.steps.leakage import (
    FALSE_POSITIVES,
    Histogram,
    Z,
    measure_leakage,
    resolves_tpr,
)
from fedxai_core.learning.steps.scale import FENCE
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.model.file import Leakage
from fedxai_core.model.quality import Measure, Quality
from fedxai_core.queries.residuals import OCTAVES, Errors, ErrorSizes

STEP = "evaluate"

_SIZES_SHARE = 0.25
_MOST_BINS = 100
# In deviations of noise. The cap is meant to have about 3 beyond it. With this many, it has missed
# a tail that was spread too thin to show, and the error would be flattered.
_MOST_BEYOND = 7
# The upper end of each bin of `ErrorSizes`. The last one has none, and takes its lower end.
_TOPS = np.append(OCTAVES, OCTAVES[-1])


def evaluate(
    fit: Fit, context: Context, rows_per_unit: int = 1
) -> Learner[tuple[Quality | None, Leakage | None]]:
    deviation, exact = fit.target_deviation or 1.0, not context.noise
    sizes = yield Ask(ErrorSizes(fit.predictor, fit.target_mean, deviation), STEP, _SIZES_SHARE)
    model, baseline = (_occupied(sizes, block) for block in (0, 1))
    held = round(sizes.values[2].item())
    if held < max(ROW_FLOOR, sizes.noise[2]) or not (model.any() and baseline.any()):
        return None, None

    if exact:
        caps = _fences(model, baseline)
    else:
        caps = _cap(model, sizes.noise[0]), _cap(baseline, sizes.noise[1])
    # About the noise on each count of the coming histogram.
    noise = 1.8 * context.noise
    edges = np.unique(_quantiles(model, _ranks(model.sum(), held, noise)) * deviation)
    caps = caps[0] * deviation, caps[1] * deviation
    query = Errors(fit.predictor, fit.target_mean, edges, caps, fenced=exact)
    most = round(model.sum()) if exact else limits.ROWS
    sums = yield Ask(query, STEP, 1 - _SIZES_SHARE, most)

    counts = sums.values[0].reshape(2, -1)
    training, holdout = (
        Histogram(side.round() if exact else side, sums.noise[0], rows_per_unit) for side in counts
    )
    quality = _exact_quality(sums, caps, held) if exact else _noised_quality(sums, caps)
    return quality, measure_leakage(training, holdout)


def caveats(quality: Quality | None) -> tuple[str, ...]:
    """What the holdout error does not count."""
    if quality and quality.cap:
        return (
            f"In the holdout error, no row counts as more than {quality.cap:.3g} off. Few are "
            "further off than that, and the noise hides how far.",
        )
    if quality and quality.left_out:
        return (
            f"The holdout error leaves out {quality.left_out:,} of the holdout rows: each is off "
            f"by more than {FENCE} times the usual range of the target and of the errors.",
        )
    return ()


def _occupied(sums: Sums, block: int) -> Floats:
    """A histogram's counts in each run of filled bins that noise could not have made."""
    counts, noise = sums.values[block].ravel().round(), sums.noise[block]
    filled = counts > noise
    run = np.cumsum(~filled)
    real = np.bincount(run, counts * filled) > 4.2 * noise * np.sqrt(np.bincount(run, filled))
    return np.where(filled & real[run], counts, 0)


def _quantiles(counts: Floats, ranks: Floats) -> Floats:
    """The errors at these ranks, if they are spread evenly over the logarithm in each bin."""
    below = np.cumsum(counts)
    bins = np.searchsorted(below, ranks)
    errors: Floats = _TOPS[bins] / 2 ** ((below[bins] - ranks) / counts[bins])
    return errors


def _ranks(rows: float, held: int, noise: float) -> Floats:
    """Where the attack's thresholds go. Each bin sharpens it, and adds its own noise."""
    bins = np.clip(min(rows / ROW_FLOOR, math.sqrt(held / max(noise, 1e-9))), 3, _MOST_BINS)
    shares = np.arange(1, int(bins)) / int(bins)
    if resolves_tpr(held, noise / 2):
        first = FALSE_POSITIVES * 2.0 ** np.arange(0, 6, 2 if noise else 1)
        shares = np.append(first[first < shares[0] / 1.5], shares)
    return shares * rows


def _cap(counts: Floats, noise: float) -> float:
    """As far out as rows show through the noise, so that a heavy tail widens the margin instead
    of lowering the error."""
    rows = counts.sum()
    return float(_quantiles(counts, np.array([rows - min(2 * noise, rows / 20)]))[0])


def _fences(model: Floats, baseline: Floats) -> tuple[float, float]:
    """As in training, only what is FENCE times beyond the body of the rows is left out. Each cap
    is the largest error within that, which keeps the most digits in the sum."""
    rows = model.sum()
    body = np.array([rows - max(min(3, rows / 8), rows / 400)])
    fence = FENCE * max(_quantiles(counts, body)[0] for counts in (model, baseline))
    first, second = (
        _TOPS[(counts > 0) & (2 * fence > _TOPS)].max() for counts in (model, baseline)
    )
    return float(first), float(second)


def _exact_quality(sums: Sums, caps: tuple[float, float], held: int) -> Quality | None:
    model, baseline = (values[1].ravel().tolist() for values in sums.values[1:])
    rows = round(sum(model))
    if rows < ROW_FLOOR:
        return None
    mse, baseline_mse = model[0] / rows * caps[0] ** 2, baseline[0] / rows * caps[1] ** 2
    return Quality(rows, (Measure("rmse", mse**0.5, 0.0, baseline_mse**0.5),), left_out=held - rows)


def _mean_square(pair: Floats, noise: float, cap: float) -> tuple[float, float]:
    """With its margin, from the noised sums of u and 1 - u."""
    rows = float(pair.sum())
    if rows < 4 * noise:
        return 0.0, math.inf
    mean = min(1.0, float(pair.flat[0]) / rows)
    return mean * cap**2, Z * noise * math.hypot(mean, 1 - mean) / rows * cap**2


def _noised_quality(sums: Sums, caps: tuple[float, float]) -> Quality | None:
    if sums.values[1][0, 0, 0] > _MOST_BEYOND * sums.noise[1]:
        return None
    mse, margin = _mean_square(sums.values[1][1], sums.noise[1], caps[0])
    baseline, doubt = _mean_square(sums.values[2][1], sums.noise[2], caps[1])
    if doubt > baseline / 10:
        # A mean does not overfit, so all rows can stand in for the holdout.
        pooled = sums.values[2].sum(axis=0)
        baseline, doubt = _mean_square(pooled, sums.noise[2] * math.sqrt(2), caps[1])
    # Noise must not pass a model off as perfect, so the figure is at least one deviation of it.
    mse = max(mse, margin / Z)
    if math.isinf(margin) or baseline <= doubt:
        return None
    return Quality(
        round(sums.values[1][1].sum()),
        (Measure("rmse", mse**0.5, margin / 2 / mse**0.5, baseline**0.5),),
        cap=caps[0],
    )
