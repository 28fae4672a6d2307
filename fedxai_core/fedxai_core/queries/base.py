"""A query is a small frozen value that turns a client's rows into one term of a sum."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fedxai_core.codec import Floats, Ints, Value
from fedxai_core.schema import Rows

# Fits the cache, and is a multiple of the tile heights that BLAS kernels use.
CHUNK_ROWS = 3072


@dataclass(frozen=True)
class Block:
    """One array of an answer, of shape (groups, left, right). It never depends on rows.

    With noise, the gate clips each row's left and right vector to the bounds (in L2 norm), and
    the query's budget is divided among its blocks in proportion to `share`.

    Without noise nothing is clipped, and the bounds only fix the range: a client's total must lie
    within `Ask.rows * left_bound * right_bound`, or the job fails by name. The fixed-point step
    is at most that range times the cohort's size over 2^61.
    """

    shape: tuple[int, int, int]
    left_bound: float = 1.0
    right_bound: float = 1.0
    share: float = 1.0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bound(self) -> float:
        return self.left_bound * self.right_bound


class Factors(NamedTuple):
    """Row i adds the outer product of `left[i]` and `right[i]` to group `group[i]`.

    A vector left out is the constant 1. A row whose group is out of range adds nothing.
    """

    left: Floats | None = None
    right: Floats | None = None
    group: Ints | None = None


class Query(Value, frozen=True, tag_field="kind", tag=str.lower):
    """A query that is not a `RowQuery` or an `SgdQuery` can be answered only in an exact job.

    Its fields come from the aggregator, which may cheat: `__post_init__` checks their sizes.
    """

    # If true, it is given all rows, with `Rows.holdout` set. Otherwise the training rows only.
    sees_holdout: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def blocks(self) -> tuple[Block, ...]:
        raise NotImplementedError

    def total(self, rows: Rows) -> list[Floats]:
        """This client's term of the exact sum, one array per block. `rows` may be empty."""
        raise NotImplementedError


class RowQuery(Query, frozen=True):
    """A query to which each row contributes on its own, so that the gate can bound it."""

    def factors(self, rows: Rows) -> list[Factors]:
        """One `Factors` per block, for at most CHUNK_ROWS rows.

        Privacy rests on two things here: a row's terms depend on no other row, and no value in
        a row (huge, NaN, on a centre) raises. The gate drops what is not finite.
        """
        raise NotImplementedError

    def total(self, rows: Rows) -> list[Floats]:
        totals = [np.zeros(block.shape) for block in self.blocks()]
        for chunk in rows.chunks(CHUNK_ROWS):
            for total, terms in zip(totals, self.factors(chunk), strict=True):
                add_products(total, terms, len(chunk))
        return totals


class SgdQuery(Query, frozen=True):
    """Local training whose answer is one block of weights, summed modulo 2^32.

    `total` trains without noise. In a private job the gate trains with DP-SGD instead, and
    charges for `steps` steps. The range of each client's answer is the block's bound itself.
    """

    steps: int


def row_products(rows: Floats, vectors: Floats) -> Floats:
    """`rows @ vectors.T` for `RowQuery.factors`. BLAS rounds a row by its place among the others,
    and a hostile query could magnify that last digit."""
    products: Floats = np.einsum("nf,vf->nv", rows, np.ascontiguousarray(vectors))
    return products


def add_products(total: Floats, terms: Factors, count: int) -> None:
    """Adds the outer products of `count` rows to `total`, of shape (groups, left, right)."""
    ones = np.ones((count, 1))
    left = ones if terms.left is None else terms.left
    right = ones if terms.right is None else terms.right
    if terms.group is None:
        total[0] += left.T @ right
        return
    groups = len(total)
    group = np.where((terms.group >= 0) & (terms.group < groups), terms.group, groups)
    if total[0].size <= groups:
        for i, j in np.ndindex(*total.shape[1:]):
            total[:, i, j] += np.bincount(group, left[:, i] * right[:, j], groups + 1)[:groups]
        return
    order = np.argsort(group)
    left, right = left[order], right[order]
    edges = np.searchsorted(group[order], np.arange(groups + 1))
    for g in np.flatnonzero(np.diff(edges)):
        members = slice(edges[g], edges[g + 1])
        total[g] += left[members].T @ right[members]
