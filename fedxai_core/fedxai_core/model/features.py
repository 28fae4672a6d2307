"""From inputs to the bounded numbers that models are linear in."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Bools, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.schema import Rows

# A subnormal number would count as 0 within the gate, and as more outside it.
_LEAST_DEVIATION = 1e-300


class Range(Value, frozen=True):
    """A number is clipped to `low` and `high`. `blank` is the share of training rows without it."""

    low: float
    high: float
    blank: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.high - self.low < math.inf, "a range must be finite, its low end first")


class Extra(Value, frozen=True, omit_defaults=True):
    """A further feature of an input: the natural logarithm of its clipped value, or an indicator
    that it equals `value` (which many rows share), or an indicator that it is missing."""

    input: int
    kind: Literal["log", "shared", "missing"]
    value: float = 0.0


class Features(Value, frozen=True, omit_defaults=True, dict=True):
    """A number is one feature, and a category is one indicator per level, all zero for "other".
    The `extras` follow those of all the inputs.

    `levels` is `Schema.levels`. `ranges` has an entry per input, None for a category; a version 1
    model has none, and clips nothing. Where an input is missing, its features take their `mean`,
    except for the indicator that says so.
    """

    levels: tuple[int, ...]
    mean: Array
    ranges: tuple[Range | None, ...] = ()
    extras: tuple[Extra, ...] = ()

    def __post_init__(self) -> None:
        require(self.levels, "there are no inputs")
        require(all(0 <= count <= limits.LEVELS for count in self.levels), "bad level count")
        limits.check(self.width - len(self.extras), limits.FEATURES, "inputs after encoding")
        require(self.mean.shape == (self.width,), "there must be one mean per feature")
        numbers = [not count for count in self.levels]
        ranged = [span is not None for span in self.ranges]
        require(ranged in ([], numbers), "each number needs a range, and no category may have one")
        kinds = {(extra.input, extra.kind) for extra in self.extras}
        require(len(kinds) == len(self.extras), "an input has two features of one kind")
        for index, kind in kinds:
            require(0 <= index < len(self.ranges), "a feature is of no input")
            span = self.ranges[index]
            require(span or kind == "missing", f"a category cannot have a {kind} feature")
            require(kind != "log" or (span and span.low > 0), "a logarithm needs a positive range")

    @property
    def width(self) -> int:
        return sum(count or 1 for count in self.levels) + len(self.extras)

    @cached_property
    def owner(self) -> Ints:
        """The input that each feature comes from."""
        own = np.repeat(np.arange(len(self.levels)), np.maximum(self.levels, 1))
        return np.append(own, [extra.input for extra in self.extras]).astype(np.int64)

    @cached_property
    def first(self) -> Ints:
        """The place of each input's first feature, and then that of the first extra."""
        return np.cumsum([0, *(count or 1 for count in self.levels)])

    @cached_property
    def indicators(self) -> Bools:
        """Which features say yes or no."""
        levels = np.repeat(np.array(self.levels) > 0, np.maximum(self.levels, 1))
        return np.append(levels, [extra.kind != "log" for extra in self.extras]).astype(bool)

    def extra(self, index: int, kind: str) -> Extra | None:
        """The extra feature of that kind of input `index`, if it has one."""
        return next((e for e in self.extras if (e.input, e.kind) == (index, kind)), None)

    @cached_property
    def _ends(self) -> Floats:
        """The lowest and the highest value of each input, of shape (2, inputs, 1)."""
        spans = self.ranges or (None,) * len(self.levels)
        ends = [(span.low, span.high) if span else (-math.inf, math.inf) for span in spans]
        return np.array(ends).T[..., None]

    def lines(self, x: Floats) -> Floats:
        """`encode`, transposed. Whole lines are quicker to work on than narrow rows."""
        require(x.shape[1:] == (len(self.levels),), "the rows do not have the expected inputs")
        raw = np.ascontiguousarray(x.T)
        missing = ~np.isfinite(raw)
        lines = np.maximum(raw, self._ends[0])
        np.minimum(lines, self._ends[1], out=lines)
        filled = missing
        if self.width > len(raw):
            lines, filled = lines.take(self.owner, axis=0), missing.take(self.owner, axis=0)
        for index, count in enumerate(self.levels):
            if count:
                start = self.first[index]
                lines[start : start + count] = raw[index] == np.arange(count)[:, None]
        for place, extra in enumerate(self.extras, self.first[-1]):
            match extra.kind:
                case "log":
                    np.log(lines[place], out=lines[place])
                case "shared":
                    lines[place] = raw[extra.input] == extra.value
                case "missing":
                    lines[place], filled[place] = missing[extra.input], False
        return np.where(filled, self.mean[:, None], lines)

    def encode(self, x: Floats) -> Floats:
        """The features of rows laid out like `Rows.x`, of shape (rows, width)."""
        return np.ascontiguousarray(self.lines(x).T)

    def outside(self, x: Floats) -> Bools:
        """Which values lie beyond their input's range, of the shape of `x`. A value that many
        training rows share is never outside, though it may be clipped. Nor is any value of an
        input whose range could not be measured, which is then a single point."""
        low, high = self._ends[..., 0]
        outside: Bools = ((x < low) | (x > high)) & (low < high)
        for extra in self.extras:
            if extra.kind == "shared":
                outside[:, extra.input] &= x[:, extra.input] != extra.value
        return outside


class Frame(Value, frozen=True):
    """Standard units, in which each feature and the target have mean 0 and deviation 1.

    A feature whose `deviation` is 0 is constant or could not be measured, and is always 0.
    """

    features: Features
    deviation: Array
    target_mean: float
    target_deviation: float

    def __post_init__(self) -> None:
        require(self.deviation.shape == (self.width,), "there must be one deviation per feature")

    @property
    def width(self) -> int:
        return self.features.width

    @property
    def gain(self) -> Floats:
        """Standard units per data unit, for each feature and then the target."""
        deviation = np.append(self.deviation, self.target_deviation)
        return 1 / np.where(deviation > _LEAST_DEVIATION, deviation, np.inf)

    def standard(self, rows: Rows) -> Floats:
        """Per row: 1, the features, the target."""
        table = np.ones((len(rows), self.width + 2))
        table[:, 1:-1] = self.features.encode(rows.x)
        table[:, -1] = rows.y
        table -= np.concatenate([[0], self.features.mean, [self.target_mean]])
        with np.errstate(over="ignore"):
            table *= np.append(1, self.gain)
        return table

    @property
    def used(self) -> Ints:
        """The features that vary."""
        return np.flatnonzero(self.deviation > _LEAST_DEVIATION)

    @property
    def size(self) -> int:
        """The number of columns of `design`."""
        return len(self.used) + 1

    def design(self, x: Floats) -> Floats:
        """Per row: 1, and the used features in standard units."""
        used = self.used
        lines = self.features.lines(x)
        lines = lines if len(used) == len(lines) else lines[used]
        lines -= self.features.mean[used, None]
        lines *= 1 / self.deviation[used, None]
        columns = np.empty((len(x), len(used) + 1))
        columns[:, 0], columns[:, 1:] = 1, lines.T
        return columns
