"""One number's histogram, refined round by round until its bins resolve its ranks.

The first bins are powers of two, which need no prior knowledge of the column. Each later round
cuts every bin into pieces of about equal count, so a column that is far from zero is closed in on
geometrically. The roundest number in a bin that is cut gets a bin of its own: values that many rows
share, such as 0, 15 or -200, are nearly always round.

With noise of deviation s, a bin is kept only if some run of w bins around it sums to more than
z s sqrt(w), where z is the Bonferroni bound that leaves a 1% chance of any false bin. This is the
multiscale scan of Dumbgen and Walther (2008, arXiv:0706.3968). The next round tests it again.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedxai_core.codec import Bools, Floats
from fedxai_core.learning.steps.rounding import roundest, ticks

_RUNS = (2, 3, 5, 8)
# Within a run that is kept, a bin needs this many deviations of its own.
_LEAST = 1.5
_FALSE_BINS = 0.01
# Noise reaches this many deviations in one bin of fifty million.
_SURE = 5.5
# The count to aim for in a bin, in deviations of the noise. A run of three such bins is kept.
_BIN_COUNT = 2.5
# Beyond the values found so far, bins reach out by these multiples of their span.
_TAILS = np.array([0.125, 0.25, 0.5, 1, 2, 4])
# Towards zero, they reach in to these multiples of the nearest one.
_INWARD = np.array([0, 1 / 256, 1 / 16, 1 / 4])
# A bin is not cut once it is this narrow, as a part of its distance from zero.
_FINEST = 1e-13


def octaves(largest: int, exact: bool) -> Floats:
    """Edges at 0 and at the powers of two from 2^-`largest` to 2^`largest`, with either sign.

    Each noised bin costs time and risks a false find, so rare sizes then share theirs.
    """
    powers = np.arange(-largest, largest + 1)
    if not exact:
        powers = powers[((powers >= -8) & (powers <= 28)) | (powers % 4 == 0)]
    return with_points(np.r_[-(2.0**powers), 2.0**powers], [0.0])


def with_points(edges: Floats, points: list[float]) -> Floats:
    """Sorted, with a bin that holds nothing but each of `points`."""
    return np.unique(np.r_[edges, points, _after(np.array(points, float))])


def _after(values: Floats) -> Floats:
    """The next number. After 0 that would be subnormal, which is slow and may be flushed to 0."""
    return np.where(values == 0, np.finfo(float).tiny, np.nextafter(values, np.inf))


@dataclass(frozen=True)
class Histogram:
    """Bins in rising order, each with a count that noise cannot explain. A bin whose `start` is its
    `end` holds one value. `noise` is the deviation of each count, and of `blank`."""

    start: Floats
    end: Floats
    counts: Floats
    blank: float
    noise: float

    @classmethod
    def of(
        cls, edges: Floats, answer: Floats, noise: float, known: "Histogram | None" = None
    ) -> "Histogram":
        """From the answer to an `Axis`, whose edges came from `known` if it is given."""
        # The open-ended bins are given their neighbours' widths.
        start: Floats = np.r_[2 * edges[0] - edges[1], edges]
        end: Floats = np.r_[edges, 2 * edges[-1] - edges[-2]]
        point, counts = end == _after(start), answer[:-1].copy()
        kept = counts > 0
        if noise:
            expected = known.covers(start) if known and known.total else np.ones(len(start), bool)
            counts, kept = _believed(counts / noise, point, expected)
            counts *= noise
        end = np.where(point, start, end)
        return cls(start[kept], end[kept], counts[kept], float(answer[-1]), noise)

    def covers(self, values: Floats) -> Bools:
        place = np.searchsorted(self.start, values, side="right") - 1
        covered: Bools = (place >= 0) & ((values < self.end[place]) | (values == self.start[place]))
        return covered

    def __getitem__(self, which: Bools) -> "Histogram":
        start, end, counts = self.start[which], self.end[which], self.counts[which]
        return Histogram(start, end, counts, self.blank, self.noise)

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    @property
    def points(self) -> Bools:
        points: Bools = self.start == self.end
        return points

    def quantiles(self, probabilities: Floats) -> Floats:
        """Values are taken to be spread evenly within each bin."""
        above = np.cumsum(self.counts)
        ranks = np.asarray(probabilities) * above[-1]
        place = np.searchsorted(above, ranks).clip(max=len(above) - 1)
        part = 1 - (above[place] - ranks) / self.counts[place]
        values: Floats = self.start[place] + part * (self.end - self.start)[place]
        return values

    def without_strays(self) -> "Histogram":
        """Without bins that lie far from all others and barely stand out of the noise. One false
        find in a hundred columns would otherwise set a column's whole scale."""
        if not 0 < 4 * _SURE * self.noise < self.total:
            return self
        part = _SURE * self.noise / self.total
        first, last = self.quantiles(np.array([part, 1 - part])).tolist()
        apart = self.start[1:] - self.end[:-1] > last - first
        run = np.cumsum(np.r_[False, apart])
        sure: Bools = (np.bincount(run, self.counts) > _SURE * self.noise)[run]
        return self[sure]

    def _wanted(self, bins: int, noise: float) -> float:
        """The count to aim for in each of about `bins` bins. A shared value needs none of them."""
        return max(self[~self.points].total / bins, _BIN_COUNT * noise, 1.0)

    def crowded(self, bins: int) -> bool:
        """Whether one bin holds so many of the values that it hides their ranks."""
        wide = self[self.end - self.start > _FINEST * np.abs(self.start)]
        fullest = wide.counts.max(initial=0)
        return bool(fullest > max(wide.total / 5, 4 * self._wanted(bins, self.noise)))

    def finer(self, bins: int, noise: float) -> Floats:
        """The edges for another round, which will have this `noise`."""
        wanted, points = self._wanted(bins, noise), self.start[self.points].tolist()
        edges = [self.start, self.end]
        for start, end, count in np.c_[self.start, self.end, self.counts].tolist():
            if end - start > _FINEST * abs(start) and count > 1.5 * wanted:
                edges.append(ticks(start, end, count / wanted))
                points += {start, roundest(start, float(np.nextafter(end, start)))}
        low, high = self.start[0], self.end[-1]
        reach = _TAILS * (high - low or abs(low) or 1.0)
        # A positive column must not seem to reach below 0 for want of an edge there.
        inward = min(abs(low), abs(high)) * np.sign(low) * _INWARD * (low * high > 0)
        return with_points(np.concatenate([*edges, low - reach, high + reach, inward]), points)


def _believed(scores: Floats, point: Bools, expected: Bools) -> tuple[Floats, Bools]:
    """From counts in deviations of the noise: the counts to use, and which bins to keep.

    Runs are sought among the ranges where values are `expected`. A single value, or a bin
    elsewhere, must stand out alone; a value that does not is counted with the range after it.
    """
    threshold = NormalDist().inv_cdf(1 - _FALSE_BINS / (2 * len(scores)))
    weak = np.flatnonzero(point[:-1] & (scores[:-1] > _LEAST) & (scores[:-1] <= threshold))
    kept, scores = scores > threshold, scores.copy()
    scanned = np.flatnonzero(expected & ~point)
    scores[weak + 1] += scores[weak] * expected[weak + 1]
    # A bin counts for no more than would keep it alone, or it would carry its empty neighbours.
    capped = np.minimum(scores[scanned], threshold)
    for run in (run for run in _RUNS if run <= len(capped)):
        passes = np.convolve(capped, np.ones(run), "valid") > threshold * run**0.5
        kept[scanned] |= (np.convolve(passes, np.ones(run)) > 0) & (capped > _LEAST)
    return scores, kept
