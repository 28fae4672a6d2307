"""Where each column's values lie. Columns are numbered as in `Schema.columns`: the inputs, the
target, and then any exposure."""

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.queries.base import Block, Factors, RowQuery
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
        return cls(column, np.arange(levels, dtype=np.float64) + 0.5, share)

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
            counts = (np.bincount(a.bins(a.values(rows)), weights, a.size) for a in self.axes)
            totals = [count.astype(np.float64) for count in counts]
        return [total[:, None, None] for total in totals]
