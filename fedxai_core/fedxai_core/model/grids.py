"""The columns that an additive model is linear in."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fedxai_core.codec import Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.additive import Axis, check_grids, firing

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Grids(Value, frozen=True, tag_field="kind", tag="grids"):
    """A column of ones, and then the firing strength of each cell of each of `grids`.

    `levels` is `Schema.levels`.
    """

    levels: tuple[int, ...]
    grids: tuple[tuple[Axis, ...], ...]

    def __post_init__(self) -> None:
        check_grids(self.grids, self.levels)

    @property
    def groups(self) -> int:
        return 1

    @property
    def starts(self) -> Ints:
        """Each grid's first column, and then the number of columns."""
        return np.cumsum([1, *(math.prod(axis.sets for axis in grid) for grid in self.grids)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def expand(self, x: Floats) -> tuple["csr_array", None]:
        """Every row stores as many entries as any other, so a product's work is always the same."""
        from scipy.sparse import csr_array

        require(x.shape[1:] == (len(self.levels),), "the rows do not have the expected inputs")
        places, strengths = [np.zeros(len(x), np.int64)], [np.ones(len(x))]
        for start, corners in zip(self.starts, firing(self.grids, x), strict=False):
            places += [start + cell for cell, _ in corners]
            strengths += [strength for _, strength in corners]
        rows = np.arange(len(x) + 1) * len(places)
        entries = np.array(strengths).T.ravel(), np.array(places).T.ravel(), rows
        return csr_array(entries, shape=(len(x), self.size)), None
