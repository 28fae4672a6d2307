"""Statistics for splitting rules. A cell is the rows of one rule that one set of one input suits
best. Sets are numbered through all the inputs in turn."""

import math
from collections.abc import Iterator

import numpy as np

from fedxai_core.codec import Array, Floats, Ints
from fedxai_core.errors import require
from fedxai_core.model.rules import Premises
from fedxai_core.queries.base import Block, Query
from fedxai_core.queries.consequents import Basis
from fedxai_core.schema import Rows

# The most products of two columns that are held at once.
_PRODUCTS = 2**17


def best_sets(premises: Premises, encoded: Floats) -> Ints:
    """The set of each input that suits each row best, of shape (inputs, rows)."""
    return np.array(premises.best_sets(encoded, range(len(premises.partitions))))


def covering(premises: Premises, best: Ints) -> Ints:
    """The rule that lists all of a row's best sets, or -1. The rules must not overlap."""
    rule = np.full(best.shape[1], -1)
    sizes = premises.sizes
    for index, antecedent in enumerate(premises.antecedents):
        covered = np.ones(len(rule), bool)
        for condition in antecedent:
            listed = np.zeros(sizes[condition.input], bool)
            listed[list(condition.sets)] = True
            covered &= listed.take(best[condition.input])
        rule[covered] = index
    return rule


def first_cells(premises: Premises) -> Ints:
    """The number of each input's first set, and then the number of sets in all."""
    return np.cumsum([0, *premises.sizes])


class _Cells(Query, frozen=True):
    basis: Basis
    premises: Premises

    def __post_init__(self) -> None:
        require(
            self.premises.features.levels == self.basis.frame.features.levels,
            "rules of other inputs",
        )

    @property
    def _cells(self) -> tuple[int, int]:
        return len(self.premises.antecedents), sum(self.premises.sizes)

    def _members(self, rows: Rows) -> Iterator[tuple[int, Ints, Floats]]:
        """A rule, the cells of some of its rows (inputs, rows), and their part of the table."""
        first = first_cells(self.premises)[:-1, None]
        for encoded, table in self.basis.tables(rows):
            best = best_sets(self.premises, encoded)
            rules = covering(self.premises, best)
            for rule in range(self._cells[0]):
                members = np.flatnonzero(rules == rule)
                yield rule, best.take(members, axis=1) + first, table.take(members, axis=0)


class CellRows(_Cells, frozen=True):
    """How many rows each cell has."""

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, *self._cells)),)

    def total(self, rows: Rows) -> list[Floats]:
        total = np.zeros(self._cells)
        for rule, cells, _ in self._members(rows):
            total[rule] += np.bincount(cells.ravel(), minlength=self._cells[1])
        return [total[None]]


class CellGrams(_Cells, frozen=True):
    """The upper triangle of each cell's Gram matrix.

    `pools` names the cell that each cell is added to, so that none is seen with too few rows.
    """

    pools: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.pools.shape == self._cells, "there must be one pool per cell")
        require(0 <= self.pools.min() <= self.pools.max() < self._cells[1], "no such pool")

    def blocks(self) -> tuple[Block, ...]:
        return (Block((*self._cells, math.comb(self.basis.size + 2, 2)), self.basis.bound),)

    def total(self, rows: Rows) -> list[Floats]:
        total = np.zeros(self.blocks()[0].shape)
        pools = self.pools.astype(np.int64)
        left, right = np.triu_indices(self.basis.size + 1)
        step = max(1, _PRODUCTS // len(left))
        for rule, cells, table in self._members(rows):
            for start in range(0, len(table), step):
                columns = np.ascontiguousarray(table[start : start + step].T)
                count = columns.shape[1]
                member = np.zeros((self._cells[1], count))
                member[pools[rule].take(cells[:, start : start + step]), np.arange(count)] = 1
                total[rule] += member @ (columns[left] * columns[right]).T
        return [total]
