"""Quartiles, with intervals that hold for any distribution, ties included.

A histogram with noise of deviation s in each of B bins gives F(e), the share of the n values below
its i-th edge e, with the deviation (s / n) sqrt(i (1 - F)^2 + (B - i) F^2). The p-quantile is at
least e if F(e) is plainly below p, and less than e if F(e) is plainly above. So its interval runs
from edge to edge, and each round puts its edges where the rounds before leave the quartiles.
"""

import math

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.histogram import with_points
from fedxai_core.learning.steps.rounding import roundest, ticks
from fedxai_core.model.file import Estimate

_RANKS = (0.25, 0.5, 0.75)
# "Plainly", in deviations: for where to look next, and for the interval. Its ends lie further out
# than the tests need, by half a bin on average, which makes up the rest of 95%.
_SEARCHING, _FINAL = 2.4, 1.96
# The most pieces that a round cuts an interval into, with noise and without.
_NOISED_PIECES, _EXACT_PIECES = 7, 24


class Quartiles:
    """What is known of one column in one group, whose values lie from `low` to `high`. No interval
    is cut once fewer than `fewest` persons lie in it. Its values seem to be `whole`
    numbers, or not."""

    def __init__(self, low: float, high: float, fewest: float, whole: bool) -> None:
        self._ends, self._fewest, self._whole = (low, high), fewest, whole
        self._edges, self._below, self._doubt = np.zeros((3, 0))
        self._rows, self._noise = 0.0, 0.0

    def take(self, edges: Floats, counts: Floats, noise: float) -> None:
        """`counts` has one more entry than `edges`, and `noise` is the deviation of each."""
        rows, bins = float(counts.sum()), len(counts)
        if rows < max(3 * noise * math.sqrt(bins), self._fewest):
            return
        below, place = np.cumsum(counts)[:-1] / rows, np.arange(1, bins)
        share = below.clip(0, 1)
        doubt = noise / rows * np.sqrt(place * (1 - share) ** 2 + (bins - place) * share**2)
        # Of two readings at one edge the later is the more precise, so it alone is kept.
        self._edges, first = np.unique(np.r_[edges, self._edges], return_index=True)
        self._below, self._doubt = (
            np.r_[below, self._below][first],
            np.r_[doubt, self._doubt][first],
        )
        self._rows, self._noise = rows, noise
        self._ends = (
            float(self._edges.min(initial=self._ends[0])),
            float(self._edges.max(initial=self._ends[1])),
        )

    def _interval(self, rank: float, plainly: float) -> tuple[float, float]:
        under = self._below + plainly * self._doubt < rank
        over = self._below - plainly * self._doubt >= rank
        # Where noise makes the tests disagree, the boundary that the fewest of them contradict.
        split = int(np.cumsum(np.r_[0, under.astype(int) - over]).argmax())
        low = self._edges[:split][under[:split]].max(initial=self._ends[0])
        return float(low), float(self._edges[split:][over[split:]].min(initial=self._ends[1]))

    def finer(self) -> Floats:
        """The edges for another round."""
        edges = [np.zeros(0)]
        for rank in _RANKS if self._rows else ():
            low, high = self._interval(rank, _SEARCHING)
            ends = np.interp([low, high], self._edges, self._below, 0, 1)
            inside = self._rows * (ends[1] - ends[0])
            if high - low > 1e-9 * max(abs(low), abs(high), 1e-200) and inside >= 2 * self._fewest:
                pieces = _EXACT_PIECES
                if self._noise:
                    pieces = min(_NOISED_PIECES, max(2, inside / (1.5 * self._noise)))
                # Without noise, a bin for the lower end alone is free, and tells a tie.
                alone = [] if self._noise else [low]
                edges.append(with_points(np.r_[low, high, ticks(low, high, pieces)], alone))
        return np.unique(np.concatenate(edges))

    def estimates(self) -> tuple[Estimate, Estimate, Estimate] | None:
        if not self._rows:
            return None
        first, second, third = map(self._estimate, _RANKS)
        return first, second, third

    def _estimate(self, rank: float) -> Estimate:
        low, high = self._interval(rank, _FINAL)
        inside = (self._edges >= low) & (self._edges <= high)
        if inside.sum() > 2:
            value = float(np.interp(rank, np.sort(self._below[inside]), self._edges[inside]))
        else:
            # Many rows share a value, and such values are nearly always round.
            value = roundest(low, max(low, float(np.nextafter(high, low))))
        if self._whole and math.ceil(low) < high:
            value = float(min(max(math.floor(value + 0.25), math.ceil(low)), math.ceil(high) - 1))
        return Estimate(value, low, high if high > np.nextafter(low, np.inf) + 1e-300 else low)
