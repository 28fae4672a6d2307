"""The public description of a table, and rows read under it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Bools, Floats, Value
from fedxai_core.errors import require


def fold(name: str) -> str:
    """The form in which column names and levels are compared: trimmed, any case."""
    return name.strip().casefold()


class Column(Value, frozen=True, omit_defaults=True):
    """A number, or a category if it has `levels`. `missing` lists cells that mean no value."""

    name: str
    levels: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(fold(self.name), "a column has no name")
        limits.check(len(self.levels), limits.LEVELS, f"levels in column {self.name!r}")
        distinct = len({fold(level) for level in self.levels}) == len(self.levels)
        require(distinct, f"column {self.name!r} lists a level twice")
        if self.bounds is not None:
            low, high = self.bounds
            require(not self.levels, f"column {self.name!r} has both levels and bounds")
            require(
                low < high and math.isfinite(high - low),
                f"the bounds of column {self.name!r} must be finite, the lower one first",
            )

    @property
    def width(self) -> int:
        """How many features it becomes: one for a number, one per level for a category."""
        return len(self.levels) or 1


class Schema(Value, frozen=True):
    target: Column
    inputs: tuple[Column, ...]

    def __post_init__(self) -> None:
        require(self.inputs, "the schema has no inputs")
        require(not self.target.levels, f"the target {self.target.name!r} must be a number")
        limits.check(self.width, limits.FEATURES, "inputs after encoding")
        names = [fold(column.name) for column in (*self.inputs, self.target)]
        for name in names:
            require(names.count(name) == 1, f"the schema names column {name!r} twice")

    @property
    def width(self) -> int:
        return sum(column.width for column in self.inputs)

    @property
    def levels(self) -> tuple[int, ...]:
        """Each input's number of levels, 0 for a number: all that queries need of a schema."""
        return tuple(len(column.levels) for column in self.inputs)


@dataclass(frozen=True, repr=False)
class Rows:
    """One column of `x` per input, in the data's own units.

    A category holds its level's index, or the number of levels for "other". NaN is a missing
    input. `y` is never missing: such rows are dropped when the table is read.
    """

    x: Floats
    y: Floats
    holdout: Bools | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: slice | Bools | np.typing.NDArray[np.intp]) -> "Rows":
        holdout = None if self.holdout is None else self.holdout[which]
        return Rows(self.x[which], self.y[which], holdout)

    def chunks(self, size: int) -> Iterator["Rows"]:
        for start in range(0, len(self), size):
            yield self[start : start + size]
