"""Where each column's values lie. Columns are numbered as in `Rows.x`, and the target is last."""

import math

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Frame
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, Query, RowQuery
from fedxai_core.schema import Rows

_MOST_BINS = 2048


def _column(rows: Rows, index: int) -> Floats:
    require(0 <= index <= rows.x.shape[1], "the query names a column that the schema lacks")
    return rows.y if index == rows.x.shape[1] else rows.x[:, index]


class Axis(Value, frozen=True):
    """`side` bins on each side of a middle one, out to `reach` from `centre`, and one for missing.

    Bins are even within `unit` of the centre, and grow geometrically beyond it. The outer ones
    also hold all that lies further out.
    """

    column: int
    centre: float
    unit: float
    reach: float
    side: int
    share: float = 1.0

    def __post_init__(self) -> None:
        require(1 <= self.side <= _MOST_BINS // 2, "a histogram has too many bins")
        require(self.unit > 0 and 1e-9 < self.reach / self.unit < math.inf, "bad histogram range")

    @classmethod
    def of_levels(cls, column: int, levels: int) -> "Axis":
        """Bin i holds level i."""
        side = (levels + 1) // 2
        return cls(column, side, side * 1e3, side, side)

    @property
    def _step(self) -> float:
        return math.asinh(self.reach / self.unit) / self.side

    @property
    def edges(self) -> Floats:
        steps = np.arange(-self.side - 0.5, self.side + 1) * self._step
        return self.centre + self.unit * np.sinh(steps)

    def bins(self, values: Floats) -> Ints:
        with np.errstate(over="ignore"):
            place = np.rint(np.arcsinh((values - self.centre) / self.unit) / self._step)
        place = place.clip(-self.side, self.side)
        place[~np.isfinite(values) | np.isnan(place)] = self.side + 1
        return place.astype(np.int64) + self.side


class Histograms(RowQuery, frozen=True):
    """How many rows fall in each bin of each axis."""

    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        limits.check(len(self.axes), limits.FEATURES + 1, "histograms")

    def blocks(self) -> tuple[Block, ...]:
        return tuple(Block((2 * axis.side + 2, 1, 1), share=axis.share) for axis in self.axes)

    def factors(self, rows: Rows) -> list[Factors]:
        return [Factors(group=axis.bins(_column(rows, axis.column))) for axis in self.axes]


class Spread(RowQuery, frozen=True):
    """Per column, the sums of u and 2|u| - 1, where u is (value - centre) / radius within +-1.

    The second is stretched to fill the range that is paid for. A missing value adds nothing.
    """

    columns: tuple[int, ...]
    centre: Array
    radius: Array

    def __post_init__(self) -> None:
        limits.check(len(self.columns), limits.FEATURES + 1, "columns")
        shape = (len(self.columns),)
        require(self.centre.shape == self.radius.shape == shape, "bad centres or radii")

    def blocks(self) -> tuple[Block, ...]:
        size = 2 * len(self.columns)
        return (Block((1, size, 1), math.sqrt(size)),)

    def factors(self, rows: Rows) -> list[Factors]:
        values = np.column_stack([_column(rows, column) for column in self.columns])
        u = ((values - self.centre) / self.radius).clip(-1, 1)
        present = np.tile(np.isfinite(values), 2)
        return [Factors(np.where(present, np.hstack([u, 2 * np.abs(u) - 1]), 0))]


class Moments(Query, frozen=True):
    """Per feature and then the target: how many values there are within the fence, their sum and
    their sum of squares, in the units of a provisional frame. `bound` is the largest square."""

    frame: Frame
    bound: float

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, 3, self.frame.width + 1), self.bound),)

    def total(self, rows: Rows) -> list[Floats]:
        total = np.zeros((3, self.frame.width + 1))
        for chunk in rows.chunks(CHUNK_ROWS):
            table = self.frame.standard(chunk)
            inside, values = table[:, 0], table[:, 1:]
            total[0, :-1] += (inside @ np.isfinite(chunk.x))[self.frame.features.owner]
            total[0, -1] += inside.sum()
            total[1] += inside @ values
            total[2] += inside @ values**2
        return [total[None]]
