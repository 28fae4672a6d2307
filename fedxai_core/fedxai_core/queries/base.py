"""A query is a small frozen value that turns a client's rows into one term of a sum."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fedxai_core.codec import Floats, Ints, Value
from fedxai_core.parallel import added_up
from fedxai_core.schema import Rows

# Long enough to repay the calls on it, and a multiple of the tile heights that BLAS kernels use.
CHUNK_ROWS = 6144
# Up to this many products a row, one weighted count for each is quicker than matrix products.
_FEW_PRODUCTS = 24


@dataclass(frozen=True)
class Block:
    """One array of an answer, of shape (groups, left, right). It never depends on rows.

    With noise, the gate clips each row's left and right vector to the bounds (in L2 norm), and
    the query's budget is divided among its blocks in proportion to `share`.

    Without noise nothing is clipped, and the bounds only fix the range: a client's total must lie
    within `Ask.rows * left_bound * right_bound`, or the job fails by name. The fixed-point step
    is at most that range times the cohort's size over 2^61.

    In a `symmetric` block, `right` is `left`. With noise only one triangle travels, and the sum
    arrives as if every entry had been noised and the matrix then averaged with its transpose.
    """

    shape: tuple[int, int, int]
    left_bound: float = 1.0
    right_bound: float = 1.0
    share: float = 1.0
    symmetric: bool = False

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

    @property
    def needs_noise(self) -> bool:
        """Whether exact jobs must refuse it, as two exact subgroups can isolate a person."""
        return False

    def blocks(self) -> tuple[Block, ...]:
        raise NotImplementedError

    def total(self, rows: Rows) -> list[Floats]:
        """This client's term of the exact sum, one array per block. `rows` may be empty."""
        raise NotImplementedError


class RowQuery(Query, frozen=True):
    """A query to which each row contributes on its own, so that the gate can bound it."""

    def factors(self, rows: Rows) -> list[Factors]:
        """One `Factors` per block, for at most CHUNK_ROWS rows.

        Privacy rests on three things here: a row's factors depend on no other row; no value in
        a row (huge, NaN, on a centre) raises; and no value decides a branch or an array's shape.
        The gate drops what is not finite.
        """
        raise NotImplementedError

    def total(self, rows: Rows) -> list[Floats]:
        def work(span: slice) -> list[Floats]:
            totals = [np.zeros(block.shape) for block in self.blocks()]
            with np.errstate(all="ignore"):
                for chunk in rows[span].chunks(CHUNK_ROWS):
                    for total, factors in zip(totals, self.factors(chunk), strict=True):
                        add_products(total, factors, len(chunk))
            return totals

        return added_up(work, len(rows))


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


def add_products(total: Floats, factors: Factors, count: int) -> None:
    """Adds the outer products of `count` rows to `total`, of shape (groups, left, right).

    The work depends on the shapes alone, never on which groups are occupied.
    """
    left = np.ones((count, 1)) if factors.left is None else factors.left
    groups, right = len(total), factors.right
    if factors.group is None:
        total[0] += left.sum(axis=0)[:, None] if right is None else left.T @ right
        return
    # A negative number becomes a huge one, so all that is out of range falls in one last group.
    group = np.minimum(factors.group.astype(np.int64).view(np.uint64), groups).view(np.int64)
    if total[0].size <= _FEW_PRODUCTS or groups > count:
        for i, j in np.ndindex(*total.shape[1:]):
            products = left[:, i] if right is None else left[:, i] * right[:, j]
            # Not `np.bincount`, which leaves the pages of empty groups untouched.
            sums = np.full(groups + 1, 0.0)
            np.add.at(sums, group, products)
            total[:, i, j] += sums[:groups]
    else:
        _add_tiles(total, left, np.ones((count, 1)) if right is None else right, group)


def _add_tiles(total: Floats, left: Floats, right: Floats, group: Ints) -> None:
    """Lays the rows out by group, in tiles of one height that each hold rows of one group only.
    Each group leaves at most one tile part empty, so a fixed number of tiles always suffices. An
    empty group has a tile too: otherwise page faults and cache misses would count the others."""
    count, groups = len(group), len(total) + 1
    height = max(1, count // (2 * groups))
    tiles = count // height + groups
    # numpy's radix sort skips work if its keys are in order or share a byte. These two never are.
    keys = np.append(group, [2**16 - 1, 0]).astype(np.uint16)
    places = np.empty(count + 2, np.int64)
    places[np.argsort(keys, kind="stable")] = np.arange(count + 2)
    sizes = np.bincount(group, minlength=groups)
    sizes[0] += 1
    ends = np.cumsum(sizes // height + 1)
    gaps = np.append(0, ends[:-1] * height - np.cumsum(sizes)[:-1])
    slots = places[:count] + gaps.take(group)
    # Unlike `np.zeros`, this writes every page, wherever the rows then go.
    laid = [np.full(((tiles + 1) * height, side.shape[1]), 0.0) for side in (left, right)]
    laid[0][slots], laid[1][slots] = left, right
    lefts, rights = (side.reshape(tiles + 1, height, -1) for side in laid)
    products = (lefts.transpose(0, 2, 1) @ rights).reshape(tiles + 1, -1)
    owners = np.searchsorted(ends, np.arange(tiles + 1), "right").clip(max=groups - 1)
    sums = np.zeros((groups, products.shape[1]))
    for owner, product in zip(owners.tolist(), products, strict=True):
        sums[owner] += product
    total += sums[:-1].reshape(total.shape)
