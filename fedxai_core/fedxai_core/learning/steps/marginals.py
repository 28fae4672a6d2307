"""What a column's histogram says about it: its range, its ranks, and which features it can carry.

Every figure here has at least `fewest` persons behind it. That is the row floor in an exact job,
and in a private one it is the count that noise cannot explain.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.histogram import Histogram
from fedxai_core.learning.steps.rounding import near, rounded, roundest
from fedxai_core.model.partitions import Partition

# The bulk of a column is all but this part of it on each side. The outer peaks stand at its ends.
_TAIL = 0.025
# The range stops this many widths of the central 98% beyond them. Further values are taken for
# mistakes: even a log-normal that spans six decades has only 0.1% there.
_FENCE = 4.0
# A value is shared if it has this part of the rows, and twice as many as any other.
_SHARED = 0.15
# A positive input also enters as its logarithm if the ends of its bulk are in this ratio, and its
# median is nearer to their geometric mean than to their arithmetic one.
_DECADES = 10.0
# Means and deviations are taken over this many evenly spaced quantiles.
_GRID = (np.arange(1000) + 0.5) / 1000


@dataclass(frozen=True)
class Marginal:
    """One column. A category has only `shares` (of each level) and `blank`.

    A number's values lie from `low` to `high`; `floor` and `ceiling` add a margin for those that
    were too few to show. `blank` is the part of the rows without a value, and `shared_part` the
    part of the others that hold the value `shared`. `rest` is the histogram of all other values,
    if they were found, and `varies` says whether enough persons differ from the commonest of them.
    """

    blank: float = 0.0
    shares: Floats = field(default_factory=lambda: np.zeros(0))
    low: float = 0.0
    high: float = 0.0
    floor: float = 0.0
    ceiling: float = 0.0
    shared: float | None = None
    shared_part: float = 0.0
    rest: Histogram | None = None
    varies: bool = False
    logarithmic: bool = False
    fewest: float = 1.0

    def quantiles(self, probabilities: Floats) -> Floats:
        """Of the values other than the shared one, within the range."""
        if self.rest is None:
            return np.full(np.shape(probabilities), self.low)
        return self.rest.quantiles(probabilities).clip(self.low, self.high)

    def sample(self) -> tuple[Floats, Floats]:
        """Values and weights that stand for the rows with a value."""
        values = np.append(self.quantiles(_GRID), self.low if self.shared is None else self.shared)
        weights = np.full(len(_GRID), (1 - self.shared_part) / len(_GRID))
        return values, np.append(weights, self.shared_part)

    def typical(self, ranks: Floats) -> Floats:
        """The round value, or the level, at each of `ranks` from 0 to 1."""
        if len(self.shares):
            return np.searchsorted(np.cumsum(self.shares), ranks).astype(float)
        others = self.quantiles((ranks / max(1 - self.shared_part, 1e-9)).clip(max=1))
        values = rounded(others, np.array(self.deviation / 20))
        values[ranks > 1 - self.shared_part] = self.shared
        return values

    @property
    def mean(self) -> float:
        values, weights = self.sample()
        return float(values[0] + weights @ (values - values[0]))

    @property
    def deviation(self) -> float:
        values, weights = self.sample()
        return math.sqrt(weights @ (values - self.mean) ** 2)

    def with_shared_in_range(self) -> "Marginal":
        """An input's indicator speaks for a shared value that is clipped. A target has none."""
        if self.shared is None:
            return self
        low, floor = min(self.low, self.shared), min(self.floor, self.shared)
        high, ceiling = max(self.high, self.shared), max(self.ceiling, self.shared)
        return replace(self, low=low, high=high, floor=floor, ceiling=ceiling)

    def partition(self, sets: int) -> Partition:
        """Up to `sets` peaks at evenly spaced ranks, each the roundest number near its quantile.
        A column of no more values than that has a peak at each."""
        peaks = np.unique(self.quantiles(np.linspace(_TAIL, 1 - _TAIL, sets)))
        held = np.zeros(0)
        if self.rest is not None:
            inside = (self.rest.start >= self.low) & (self.rest.start <= self.high)
            common = self.rest[self.rest.points & inside & (self.rest.counts >= self.fewest)]
            held = common.start
            if len(held) <= sets and common.total > (1 - _TAIL) * self.rest.total:
                peaks = held
        if len(peaks) < 2 and self.varies:
            peaks = np.unique([self.low, self.high])
        if len(peaks) > 1:
            gaps = np.minimum(np.diff(peaks, prepend=-np.inf), np.diff(peaks, append=np.inf))
            pairs = zip(peaks.tolist(), gaps.tolist(), strict=True)
            peaks = np.array([peak if peak in held else near(peak, gap / 8) for peak, gap in pairs])
        first, *inner, last = [*peaks.tolist(), *peaks.tolist()][: max(2, len(peaks))]
        return Partition(first, last, len(peaks), tuple(inner), self.shared, self.blank > 0)


def _blank(count: float, rows: float, fewest: float) -> float:
    return near(count / rows, 0.001) if min(count, rows - count) >= fewest else 0.0


def of_category(counts: Floats, rows: float, fewest: float) -> Marginal:
    """From the counts of each level, of "other" and of blanks. A rare level's share is 0."""
    shares = np.where(counts[:-1] >= fewest, counts[:-1], 0)
    shares /= max(shares.sum(), 1.0)
    return Marginal(_blank(counts[-1], rows, fewest), rounded(shares[:-1], shares[:-1] / 100))


def of_number(
    histogram: Histogram, rows: float, fewest: float, bounds: tuple[float, float] | None
) -> Marginal:
    """`rows` counts those without a value too. The range stays within any declared `bounds`."""
    blank = _blank(histogram.blank, rows, fewest)
    if histogram.total < fewest:
        return Marginal(blank)
    present = rows * (1 - blank)
    shared, part, rest = _split_shared(histogram, present, fewest)
    if shared is not None and rest.total < fewest:
        return Marginal(blank, np.zeros(0), shared, shared, shared, shared, shared, part)

    # Each end of the range is at a rank that `fewest` persons reach. Noise has hidden as many, and
    # any rows that no bin accounts for, perhaps all on one side.
    unseen = fewest + max(fewest, present - histogram.total) * bool(histogram.noise)
    hidden = min(0.5, unseen / rest.total)
    end = 0.0 if histogram.noise else min(0.5, fewest / rest.total) * (1 - 1e-9)
    low, high = _fenced(rest, end)
    ordered = np.sort(rest.counts)[::-1]
    varies = ordered[1:].sum() >= fewest or (histogram.noise > 0 and low < high)
    bottom, middle, top = rest.quantiles(np.array([_TAIL, 0.5, 1 - _TAIL])).clip(low, high)
    logarithmic = bool(
        low > 0
        and top > _DECADES * bottom
        and middle < ((bottom + top) / 2 + math.sqrt(bottom * top)) / 2
        and ordered[2:].sum() >= fewest
    )
    if logarithmic:
        # The bin above 0 starts at the least positive number, whose logarithm dwarfs all others.
        low = max(low, bottom / 1000)
    if rest[rest.points].total > rest.total - fewest > 0 and rest.points.sum() <= 2:
        floor, ceiling = low, high
    else:
        floor, ceiling = _with_margin(low, high, hidden, logarithmic)
        low, high = near(low, (low - floor) / 20), near(high, (ceiling - high) / 20)
    span = ceiling - floor
    if shared is not None and not logarithmic and floor - span <= shared <= ceiling + span:
        floor, ceiling = min(floor, shared), max(ceiling, shared)
    ends = np.clip([low, high, floor, ceiling], *(bounds or (-np.inf, np.inf)))
    low, high, floor, ceiling = ends.tolist()
    return Marginal(
        blank,
        np.zeros(0),
        low,
        high,
        floor,
        ceiling,
        shared,
        part,
        rest,
        varies,
        logarithmic,
        fewest,
    )


def _fenced(histogram: Histogram, end: float) -> tuple[float, float]:
    """The quantiles at `end` from each side, but no further out than the fence."""
    body = max(end, 0.01)
    low, first, last, high = histogram.quantiles(np.array([end, body, 1 - body, 1 - end])).tolist()
    reach = _FENCE * (last - first) or math.inf
    return max(low, first - reach), min(high, last + reach)


def _with_margin(low: float, high: float, hidden: float, logarithmic: bool) -> tuple[float, float]:
    """The more of the rows lie beyond each end, the wider the margin. Where a tenth do, it is one
    width of the range, which takes a normal column out to 3.8 deviations."""
    part = min(0.25 + 7.5 * hidden, 3.0)
    margin = part * (high - low)
    floor = roundest(low - 1.2 * margin, low - 0.8 * margin)
    if logarithmic:
        margin = max(margin, high)
        floor = roundest(low / (2 + 8 * part), low / 2)
    elif low >= 0 > floor and hidden < 0.3:
        floor = 0.0
    return floor, roundest(high + 0.8 * margin, high + 1.2 * margin)


def _split_shared(
    histogram: Histogram, present: float, fewest: float
) -> tuple[float | None, float, Histogram]:
    """The shared value, its part of the rows that have a value, and the histogram of the rest.

    A value is shared if it stands out by its count, or by lying far from all others, as a code
    for "not measured" does. Of two values neither is: the input is then an indicator already.
    """
    counts = np.where(histogram.points, histogram.counts, 0)
    place = int(counts.argmax())
    count, value = float(counts[place]), float(histogram.start[place])
    rest = histogram[np.arange(len(counts)) != place]
    others = rest.total if not histogram.noise else max(rest.total, present - count)
    if min(count, others) < fewest:
        return None, 0.0, histogram
    part = count / (count + others)
    if rest.total < fewest:
        return value, part, rest
    if rest.total - rest.counts.max() < fewest and rest.points[rest.counts.argmax()]:
        return None, 0.0, histogram
    first, last = rest.quantiles(np.array([0.01, 0.99])).tolist()
    far = max(first - value, value - last) > last - first
    common = part >= _SHARED and count >= 2 * rest.counts[rest.points].max(initial=0)
    return (value, part, rest) if far or common else (None, 0.0, histogram)
