"""From inputs to the numbers that models are linear in."""

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Bools, Floats, Value
from fedxai_core.errors import require
from fedxai_core.schema import Rows


class Features(Value, frozen=True):
    """A number is one feature; a category is one indicator per level, all zero for "other".

    `levels` is `Schema.levels`. A missing input takes its features' released `mean`.
    """

    levels: tuple[int, ...]
    mean: Array

    def __post_init__(self) -> None:
        require(self.levels, "there are no inputs")
        require(all(0 <= count <= limits.LEVELS for count in self.levels), "bad level count")
        limits.check(self.width, limits.FEATURES, "inputs after encoding")
        require(self.mean.shape == (self.width,), "there must be one mean per feature")

    @property
    def width(self) -> int:
        return sum(count or 1 for count in self.levels)

    @property
    def owner(self) -> np.typing.NDArray[np.intp]:
        """The input that each feature comes from."""
        return np.repeat(np.arange(len(self.levels)), np.maximum(self.levels, 1))

    def encode(self, x: Floats) -> Floats:
        """Of shape (rows, width), with nothing missing."""
        require(x.shape[1:] == (len(self.levels),), "the rows do not have the expected inputs")
        if any(self.levels):
            level = np.concatenate([np.arange(n) if n else [-1] for n in self.levels])
            x = x[:, self.owner]
            x = np.where((level < 0) | ~np.isfinite(x), x, x == level)
        return np.ascontiguousarray(np.where(np.isfinite(x), x, self.mean))


class Frame(Value, frozen=True):
    """Standard units, in which each feature and the target have mean 0 and deviation 1.

    A feature whose `deviation` is 0 is constant or could not be measured, and is always 0.
    `fence`, if there is one, is the lowest and the highest values of the inputs and the target.
    """

    features: Features
    deviation: Array
    target_mean: float
    target_deviation: float
    fence: tuple[Array, ...] = ()

    def __post_init__(self) -> None:
        require(self.deviation.shape == (self.width,), "there must be one deviation per feature")
        columns = (len(self.features.levels) + 1,)
        shapes = [side.shape for side in self.fence]
        require(shapes in ([], [columns] * 2), "the fence does not fit the columns")

    @classmethod
    def of(
        cls, levels: tuple[int, ...], mean: Floats, deviation: Floats, *fence: Floats
    ) -> "Frame":
        """From the means and deviations of the features and then the target."""
        features = Features(levels, mean[:-1])
        return cls(features, deviation[:-1], float(mean[-1]), float(deviation[-1]), fence)

    @property
    def width(self) -> int:
        return self.features.width

    @property
    def gain(self) -> Floats:
        """Standard units per data unit, for each feature and then the target."""
        deviation = np.append(self.deviation, self.target_deviation)
        return 1 / np.where(deviation > 0, deviation, np.inf)

    def inside(self, rows: Rows) -> Bools:
        """Which rows lie within the fence."""
        if not self.fence:
            return np.ones(len(rows), bool)
        low, high = self.fence
        inside: Bools = ~((rows.y < low[-1]) | (rows.y > high[-1]))
        beyond = (rows.x < low[:-1]) | (rows.x > high[:-1])
        inside[np.flatnonzero(beyond) // beyond.shape[1]] = False
        return inside

    def standard(self, rows: Rows, encoded: Floats | None = None) -> Floats:
        """Per row: 1, the features, the target. A row beyond the fence is all 0."""
        table = np.ones((len(rows), self.width + 2))
        table[:, 1:-1] = self.features.encode(rows.x) if encoded is None else encoded
        table[:, -1] = rows.y
        table -= np.concatenate([[0], self.features.mean, [self.target_mean]])
        with np.errstate(over="ignore"):
            table *= np.append(1, self.gain)
        table[~self.inside(rows)] = 0
        return table

    def in_data_units(self, consequent: Floats) -> tuple[float, Floats]:
        """The intercept and coefficients of a linear function of 1 and the standard features."""
        coefficients = consequent[1:] * self.gain[:-1] * self.target_deviation
        at_mean = self.target_mean + consequent[0] * self.target_deviation
        return float(at_mean - coefficients @ self.features.mean), coefficients
