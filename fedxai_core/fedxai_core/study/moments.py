"""A number's mean and deviation, from sums of values that are clipped to a range.

The range matters most: the noise grows with it, and what lies beyond it is understated. Let the
last part h of a tail that shows through the noise begin at the distance d from the median, and a
larger part r at the distance e. If the tail goes on as a power law, only h / T of the rows lie
beyond

    d (d / e)^k,    k = log(T) / log(r / h),

and most tails fall faster. Of two choices of r, the one that reaches further counts. T leaves fewer
rows beyond the range than the noise's deviation, so clipping moves a sum by less than noise does.
Without noise the range holds every row.

The last round counts the rows beyond each end. The intervals reach further out by what those would
add if they lay twice as far from the median as the end does. If they are many, or if nothing showed
but one shared value, the column's size was not found, and it gets neither figure.

Both figures are smooth functions of the sums, so their deviations follow from their gradients.
"""

import math

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.histogram import Histogram
from fedxai_core.model.file import Estimate
from fedxai_core.study.document import estimate

# A tail's edges, as multiples of the distance from the median to the last tenth of the rows.
_REACHES = 1.4 ** np.arange(11)
# In deviations of a bin's noise: h and r in rows, and the rows that are left beyond the range.
_OUTER, _INNER, _LEFT = 3.0, 20.0, 0.25
# A bin shows at this many deviations of its noise: next to one that does, and anywhere.
_SHOWS, _SHOWS_ALONE = 2.0, 4.0
# The bounds on k and on (d / e)^k. Where few rows show, d and e are rough.
_MOST_POWER, _GROWTH = 2.5, (1.05, 15.0)
# A range is wrong if the rows beyond an end are this many deviations, and this part of all rows.
_PLAINLY_BEYOND, _MOST_BEYOND = 3.0, 0.02
# For each of the terms of `Powers`, what it adds to the sums of t and of t^2.
_FIRST, _SECOND = np.array([0, 0.5, 1]), np.array([0.0, 0, 1])


class Range:
    """From `low` to `high`, for a column whose histogram so far is `found`. `beyond` are the shares
    of its values below and above, and it is `known` unless those or the histogram say otherwise."""

    def __init__(self, found: Histogram, bounds: tuple[float, float] | None) -> None:
        self._found, self._bounds = found, bounds
        # A value that many rows share says nothing of how the tails go on.
        rest = found[~(found.points & (found.counts > found.total / 4))]
        self._first, self._middle, self._last = (rest if rest.total else found).quantiles(
            np.array([0.1, 0.5, 0.9])
        )
        others = found.total - found.counts[found.points].max(initial=0)
        self._blind = others < min(_SHOWS_ALONE * found.noise, found.total / 2)
        self.known, self.beyond = bool(bounds) or not self._blind, np.zeros(2)
        self._keep(float(found.start[0]), float(found.end[-1]))

    def _keep(self, low: float, high: float) -> None:
        if self._blind and self._bounds:
            low, high = self._bounds
        elif (
            self._found.noise and self._bounds and self._bounds[0] < high and low < self._bounds[1]
        ):
            low, high = max(low, self._bounds[0]), min(high, self._bounds[1])
        self.low, self.high = low, high if high > low else low + max(abs(low), 1e-3) * 1e-6

    def edges(self) -> Floats:
        """For a histogram of all rows that shows how the tails fall."""
        if not self._found.noise:
            return np.zeros(0)
        least = (self._last - self._first or self.high - self.low) / 8
        below, above = (max(abs(end - self._middle), least) for end in (self._first, self._last))
        return np.append(self._middle - below * _REACHES, self._middle + above * _REACHES)

    def take(self, edges: Floats, counts: Floats, noise: float) -> None:
        """That histogram, which may have further `edges`. `counts` has one more entry than they."""
        if not noise:
            return
        found, middle, starts = self._found, self._middle, self.edges()[:: len(_REACHES)]
        ends = [middle, *found.start[found.points & (found.counts > _SHOWS_ALONE * found.noise)]]
        for sign, start, seen in zip((-1, 1), starts, (self.low, self.high), strict=True):
            distances, bins = sign * (edges[::sign] - middle), counts[::sign][1:] / noise
            outwards = distances > 0
            reach = _reach(distances[outwards], bins[outwards], sign * (start - middle))
            ends += [middle + sign * reach, *[seen] * bool(bins[-1] > _SHOWS_ALONE)]
        low, high = float(min(ends)), float(max(ends))
        # Round ends, so that the table can state the very range.
        places = 2 - math.floor(math.log10(high - low))
        self._keep(round(low - 10.0**-places / 2, places), round(high + 10.0**-places / 2, places))

    def ends(self) -> Floats:
        """Two edges for the last histogram of all rows, which count those beyond the range."""
        return np.array([self.low, self.high + (self.high - self.low) * 1e-9])

    def check(self, edges: Floats, counts: Floats, noise: float) -> None:
        """That histogram, whose `edges` include `ends`."""
        first, last = np.searchsorted(edges, self.ends())
        tails = counts[: first + 1], counts[last + 1 :]
        self.beyond = np.array([tail.sum() for tail in tails]).clip(0) / max(counts.sum(), noise)
        if self._bounds:
            self.beyond *= np.not_equal(self._bounds, (self.low, self.high))
        for tail, share in zip(tails, self.beyond, strict=True):
            if share > _MOST_BEYOND and tail.sum() > _PLAINLY_BEYOND * noise * math.sqrt(len(tail)):
                self.known = False

    def moments(self, terms: Floats, noise: float, least: float) -> tuple[Estimate, Estimate]:
        """The mean and the deviation, from the first three sums of `Powers` in this range. The
        deviation is known to be at `least` this."""
        low, rows, span = self.low, float(terms.sum()), self.high - self.low
        first, second = float(terms @ _FIRST / rows), float(terms @ _SECOND / rows)
        slope = (_FIRST - first) / rows
        mean = estimate(first, noise * float(np.linalg.norm(slope)), 0, 1)
        blur = noise * float(np.linalg.norm((_SECOND - second) / rows - 2 * first * slope))
        variance = estimate(second - first**2, blur, (least / span) ** 2 * bool(noise))
        reach = np.abs(np.array([0, 1]) - (self._middle - low) / span)
        down, up = (self.beyond * reach).tolist()
        means = mean.value, mean.low - down, mean.high + up
        squares = variance.value, variance.low, variance.high + 3 * float(self.beyond @ reach**2)
        return (
            Estimate(*(low + span * end for end in means)),
            Estimate(*(span * math.sqrt(end) for end in squares)),
        )


def showing(bins: Floats, first: int) -> int:
    """How many of a tail's `bins`, which count in deviations of their noise, it takes to reach the
    last one that shows. The one at `first` is known to."""
    shown = 1 + max(first, int(np.flatnonzero(bins > _SHOWS_ALONE).max(initial=0)))
    while shown < len(bins) and bins[shown] > _SHOWS:
        shown += 1
    return shown


def _reach(distances: Floats, bins: Floats, start: float) -> float:
    """How far from the median the range must go. `bins` begin at these `distances`, and count in
    deviations of their noise. The tail begins at `start`."""
    first = int(np.searchsorted(distances, start))
    shown = showing(bins, first)
    # Bins further out than the first that does not show would add nothing but noise.
    beyond = np.cumsum(np.append(bins[: shown + 1], 0)[::-1])
    beyond = np.maximum.accumulate(beyond)[::-1][: len(distances)].clip(_LEFT)
    outer = max(min(_OUTER, beyond[0] / 5), 2 * _LEFT)
    inner = max(min(_INNER, beyond[0] / 2), 2 * outer)
    rows = np.array([outer, inner, max(inner, beyond[first])])
    places = np.interp(-np.log(rows), -np.log(beyond), np.log(distances[: len(beyond)]))
    powers = (math.log(outer / _LEFT) / np.log(rows[1:] / outer)).clip(max=_MOST_POWER)
    growth = np.exp((places[0] - places[1:]) * powers).max()
    return float(np.exp(places[0]) * np.clip(growth, *_GROWTH))
