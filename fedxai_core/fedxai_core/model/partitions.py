"""Strong triangular fuzzy partitions of a number (Ruspini 1969): memberships add up to 1."""

import math
from itertools import pairwise

import numpy as np

from fedxai_core.codec import Floats, Ints, Value
from fedxai_core.errors import require

MOST_SETS = 64

SET_NAMES = {
    1: ("Any other value",),
    2: ("Low", "High"),
    3: ("Low", "Medium", "High"),
    4: ("Very low", "Low", "High", "Very high"),
    5: ("Very low", "Low", "Medium", "High", "Very high"),
    6: ("Very low", "Low", "Fairly low", "Fairly high", "High", "Very high"),
    7: ("Very low", "Low", "Fairly low", "Medium", "Fairly high", "High", "Very high"),
    8: ("Lowest", "Very low", "Low", "Fairly low", "Fairly high", "High", "Very high", "Highest"),
    9: (
        "Lowest",
        "Very low",
        "Low",
        "Fairly low",
        "Medium",
        "Fairly high",
        "High",
        "Very high",
        "Highest",
    ),
}


class Partition(Value, frozen=True, omit_defaults=True):
    """`sets` triangular sets, whose peaks run from `low` to `high`. Beyond those two, the outer
    sets hold fully. The peaks between them are `inner`, or evenly spaced if it is empty.

    Up to two crisp sets follow the triangular ones: "is `shared`", and then "is missing". A value
    that is in one of these is in no other set.
    """

    low: float
    high: float
    sets: int
    inner: tuple[float, ...] = ()
    shared: float | None = None
    missing: bool = False

    def __post_init__(self) -> None:
        require(1 <= self.sets <= MOST_SETS, f"a partition has 1 to {MOST_SETS} sets")
        require(math.isfinite(self.high - self.low), "a partition must span a finite range")
        require(len(self.inner) in (0, self.sets - 2), "a partition needs one peak per set")
        rising = all(a < b for a, b in pairwise((self.low, *self.inner, self.high)))
        require(rising if self.sets > 1 else self.low == self.high, "the peaks must rise")

    @property
    def peaks(self) -> Floats:
        if self.inner:
            return np.array([self.low, *self.inner, self.high])
        return np.linspace(self.low, self.high, self.sets)

    @property
    def size(self) -> int:
        """The number of sets, the crisp ones included."""
        return self.sets + (self.shared is not None) + self.missing

    def position(self, values: Floats) -> Floats:
        """0 at the first peak, 1 at the second, and so on. A missing value is at 0."""
        clipped = np.fmin(np.fmax(values, self.low), self.high)
        if not self.inner:
            part: Floats = (clipped - self.low) / (self.high - self.low or 1)
            return part * (self.sets - 1)
        # A sum of ramps. Unlike a search, it takes the same time wherever the values lie.
        position = np.zeros(len(values))
        for start, end in pairwise(self.peaks.tolist()):
            position += (np.minimum(np.maximum(clipped, start), end) - start) / (end - start)
        return position

    def _places(self, values: Floats) -> list[tuple[int, Floats]]:
        """Each crisp set's index, and which values are in it."""
        tests = [values == self.shared] if self.shared is not None else []
        tests += [~np.isfinite(values)] if self.missing else []
        return list(enumerate(tests, self.sets))

    def _position_among_all(self, values: Floats) -> Floats:
        position = self.position(values)
        for index, members in self._places(values):
            position = np.where(members, index, position)
        return position

    def memberships(self, values: Floats) -> Floats:
        """Of shape (rows, size)."""
        by_set = self._position_among_all(values) - np.arange(self.size, dtype=float)[:, None]
        np.subtract(1, np.abs(by_set, out=by_set), out=by_set)
        return np.maximum(by_set, 0, out=by_set).T

    def best(self, values: Floats) -> Ints:
        """The set that suits each value best; the lower one in a tie. It is always one of the
        sets, though peaks that the processor cannot tell apart give a position of NaN."""
        nearest = np.ceil(self._position_among_all(values) - 0.5)
        return np.fmin(np.fmax(nearest, 0), self.size - 1).astype(np.int64)
