"""The model that ignores the inputs, and what else a fit must know of the target."""

import math
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Context, Learner
from fedxai_core.learning.steps.rounding import roundest
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.model.losses import Loss
from fedxai_core.queries.derivatives import Fence
from fedxai_core.queries.targets import Distances
from fedxai_core.schema import Schema

STEP = "target"

# An exact fit leaves out a target that lies this many times the target's range beyond that range.
FENCE = 10
# A prediction may lie this part of the target's range beyond that range.
_MARGIN = 0.25
# The range of a target says little of its rate per unit of exposure. Rates may lie this factor
# above the mean rate, and its square below.
_RATE_RATIO = 1e3
# No normal or uniform target has values this many mean absolute distances from its centre.
_HEAVY = 12
# A range that ends this many times further out than a second histogram shows rows is not believed.
_UNCONFIRMED = 3


@dataclass(frozen=True)
class Target:
    """`constant` holds the scores of the model that ignores the inputs, and `unit` each output's
    mean curvature there. `deviation` is that of a row's residual, and `reach` is as far as
    residuals go. The target is `heavy` if rare large values carry much of its mean.
    `exposure` is the mean one."""

    loss: Loss
    constant: Floats
    unit: Floats
    deviation: float
    reach: float
    heavy: bool = False
    fence: Fence | None = None
    spent: float = 0.0
    exposure: float = 1.0

    @property
    def dispersion(self) -> float:
        """The variance of a residual over its curvature."""
        return self.deviation**2 / float(self.unit.sum())

    @property
    def spread(self) -> float:
        """A large effect on the scores: the target's deviation, or 2.5 in a logarithm (Gelman,
        Jakulin, Pittau and Su 2008)."""
        return self.deviation if self.loss.outcome == "number" else 2.5


def describe(schema: Schema, scale: Scale, context: Context, share: float) -> Learner[Target]:
    """Takes a round, and at most `share` of the budget, only for a private number or amount."""
    if schema.target.levels:
        return _categorical(schema, scale)
    marginal, amount = scale.target, schema.kind == "amount"
    low, high, mean, deviation = marginal.low, marginal.high, marginal.mean, marginal.deviation
    reach, heavy, spent = high - low, False, 0.0
    floor, ceiling = marginal.floor, marginal.ceiling
    if context.noise:
        # Where most rows share one value, the few others are all there is to see.
        sparse = marginal.shared_part > 0.5 or high == low
        first, median, last = marginal.quantiles(np.array([0.1, 0.5, 0.9])).tolist()
        centre = marginal.shared if sparse and marginal.shared is not None else median
        centre, spent = 0.0 if amount else centre, share if sparse else share / 4
        width = min(reach, 16 * (last - first)) or reach
        edges: Floats = (
            np.exp2(np.arange(-12.0, 9)) * width if width else np.exp2(np.arange(-20.0, 40))
        )
        sums = yield scale.ask(Distances(centre, edges), STEP, spent)
        tail, distance, square = _tail(edges, sums.values[0].ravel(), sums.noise[0], scale.rows)
        if 0 < _UNCONFIRMED * tail < max(high - centre, centre - low):
            # One histogram in fifty has a far bin of nothing but noise, which this one lacks.
            low, high = floor, ceiling = max(low, centre - 2 * tail), min(high, centre + 2 * tail)
            values, weights = marginal.sample()
            weights = weights * ((values >= low) & (values <= high)) + 1e-12
            mean = float(np.average(values.clip(low, high), weights=weights))
            deviation = math.sqrt(np.average((values.clip(low, high) - mean) ** 2, weights=weights))
        heavy, reach = tail > _HEAVY * distance > 0, max(high - low, tail)
        if heavy:
            low, high = min(low, centre - tail) if low < centre else low, max(high, centre + tail)
            deviation = math.sqrt(square)
            mean = distance if amount else mean
    deviation = deviation or reach or 1.0
    reach, margin = reach or deviation, _MARGIN * (high - low)
    if context.noise:
        # The more rows the noise hides beyond the range, the wider its margin is.
        margin = max(margin, ceiling - high, low - floor)
    exposure = scale.marginals[-1] if schema.exposure else None
    usual, fence = exposure.mean if exposure and exposure.mean > 0 else 1.0, None
    if not context.noise:
        if high == low or scale.rows < 4 * marginal.fewest:
            # The row floor has left too little of the range to tell what is far from it.
            deviation = reach = max(high - low, abs(mean)) or 1.0
        wide = FENCE * reach
        fence = Fence(low - wide, high + wide, (FENCE + 1) * exposure.high if exposure else 1.0)
    if amount:
        mean = max(mean, deviation / scale.rows)
        rate = mean / usual
        # A long exposure without an event can be expected to have had more than any row shows.
        reach *= 4 if exposure else 1
        most = rate * _RATE_RATIO if exposure else max(high + margin, rate)
        if exposure and context.noise:
            # Clipping lets a few rows be given any rate. None shows above the largest target over
            # a short exposure.
            short = max(exposure.quantiles(np.array([0.05])).item(), usual / _RATE_RATIO)
            most = min(most, max(high / short, 10 * rate))
        bounds = rate / _RATE_RATIO**2, most
        loss, unit = Loss.of(schema, *(roundest(end, 1.5 * end) for end in bounds)), mean
        constant = loss.link(np.array([rate]))
    else:
        loss = Loss.of(schema, *_bounds(low, high, margin, schema.target.bounds))
        constant, unit = np.array([mean]), 1.0
    return Target(loss, constant, np.array([unit]), deviation, reach, heavy, fence, spent, usual)


def _categorical(schema: Schema, scale: Scale) -> Target:
    loss = Loss.of(schema)
    # Half a row for each level, as in Jeffreys's prior, keeps every score finite.
    counts = scale.target.shares[: len(schema.target.levels)].clip(0) * scale.rows + 0.5
    shares = (counts / counts.sum())[-loss.outputs :]
    unit = loss.curvature(shares)
    return Target(loss, loss.link(shares), unit, math.sqrt(unit.sum()), math.sqrt(loss.outputs))


def _bounds(
    low: float, high: float, margin: float, declared: tuple[float, float] | None
) -> tuple[float, float]:
    """In round numbers. A target that is never negative is never predicted to be."""
    least, most = declared or (0.0 if low >= 0 else -math.inf, math.inf)
    if margin:
        digits = -math.floor(math.log10(margin))
        low, high = round(low - margin, digits), round(high + margin, digits)
    return min(max(low, least), most), min(max(high, least), most)


def _tail(edges: Floats, counts: Floats, noise: float, rows: float) -> tuple[float, float, float]:
    """From a noised histogram in octaves: how far rows show, and their mean distance and square.

    The tail starts at the last two bins that stand four deviations out of the noise together, and
    goes on while bins stand two out.
    """
    counts = counts[1:-1]
    sure = np.flatnonzero(counts[:-1] + counts[1:] > 4 * math.sqrt(2) * noise)
    if not len(sure):
        return 0.0, 0.0, 0.0
    last = int(sure[-1])
    while last + 1 < len(counts) and counts[last + 1] > 2 * noise:
        last += 1
    parts, middles = counts[: last + 1].clip(0) / rows, edges[: last + 1] * math.sqrt(2)
    return float(edges[last + 1]), float(parts @ middles), float(parts @ middles**2)
