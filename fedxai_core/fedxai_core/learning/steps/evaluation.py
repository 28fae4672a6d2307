"""What every finished model is measured for: its error on fresh rows, and membership leakage.

One round finds how large the errors are. A second measures them at that scale.
"""

import math

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.formats import figure
from fedxai_core.learning.base import Ask, Context, Fit, Learner, Sums
from fedxai_core.learning.steps.leakage import (
    FALSE_POSITIVES,
    Histogram,
    Z,
    measure_leakage,
    resolves_tpr,
)
from fedxai_core.learning.steps.measures import Figure, Sampling
from fedxai_core.learning.steps.target import FENCE
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.model.file import Leakage
from fedxai_core.model.losses import LARGEST_LOG_ODDS, Loss
from fedxai_core.model.quality import Measure, Quality
from fedxai_core.queries.residuals import LOG_ODDS, OCTAVES, Errors, ErrorSizes

STEP = "evaluate"

_SIZES_SHARE = 0.25
_MOST_BINS = 100
# With a wider margin, an AUC cannot tell a good model from a poor one.
_WIDEST_AUC = 0.2
# The cap goes out as far as keeps the noise on the mean deviance below this part of it.
_TOLERANCE = 0.005
# In deviations of noise. The cap is meant to have about 3 beyond it. With this many, it has missed
# a tail that was spread too thin to show, and the error would be flattered.
_MOST_BEYOND = 7
# The upper end of each bin of `ErrorSizes`. The last one has none, and takes its lower end.
_TOPS = np.append(OCTAVES, OCTAVES[-1])
# The error of a row whose level was given the least probability that any is given.
_WORST_GUESS = math.sqrt(2 * (LARGEST_LOG_ODDS + math.log(limits.CLASSES)))


def evaluate(fit: Fit, context: Context) -> Learner[tuple[Quality | None, Leakage | None]]:
    """Either is None if the holdout is too small, or the noise too large, to measure it."""
    loss, exact = fit.predictor.loss, not context.noise
    baseline, unit = np.atleast_1d(np.asarray(fit.baseline, np.float64)), fit.deviation or 1.0
    unit = math.sqrt(unit) if loss.outcome == "amount" else unit
    sizes = yield Ask(ErrorSizes(fit.predictor, baseline, unit, exact), STEP, _SIZES_SHARE)
    counts = _occupied(sizes, 0), _occupied(sizes, 1)
    held, rows = round(sizes.values[2].item()), float(counts[0].sum())
    if held < max(ROW_FLOOR, sizes.noise[2]) or not (rows and counts[1].any()):
        return None, None

    # About the noise on each sum of the coming round.
    noise = 1.8 * context.noise
    if exact:
        caps = np.full(2, _WORST_GUESS) if loss.categorical else _fences(*counts) * unit
    else:
        # A far bin of noise would swamp the baseline's sum, which has little of the budget. Cutting
        # its tail short instead cannot flatter the model.
        body = max(counts[1].sum() - 6 * sizes.noise[1], 0.9 * counts[1].sum())
        trimmed = counts[0], np.diff(counts[1].cumsum().clip(0, body), prepend=0)
        caps = (
            np.maximum.accumulate([_cap(trimmed[i], sizes.noise[i], noise) for i in (0, 1)]) * unit
        )
        if loss.categorical:
            # The rows of a rare level are the tail, and they must count in full.
            rarest = max(_shares(loss, baseline).min(), min(0.5, noise / rows))
            caps = caps.clip(math.sqrt(-2 * math.log(rarest)), _WORST_GUESS)
    edges = np.unique(_quantiles(counts[0], _ranks(rows, held, noise)) * unit)
    edges = edges if exact else np.append(edges[edges < caps[0]], caps[0])
    bands = _bands(loss, baseline, sizes, noise) if loss.outcome == "binary" else np.zeros(0)
    query = Errors(fit.predictor, baseline, edges, (float(caps[0]), float(caps[1])), exact, bands)
    sums = yield Ask(query, STEP, 1 - _SIZES_SHARE, round(rows) if exact else limits.ROWS)

    sides = sums.values[0].reshape(2, -1)
    sides = sides.round() if exact else sides
    # With noise, the gate has weighted each person's rows to one.
    sampling = Sampling(None, sides[1].sum() / held) if exact else Sampling(_gap(context, rows))
    leakage = measure_leakage(*(Histogram(s, sums.noise[0], sampling.repeats) for s in sides))
    kurtoses = [_kurtosis(counts[i], caps[i] / unit) for i in (0, 1)]
    halfway = rows - float(
        np.interp(math.log(caps[0] / unit / 2), np.log(_TOPS), counts[0].cumsum())
    )
    return _quality(query, sums, sampling, kurtoses, 0.0 if exact else halfway), leakage


def caveats(quality: Quality | None) -> tuple[str, ...]:
    """What the error does not count."""
    if quality and quality.cap:
        return (
            f"In the {quality.headline.label}, no row counts as more than "
            f"{figure(quality.cap, 3)}. Few are further off than that, and the noise hides "
            "how far.",
        )
    if quality and quality.left_out:
        return (
            f"The holdout error leaves out {quality.left_out:,} of the holdout rows: each is off "
            f"by more than {FENCE} times the usual range of the target and of the errors.",
        )
    return ()


def _shares(loss: Loss, baseline: Floats) -> Floats:
    """The part of the rows that has each level."""
    shares = loss.mean(baseline[None])[0]
    return shares if loss.outputs > 1 else np.append(1 - shares, shares)


def _gap(context: Context, rows: float) -> float:
    """A model of p weights flatters its training rows by about 2 p / rows, and few private ones
    have over 100 in effect. Noise bounds that too: a model cannot fit what it cannot see."""
    return max(0.02, min(200 / rows, 0.3 / context.noise))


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


def _kurtosis(counts: Floats, cap: float) -> float:
    """Of the errors up to the cap. Rows crowd to the low end of the far octaves."""
    shares = np.where(cap >= _TOPS / 2, counts, 0) / counts.sum()
    squares = np.minimum(_TOPS / 1.5, cap) ** 2
    return max(1.0, float(shares @ squares**2 / (shares @ squares) ** 2))


def _ranks(rows: float, held: int, noise: float) -> Floats:
    """Where the attack's thresholds go. Each bin sharpens it, and adds its own noise."""
    bins = np.clip(min(rows / ROW_FLOOR, math.sqrt(held / max(noise, 1e-9))), 3, _MOST_BINS)
    shares = np.arange(1, int(bins)) / int(bins)
    if resolves_tpr(held, noise / 2):
        first = FALSE_POSITIVES * 2.0 ** np.arange(0, 6, 2 if noise else 1)
        shares = np.append(first[first < shares[0] / 1.5], shares)
    return shares * rows


def _bands(loss: Loss, baseline: Floats, sizes: Sums, noise: float) -> Floats:
    """Risks that cut the rows into bands. Each band sharpens the AUC, and adds its own noise.

    The bands have equal shares of rows and expected events taken together, so that a rare outcome
    gets narrow ones where its events are.
    """
    counts = sizes.values[3].ravel().round()
    counts = np.where(counts > 2 * sizes.noise[3], counts, 0) + 1e-9
    ends = np.r_[2 * LOG_ODDS[0], LOG_ODDS, 2 * LOG_ODDS[-1]] + baseline
    risks = loss.mean((ends[:-1] + ends[1:]) / 2)
    levels = counts * risks, counts * (1 - risks)
    rarer = min(level.sum() for level in levels)
    count = int(np.clip(2 * math.sqrt(rarer / noise), 4, 40)) if noise else 2 * _MOST_BINS
    below = np.cumsum(np.r_[0, sum(level / level.sum() for level in levels)]) / 2
    return np.unique(loss.mean(np.interp(np.arange(1, count) / count, below, ends)))


def _cap(counts: Floats, noise: float, next_noise: float) -> float:
    """As far out as rows show through the noise, so that a heavy tail widens the margin instead
    of lowering the error; and further where that costs little."""
    rows = counts.sum()
    visible = float(_quantiles(counts, np.array([rows - min(2 * noise, rows / 20)]))[0])
    return max(visible, math.sqrt(_TOLERANCE * (counts @ (_TOPS / 1.5) ** 2) / next_noise))


def _excess(ratio: float) -> float:
    """How far the squared errors beyond the cap exceed its square, as a part of it. A Pareto tail
    of index a has 2^a times as many rows beyond half the cap, which is `ratio`, and gives
    2 / (a - 2). Too few rows show for an index outside 3 to 6 to be believed."""
    return 2 / (math.log2(min(max(ratio, 2**3), 2**6)) - 2)


def _fences(model: Floats, baseline: Floats) -> Floats:
    """As in training, only what is FENCE times beyond the body of the rows is left out. Each cap
    is the largest error within that, which keeps the most digits in the sum."""
    rows = model.sum()
    body = np.array([rows - max(min(3, rows / 8), rows / 400)])
    fence = FENCE * max(_quantiles(counts, body)[0] for counts in (model, baseline))
    return np.array([_TOPS[(one > 0) & (2 * fence > _TOPS)].max() for one in (model, baseline)])


def _quality(
    query: Errors, sums: Sums, sampling: Sampling, kurtoses: list[float], halfway: float
) -> Quality | None:
    """`halfway` rows are off by more than half of the cap."""
    loss, cap, noise = query.predictor.loss, query.caps[0], sums.noise[0]
    capped = bool(noise) and not (loss.categorical and cap >= _WORST_GUESS)
    sides, rows = sums.values[0].reshape(2, -1), round(sums.values[1][1].sum())
    model, baseline = (
        sampling.mean(sums.values[i], sums.noise[i], kurtoses[i - 1]) for i in (1, 2)
    )
    if noise:
        beyond = float(sides[0, -1])
        if beyond > _MOST_BEYOND * noise or math.isinf(model.variance):
            return None
        if loss.categorical:
            # The baseline's deviance follows from the released shares, with far less noise.
            shares = _shares(loss, query.baseline)
            baseline = Figure(-2 * float(shares @ np.log(shares)) / query.caps[1] ** 2, 0.0)
        elif baseline.value <= baseline.margin:
            return None
        # Rows beyond the cap lie further out than they count, give or take as much.
        # A cap of four times the usual error lies in the tail, whose shape then shows how far.
        seen, far = max(beyond, noise), model.value < 1 / 4**2 and not loss.categorical
        unseen = (_excess(halfway / seen) if far else 0.5) * seen / float(sides[0].sum()) * capped
        variance, allowed = model.variance + unseen**2, beyond > 2 * noise
        # Noise must not pass a model off as perfect, so the figure is at least one deviation of it.
        model = Figure(max(model.value + unseen * allowed, variance**0.5), variance)
        if not loss.categorical:
            # The same rows lie beyond the baseline's cap, which may have counted more of them.
            trained, ratio = float(sides[0].sum()), (cap / query.caps[1]) ** 2
            extra = max(0.0, unseen * ratio - seen / trained * (1 - ratio)) * allowed
            lead = baseline.value + extra - model.value * ratio
            # A difference that the noise explains is neither a win nor a loss.
            lead *= abs(lead) > Z * math.hypot(sums.noise[1] * ratio, sums.noise[2]) / trained
            baseline = Figure(model.value * ratio + lead, baseline.variance)
    elif rows < ROW_FLOOR * sampling.repeats:
        return None
    deviance = Figure(model.value * cap**2, model.variance * cap**4)
    measures = [headline(loss, deviance, baseline.value * query.caps[1] ** 2)]
    calibration = None
    if loss.outcome == "binary":
        bands, places = sums.values[4].reshape(2, -1, 2), sums.values[5].reshape(2, -1)
        bands = bands if noise else bands.round()
        auc = sampling.auc(bands, sums.noise[4])
        if auc.margin < _WIDEST_AUC:
            measures.append(Measure("auc", auc.value, auc.margin, 0.5))
        calibration = sampling.calibration(bands, places, np.r_[0, query.bands, 1], sums.noise[4])
    if loss.categorical:
        right = sampling.mean(sums.values[3], sums.noise[3])
        commonest = float(_shares(loss, query.baseline).max())
        commonest = commonest if noise else sampling.mean(sums.values[-1], 0.0).value
        measures.append(Measure("accuracy", max(0.0, right.value), right.margin, commonest))
    return Quality(
        rows,
        tuple(measure for measure in measures if math.isfinite(measure.margin)),
        calibration if calibration is not None and len(calibration) > 1 else None,
        cap=headline(loss, Figure(cap**2, 0), 0).value if capped else None,
        left_out=0 if noise else round(sides[1].sum()) - rows,
    )


def headline(loss: Loss, deviance: Figure, baseline: float) -> Measure:
    """The outcome's first measure, from the mean deviance of the model and of the `baseline`."""
    if loss.outcome == "amount":
        return Measure("deviance", deviance.value, deviance.margin, baseline)
    if loss.categorical:
        return Measure("log_loss", deviance.value / 2, deviance.margin / 2, baseline / 2)
    # The root's interval is lopsided, and the margin is its longer side.
    rmse = math.sqrt(deviance.value)
    margin = rmse - math.sqrt(max(deviance.value - deviance.margin, 0))
    return Measure("rmse", rmse, margin, math.sqrt(baseline))
