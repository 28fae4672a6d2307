"""Where each column's values lie. Columns are numbered as in `Schema.columns`: the inputs, the
target, and then any exposure."""

import math

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Frame
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, Query, RowQuery
from fedxai_core.queries.count import person_weights
from fedxai_core.schema import Rows

MOST_EDGES = 2048


class Axis(Value, frozen=True):
    """Bin i holds the values from `edges[i - 1]` up to, but without, `edges[i]`. The first bin and
    the one after the last edge are open-ended, and one more holds the missing values."""

    column: int
    edges: Array
    share: float = 1.0

    def __post_init__(self) -> None:
        require(self.edges.ndim == 1 and (np.diff(self.edges) > 0).all(), "edges must rise")
        limits.check(len(self.edges), MOST_EDGES, "bins in a histogram")

    @classmethod
    def of_levels(cls, column: int, levels: int, share: float = 1.0) -> "Axis":
        """Bin i holds level i, and the next holds "other"."""
        return cls(column, np.arange(levels) + 0.5, share)

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def values(self, rows: Rows) -> Floats:
        others = [rows.y] if rows.exposure is None else [rows.y, rows.exposure]
        inputs = rows.x.shape[1]
        known = 0 <= self.column < inputs + len(others)
        require(known, "the query names a column that the schema lacks")
        return rows.x[:, self.column] if self.column < inputs else others[self.column - inputs]

    def bins(self, values: Floats) -> Ints:
        found = np.searchsorted(self.edges, values, side="right")
        return np.where(np.isfinite(values), found, self.size - 1)

    def counts(self, values: Floats) -> Floats:
        """The histogram, by a sort: several times quicker than `bins`, but not in constant time."""
        ordered = np.sort(values)
        ends = np.r_[np.finfo(float).min, self.edges, np.inf]
        present = np.diff(np.searchsorted(ordered, ends))
        return np.append(present, len(values) - present.sum()).astype(np.float64)


class Histograms(RowQuery, frozen=True):
    """How many persons fall in each bin of each axis. Each of a person's m rows counts 1 / m."""

    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        limits.check(len(self.axes), limits.FEATURES + 2, "histograms")

    def blocks(self) -> tuple[Block, ...]:
        return tuple(Block((axis.size, 1, 1), share=axis.share) for axis in self.axes)

    def factors(self, rows: Rows) -> list[Factors]:
        return [Factors(group=axis.bins(axis.values(rows))) for axis in self.axes]

    def total(self, rows: Rows) -> list[Floats]:
        if rows.person_rows is None:
            totals = [axis.counts(axis.values(rows)) for axis in self.axes]
        else:
            weights = person_weights(rows)
            totals = [np.bincount(a.bins(a.values(rows)), weights, a.size) for a in self.axes]
        return [np.asarray(total, np.float64)[:, None, None] for total in totals]


def _column(rows: Rows, index: int) -> Floats:
    require(0 <= index <= rows.x.shape[1], "the query names a column that the schema lacks")
    return rows.y if index == rows.x.shape[1] else rows.x[:, index]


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
