"""What a model leaves unexplained in each cell of some pairs of inputs."""

import math

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.errors import require
from fedxai_core.model.additive import Additive, Axis, check_grids
from fedxai_core.queries.base import Block, Factors, RowQuery
from fedxai_core.queries.count import person_weights
from fedxai_core.queries.derivatives import Fence, squares
from fedxai_core.schema import Rows

# The part of a cell's vector that counts its rows.
COUNT_WEIGHT = 0.5


class PairResiduals(RowQuery, frozen=True):
    """Per pair and cell, over the rows that fire it most: COUNT_WEIGHT times the persons, and the
    residuals of `model`, in units of `clip` and each at most 1 long.

    The gate weighs persons in a private job, so only an `exact` query does so itself.
    """

    model: Additive
    pairs: tuple[tuple[Axis, Axis], ...]
    clip: float
    exact: bool = False
    fence: Fence | None = None

    def __post_init__(self) -> None:
        check_grids(self.pairs, self.model.levels)
        require(0 < self.clip < math.inf, "the clip must be positive and finite")

    def blocks(self) -> tuple[Block, ...]:
        width, bound = self.model.loss.outputs + 1, math.hypot(1, COUNT_WEIGHT)
        return tuple(Block((a.sets * b.sets, width, 1), bound) for a, b in self.pairs)

    def factors(self, rows: Rows) -> list[Factors]:
        residual, _ = self.model.loss.derivatives(self.model.scores(rows.x), rows)
        residual /= np.maximum(self.clip, np.sqrt(squares(residual)))[:, None]
        terms = np.column_stack([np.full(len(rows), COUNT_WEIGHT), residual])
        if self.exact:
            terms *= person_weights(rows)[:, None]
        if self.fence:
            terms = np.where(self.fence.inside(rows)[:, None], terms, 0)
        axes = dict.fromkeys(axis for pair in self.pairs for axis in pair)
        sets = {axis: strongest(axis, rows.x) for axis in axes}
        return [Factors(terms, group=sets[a] * b.sets + sets[b]) for a, b in self.pairs]


def strongest(axis: Axis, x: Floats) -> Ints:
    """The set that each row belongs to most."""
    corners = axis.corners(x)
    return np.where(corners[0][1] >= 0.5, corners[0][0], corners[-1][0])
