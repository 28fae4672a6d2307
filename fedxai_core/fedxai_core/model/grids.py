"""The columns that an additive model is fitted on."""

import math

import numpy as np

from fedxai_core.codec import Array, Floats, Value
from fedxai_core.errors import require
from fedxai_core.model.additive import Axis, check_grids, firing


class Grids(Value, frozen=True, tag_field="kind", tag="grids"):
    """A column of ones, and then a few functions on each of `grids`.

    A grid's entry of `bases` has a line per cell and a column per function, which is interpolated
    between the cells as a term is. `levels` is `Schema.levels`.
    """

    levels: tuple[int, ...]
    grids: tuple[tuple[Axis, ...], ...]
    bases: tuple[Array, ...]

    def __post_init__(self) -> None:
        check_grids(self.grids, self.levels)
        cells = [(math.prod(axis.sets for axis in grid),) for grid in self.grids]
        require(
            [basis.shape[:-1] for basis in self.bases] == cells, "a basis does not fit its grid"
        )

    @property
    def groups(self) -> int:
        return 1

    @property
    def size(self) -> int:
        return 1 + sum(basis.shape[1] for basis in self.bases)

    def expand(self, x: Floats) -> tuple[Floats, None]:
        """The sparse product goes row by row, and each row has as many entries as any other."""
        from scipy.sparse import csr_array

        require(x.shape[1:] == (len(self.levels),), "the rows do not have the expected inputs")
        columns, start = np.ones((len(x), self.size)), 1
        for basis, corners in zip(self.bases, firing(self.grids, x), strict=True):
            cells, strengths = (np.array(part).T.ravel() for part in zip(*corners, strict=True))
            ends = np.arange(len(x) + 1) * len(corners)
            fired = csr_array((strengths, cells, ends), shape=(len(x), len(basis)))
            columns[:, start : start + basis.shape[1]] = fired @ basis
            start += basis.shape[1]
        return columns, None
