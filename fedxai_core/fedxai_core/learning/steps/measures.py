"""Figures for fresh rows, with their margins, from sums over training and holdout rows.

An exact job reports the holdout's figure. With noise, the holdout's sums are the noisiest, and a
model can fit its training rows only a little better than fresh ones. So the two are combined:
with a gap between them of prior variance g, and their own variances v_t and v_h,

    figure = training + w (holdout - training),    w = (v_t + g) / (v_t + g + v_h),

whose variance is (1 - w)(v_t + g). A gap that is plainly larger than g allows replaces it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.leakage import Z
from fedxai_core.limits import ROW_FLOOR

_MOST_CALIBRATION_BANDS = 10


class Figure(NamedTuple):
    value: float
    variance: float

    @property
    def margin(self) -> float:
        return Z * math.sqrt(self.variance)


UNKNOWN = Figure(0.0, math.inf)


@dataclass(frozen=True)
class Sampling:
    """`gap` is the deviation of a private model's training error from its error on fresh rows,
    as a part of it, and None in an exact job. `repeats` rows make one independent draw."""

    gap: float | None
    repeats: float = 1.0

    def fresh(self, training: Figure, holdout: Figure, best: float = 0.0) -> Figure:
        """From the figures of both sides. `best` is the value that a perfect model has."""
        if self.gap is None or math.isinf(training.variance):
            return holdout
        gap = holdout.value - training.value
        plain = gap**2 - 3**2 * (training.variance + holdout.variance)
        prior = training.variance + max((self.gap * (training.value - best)) ** 2, plain)
        weight = prior / (prior + holdout.variance) if prior else 0.0
        return Figure(training.value + weight * gap, (1 - weight) * prior)

    def mean(self, pairs: Floats, noise: float, kurtosis: float | None = None) -> Figure:
        """The mean of u, from each side's noised sums of u and 1 - u.

        `kurtosis` is the mean of u^2 over the square of that mean. Without it, u is 0 or 1.
        """
        sides = []
        for total, rest in pairs.reshape(2, 2).tolist():
            if (rows := total + rest) <= 4 * noise:
                sides.append(UNKNOWN)
                continue
            mean = min(1.0, total / rows)
            # Agresti and Coull's two more of each keep a share's variance above 0.
            share = (max(total, 0) + 2) / (max(total, 0) + max(rest, 0) + 4)
            spread = share * (1 - share) if kurtosis is None else mean**2 * (kurtosis - 1)
            blur = (noise * math.hypot(mean, 1 - mean) / rows) ** 2
            sides.append(Figure(mean, spread * self.repeats / rows + blur))
        return self.fresh(sides[0], sides[1], best=1.0 if kurtosis is None else 0.0)

    def auc(self, bands: Floats, noise: float) -> Figure:
        """From each side's rows by band of risk and by level, of shape (2, bands, 2)."""
        return self.fresh(self._auc(bands[0], noise), self._auc(bands[1], noise), best=1.0)

    def _auc(self, counts: Floats, noise: float) -> Figure:
        """The sampling variance is DeLong's (1988). The noise's follows from the AUC's slope in
        each count. A tie within a band counts half."""
        totals = counts.sum(axis=0)
        if totals.min() <= 2 * noise * math.sqrt(len(counts)):
            return UNKNOWN
        shares = counts / totals
        places = np.cumsum(shares, axis=0) - shares / 2
        wins = np.column_stack([places[:, 1], 1 - places[:, 0]])
        value = float(np.clip(shares[:, 0] @ wins[:, 0], 0, 1))
        squares = (wins - value) ** 2
        # One more row of each level, as far off as can be, keeps a perfect AUC's variance above 0.
        sampling = ((counts.clip(0) * squares).sum(axis=0) + 0.25) * self.repeats
        return Figure(value, float(((sampling + noise**2 * squares.sum(axis=0)) / totals**2).sum()))

    def calibration(self, bands: Floats, places: Floats, ends: Floats, noise: float) -> Floats:
        """The lines of `Quality.calibration`. `places` are the bands' sums of positions between
        their `ends`. With noise both sides count; without, a line has ROW_FLOOR persons."""
        counts, places = bands[1], places[1]
        if noise:
            counts, places, noise = bands.sum(axis=0), places.sum(axis=0), noise * math.sqrt(2)
        rows = counts.sum(axis=1)
        middle = (places / rows.clip(1)).clip(-1, 1)
        risks = ends[:-1] + np.diff(ends) * (1 + middle) / 2
        fewest = max(2 * ROW_FLOOR * self.repeats, 10 * noise)
        wanted = max(fewest, 0.9 * rows.sum() / _MOST_CALIBRATION_BANDS)
        lines, start = [], 0
        for end in range(1, len(rows) + 1):
            size, last = float(rows[start:end].sum()), end == len(rows)
            if size >= (fewest if last else wanted) and (last or rows[end:].sum() >= fewest):
                events = float(counts[start:end, 0].sum().clip(0, size))
                rate, share = events / size, (events + 2) / (size + 4)
                variance = share * (1 - share) * self.repeats / size
                variance += (end - start) * (noise * math.hypot(rate, 1 - rate) / size) ** 2
                risk = np.average(risks[start:end], weights=rows[start:end].clip(0))
                lines.append([risk, rate, Z * math.sqrt(variance), round(size)])
                start = end
        return np.reshape(lines, (-1, 4))
