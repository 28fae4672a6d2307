"""The sums that a Newton step needs: the gradient of the loss, and its Gram matrix.

For a row with columns z, residual r and curvature h (see `model.losses`), they are r z and h z z'.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Bools, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.grids import Grids
from fedxai_core.model.losses import Loss
from fedxai_core.parallel import added_up
from fedxai_core.queries.base import (
    Block,
    Factors,
    Query,
    RowQuery,
    add_products,
    row_products,
)
from fedxai_core.schema import Rows

Design = LocalLinear | Grids

# The edges of the histogram of gradients' lengths, as multiples of the clip.
LENGTHS = 2.0 ** np.arange(-3, 3)
# Rows with equal inputs, or of one person, are dealt to the same one of this many clusters.
CLUSTERS = 128

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Larger arrays come fresh from the operating system each time, which costs more than it saves.
_EXACT_CHUNK_ROWS, _EXACT_CHUNK_VALUES = 8192, 2**21
_MOST_COLUMNS = 2**14


class Fence(Value, frozen=True):
    """An exact fit leaves out a row whose target or exposure is absurdly far from the others."""

    low: float
    high: float
    exposure: float

    def inside(self, rows: Rows) -> Bools:
        inside: Bools = (rows.y >= self.low) & (rows.y <= self.high)
        return inside if rows.exposure is None else inside & (rows.exposure <= self.exposure)


class RowTerms(NamedTuple):
    """Per row: its `group`, a vector whose outer product is its term of the Gram matrix, its
    gradient for each output in turn, and its first output's `residual` in standard units."""

    group: Ints | None
    white: Floats
    gradient: Floats
    residual: Floats


class Iterate(Value, frozen=True):
    """A model in the making: its scores are `weights` (outputs, groups, size) times the columns.

    `unit` is each output's usual curvature. Curvatures are measured in it, and residuals in the
    root of its mean. With noise, `whitening` maps the first columns to uncorrelated ones and leaves
    any others as they are, a row longer than `radius` at the usual `exposure` is shortened to it,
    and gradients are in units of `clip`.
    """

    design: Design
    loss: Loss
    weights: Array
    unit: Array
    clip: float
    whitening: Array | None = None
    radius: float = 1.0
    fence: Fence | None = None
    exposure: float = 1.0

    def __post_init__(self) -> None:
        outputs, size = self.loss.outputs, self.design.size
        limits.check(size, _MOST_COLUMNS, "columns")
        require(self.weights.shape == (outputs, self.design.groups, size), "bad weights")
        require(self.unit.shape == (outputs,) and (self.unit > 0).all(), "bad curvatures")
        require(0 < self.clip < math.inf, "the clip must be positive and finite")
        if self.whitening is not None:
            require(self.whitening.ndim == 2 and len(self.whitening) <= size, "bad whitening")
            limits.check(self.size, size, "whitened columns")

    @property
    def size(self) -> int:
        """The number of whitened columns."""
        before, after = (0, 0) if self.whitening is None else self.whitening.shape
        return int(self.design.size - before + after)

    def scores(self, columns: Floats, group: Ints | None) -> Floats:
        if group is None:
            return row_products(columns, self.weights[:, 0])
        own = self.weights.take(group, axis=1)
        scores: Floats = np.einsum("nf,onf->no", columns, own)
        return scores

    def standard(self, scores: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's residuals, and its curvature averaged over the outputs, in their units."""
        residual, curvature = self.loss.derivatives(scores, rows)
        return residual / math.sqrt(self.unit.mean()), curvature.sum(axis=1) / self.unit.sum()

    def terms(self, rows: Rows) -> RowTerms:
        """A shortened row weighs less, and equally so in the Gram matrix and in the gradient. Its
        weight depends on its inputs alone, so it biases no coefficient of a model that is right
        (Mallows's estimator). Clipping the rows whose level was unlikely would make a model too
        sure of itself, so there the weight also keeps the worst level's gradient within the clip.
        """
        columns, group = self.design.expand(rows.x)
        residual, curvature = self.standard(scores := self.scores(columns, group), rows)
        if self.whitening is None:
            white, weight = columns, self.fence.inside(rows) if self.fence else np.ones(len(rows))
        else:
            first = len(self.whitening)
            white = row_products(columns[:, :first], self.whitening.T)
            white = np.hstack([white, columns[:, first:]]) if first < self.design.size else white
            lengths = squares(white)
            # An exposure may end with the event, so a weight that followed it would be biased.
            usual = 1.0 if rows.exposure is None else self.exposure / rows.exposure
            weight = self.radius**2 / np.maximum(self.radius**2, curvature * usual * lengths)
            if self.loss.categorical:
                worst = _worst_squares(self.loss.mean(scores)) * lengths / self.unit.mean()
                weight = np.fmin(weight, self.clip / np.sqrt(worst))
        pull = residual * (weight / self.clip)[:, None]
        gradient = (pull[:, :, None] * white[:, None]).reshape(len(rows), -1)
        white *= np.sqrt(curvature * weight)[:, None]
        return RowTerms(group, white, gradient, residual[:, 0])


def _worst_squares(shares: Floats) -> Floats:
    """From each row's probabilities, its squared residual if it has the least likely level."""
    if shares.shape[1] == 1:
        return np.maximum(shares[:, 0], 1 - shares[:, 0]) ** 2
    worst: Floats = 1 - 2 * shares.min(axis=1) + squares(shares)
    return worst


def squares(vectors: Floats) -> Floats:
    """The squared length of each row."""
    lengths: Floats = np.einsum("ij,ij->i", vectors, vectors)
    return lengths


def _clusters(x: Floats, persons: Any = None) -> tuple[Ints, Floats]:
    """Each row's cluster and a sign, from a multiplicative hash of its person or its inputs."""
    mixed = persons
    if persons is None:
        words = (np.fmax(x, -1e308) + 0.0).view(np.uint64)
        multipliers = np.cumprod(np.full(x.shape[1], _GOLDEN))
        mixed = np.einsum("nf,f->n", words ^ (words >> 32), multipliers)
    bits = ((mixed ^ (mixed >> 29)) * _GOLDEN >> 48).astype(np.int64)
    return (bits >> 1) % CLUSTERS, 1.0 - 2 * (bits >> 15)


class Gradients(RowQuery, frozen=True):
    """Per group, the clipped gradient; and a histogram of the gradients' lengths.

    With a `gram_share` of the budget, also each group's rows and Gram matrix. With `clustered`,
    last, each cluster's sum of signed lengths, which is large where rows repeat.
    """

    iterate: Iterate
    gram_share: float = 0.0
    clustered: bool = False

    def __post_init__(self) -> None:
        require(self.iterate.whitening is not None, "noised gradients need a whitening")

    def blocks(self) -> tuple[Block, ...]:
        iterate, rest = self.iterate, 1 - self.gram_share
        groups, size, radius = iterate.design.groups, iterate.size, iterate.radius
        blocks = [
            Block((groups, iterate.loss.outputs * size, 1), share=0.9 * rest),
            Block((len(LENGTHS) + 1, 1, 1), share=0.1 * rest),
        ]
        if self.gram_share:
            blocks += [
                Block((groups, 1, 1), share=0.02 * self.gram_share),
                Block((groups, size, size), radius, radius, 0.98 * self.gram_share, symmetric=True),
            ]
        return (*blocks, *[Block((CLUSTERS, 1, 1), share=0.1)] * self.clustered)

    def factors(self, rows: Rows) -> list[Factors]:
        group, white, gradient, residual = self.iterate.terms(rows)
        length = np.sqrt(squares(gradient))
        factors = [Factors(gradient, group=group), Factors(group=np.searchsorted(LENGTHS, length))]
        if self.gram_share:
            factors += [Factors(group=group), Factors(white, white, group)]
        if self.clustered:
            cluster, sign = _clusters(rows.x)
            factors.append(Factors(np.copysign(length, residual * sign)[:, None], group=cluster))
        return factors


class Derivatives(Query, frozen=True):
    """The exact sums. Per output and group, the gradient and the Gram matrix. Per group: the rows,
    and their squared residuals, curvatures and deviance. Per cluster, the signed residuals.

    No curvature counts as less than the residual over `stride`, so that no set of rows is moved
    by more than about `stride` in score. That changes the path to the optimum, not the optimum.
    """

    iterate: Iterate
    stride: float | None = None

    def __post_init__(self) -> None:
        require(self.stride is None or self.stride > 0, "the stride must be positive")

    def blocks(self) -> tuple[Block, ...]:
        groups, size = self.iterate.design.groups, self.iterate.design.size
        every = self.iterate.loss.outputs * groups
        # The means that the terms may reach. Standard units keep them near 1.
        return (
            Block((every, size, 1), 1e6),
            Block((every, size, size), 1e6),
            Block((groups, 4, 1), 1e9),
            Block((CLUSTERS, 1, 1), 1e6),
        )

    def total(self, rows: Rows) -> list[Floats]:
        height = min(_EXACT_CHUNK_ROWS, _EXACT_CHUNK_VALUES // self.iterate.design.size)

        def add(span: slice) -> list[Floats]:
            totals = [np.zeros(block.shape) for block in self.blocks()]
            for chunk in rows[span].chunks(height):
                if self.iterate.fence and not (inside := self.iterate.fence.inside(chunk)).all():
                    chunk = chunk[inside]
                self._add(chunk, *totals)
            return totals

        return added_up(add, len(rows))

    def _add(self, rows: Rows, gradient: Floats, gram: Floats, sums: Floats, lots: Floats) -> None:
        iterate, loss, groups = self.iterate, self.iterate.loss, len(sums)
        columns, group = iterate.design.expand(rows.x)
        scores = iterate.scores(columns, group)
        residual, curvature = loss.derivatives(scores, rows)
        damped = np.maximum(curvature, np.abs(residual) / self.stride) if self.stride else curvature
        residual = residual / (math.sqrt(iterate.unit.mean()) * iterate.clip)
        for index in range(groups):
            own = slice(None) if group is None else np.flatnonzero(group == index)
            part = columns if group is None else columns[own]
            gradient[index::groups, :, 0] += (part.T @ residual[own]).T
            for output, weight in enumerate((damped[own] / iterate.unit).T):
                scaled = part if loss.outcome == "number" else part * np.sqrt(weight)[:, None]
                gram[output * groups + index] += scaled.T @ scaled
        deviance = loss.values(scores, rows) / iterate.clip**2
        curvatures = curvature.sum(axis=1) / iterate.unit.mean()
        figures = np.column_stack([np.ones(len(rows)), squares(residual), curvatures, deviance])
        add_products(sums, Factors(figures, group=group), len(rows))
        cluster, sign = _clusters(rows.x, rows.persons)
        lots[:, 0, 0] += np.bincount(
            cluster, sign * np.copysign(np.sqrt(figures[:, 1]), residual[:, 0]), CLUSTERS
        )
