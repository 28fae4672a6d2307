"""What noised histograms and clipped sums say about one numeric column."""

import math
from dataclasses import dataclass, field

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.queries.columns import Axis
from fedxai_core.schema import Column

# One bin per power of two, from 1e-18 to 1e18 with either sign.
_OCTAVES = 120
_SMALLEST = 2.0 ** -(_OCTAVES // 2)
# A mean distance above this part of the radius says only that most values lie beyond it.
_SATURATED = 0.78


def octaves(column: int, share: float) -> Axis:
    return Axis(column, 0.0, _SMALLEST, 1 / _SMALLEST, _OCTAVES, share)


@dataclass
class ColumnEstimate:
    """The values lie from `low` to `high`, which are NaN if the noise hides them.

    `present` is the part of the rows with a value. `bins` has the edges and part of each bin that
    noise cannot explain. `seen` is whether values have been found there beyond doubt.
    """

    column: Column
    present: float
    low: float
    high: float
    bins: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    spread: float = 0.0
    settled: bool = False
    seen: bool = False
    pointlike: bool = False
    rounds: int = 0

    def __post_init__(self) -> None:
        self.centre, self.radius = (self.low + self.high) / 2, (self.high - self.low) / 2

    @classmethod
    def of(cls, column: Column, axis: Axis, counts: Floats, rows: float) -> "ColumnEstimate":
        """From a histogram in `octaves`. `counts` and `rows` are in deviations of its noise."""
        present = max(rows - counts[-1], 1) if counts[-1] > 3 else rows
        low, high = _range(axis, counts[:-1], present)
        within = (axis.edges[:-1] >= low) & (axis.edges[1:] <= high)
        sure = np.flatnonzero(counts[:-1] > np.where(within, 4, 5.5))
        bins = np.c_[axis.edges[sure], axis.edges[sure + 1], counts[sure] / rows]
        seen = counts[:-1][within].sum() >= 5 * math.sqrt(within.sum()) and low <= high
        return cls(column, present / rows, low, high, bins, seen=bool(seen))

    @property
    def lost(self) -> bool:
        """Nothing stood out of the histogram, or what did was noise and the values lie beyond."""
        return math.isnan(self.low) or (self.rounds > 0 and not (self.seen or self.column.bounds))

    @property
    def constant(self) -> bool:
        """The search kept closing in without ever meeting a spread."""
        return not self.settled and self.rounds > 4

    @property
    def deviation(self) -> float:
        """The spread of the bulk, and what the far bins add to it."""
        low, high, part = self.bins.T
        distance = np.maximum(low - self.centre, self.centre - high)
        far = distance > 3 * self.spread
        return math.sqrt(self.spread**2 + part[far] @ distance[far] ** 2)

    def update(self, mean: float, stretched: float, error: float) -> None:
        """From the two sums of a `Spread` query and their noise, each over the row count."""
        error /= self.present
        shift = min(1, max(-1, mean / self.present)) / (1 + (error / 0.4) ** 4)
        distance = min(1, max(0, (stretched / self.present + 1) / 2))
        self.rounds += 1
        self.seen |= distance < min(_SATURATED, 1 - 1.6 * error)
        least = max(1.5 * error, min(0.12, 4 * error))
        centred = abs(shift) < max(distance / 2, 2 * error)
        self.settled = self.rounds > 1 and centred and least < distance < _SATURATED

        # A column far from zero looks like a point, round after round, until its spread shows.
        point = distance - abs(shift) < 2.5 * error < 0.08 and abs(shift) < 0.9
        self.pointlike = point and (self.pointlike or distance < 2.5 * error)
        if self.pointlike:
            around, width = error, 2.5
        else:
            # What is left of the mean distance once the centre has moved.
            around = math.sqrt(max(distance**2 - 0.64 * shift**2, 0) + error**2 / 4)
            # Clip as far out as the noise allows, since clipping biases the mean of a long tail.
            width = min(3.5, max(2, 0.05 / error))
        before, self.spread = self.spread, min(1.25 * around, 1) * self.radius
        if self.settled and self.rounds > 2 and distance < 0.2:
            # The column is mostly one value, and its few others lie beyond this radius.
            self.spread = max(before, self.spread)
        # Closing in on the bulk of a sparse column would only find its zeros.
        self.settled |= centred and self.deviation > 3 * self.spread
        low, high = self.column.bounds or (-math.inf, math.inf)
        self.centre = min(high, max(low, self.centre + shift * self.radius))
        reach = width * self.spread + error * self.radius
        self.radius = max(min(reach, 3 * self.radius, high - low), 1e-15 * abs(self.centre))


def _range(axis: Axis, counts: Floats, rows: float) -> tuple[float, float]:
    """Where the bins that stand out lie: NaN if none does, and 0 if only that of zero does."""
    zeros = counts[axis.side] if counts[axis.side] > 3 else 0.0
    octave = np.abs(np.arange(len(counts)) - axis.side)
    counts = np.where(octave == 0, 0, counts)
    # Real values fill neighbouring bins, so a run of bins shows them where no single bin does.
    runs = [np.convolve(counts, np.ones(run) / math.sqrt(run), "same") for run in (1, 2, 3, 5)]
    # The further a size is from 1, the rarer it is, and the more evidence it needs.
    scores = np.max(runs, axis=0) - np.abs(octave - _OCTAVES / 2) / 30
    mostly_zero = zeros > max(5, rows / 2)
    if scores.max() < (4.3 if mostly_zero else 3.6):
        return (0.0, 0.0) if mostly_zero else (math.nan, math.nan)
    near = np.convolve(scores >= min(5.5, scores.max()), np.ones(3), "same") > 0
    kept = np.where(near & (counts > 1.5), counts, 0)
    if not kept.any():
        kept = near.astype(float)
    kept[axis.side] = zeros
    below = np.cumsum(kept)
    first, last = np.searchsorted(below, below[-1] * np.array([0.002, 0.998]))
    low, high = float(axis.edges[first]), float(axis.edges[last + 1])
    if below[-1] < 0.6 * rows:
        # Most rows are elsewhere, thinly spread: towards zero, and perhaps beyond it.
        reach = max(abs(low), abs(high))
        low, high = min(low, -reach / 2), max(high, reach / 2)
    return low, high
