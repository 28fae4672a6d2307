"""The sums by which rules are split.

A cell is the rows of one rule that one set of one input suits best. For a row with residual r and
curvature h, and a few uncorrelated columns u of which the first is 1, a cell adds up the upper
triangle of h u u' and then r u. Any split's two sides are sums of cells.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.premises import Premises
from fedxai_core.parallel import added_up
from fedxai_core.queries.base import Block, Factors, Query, RowQuery, row_products
from fedxai_core.queries.count import person_weights
from fedxai_core.queries.derivatives import Iterate, squares
from fedxai_core.queries.sampling import LOTS, sample
from fedxai_core.schema import Rows

# With noise, the Gram matrix's terms count this much beside the gradient's, which decide more.
GRAM_WEIGHT = 0.5

_MOST_CELLS = 2**13
_MOST_COLUMNS = 32
_EXACT_CHUNK_ROWS = 1024


class Cells(Value, frozen=True, dict=True):
    """The cells of `inputs` in each rule of `premises`, which must not overlap.

    `iterate` has a group of weights for each rule, and its whitening gives the columns u. An exact
    sum covers the rows of the first `lots` lots.
    """

    iterate: Iterate
    inputs: tuple[int, ...]
    lots: int = LOTS

    def __post_init__(self) -> None:
        require(self.iterate.whitening is not None, "cells need a whitening")
        limits.check(self.iterate.size, _MOST_COLUMNS, "columns in a cell")
        inputs = len(self.premises.partitions)
        require(self.inputs and all(0 <= i < inputs for i in self.inputs), "no such input")
        limits.check(self.shape[1], _MOST_CELLS, "cells")

    @property
    def design(self) -> LocalLinear:
        design = self.iterate.design
        require(isinstance(design, LocalLinear) and design.premises, "cells need rules")
        assert isinstance(design, LocalLinear)
        return design

    @property
    def premises(self) -> Premises:
        assert self.design.premises
        return self.design.premises

    @cached_property
    def first(self) -> Ints:
        """The number of each input's first cell, and then the number of cells in a rule."""
        return np.cumsum([0, *(self.premises.sizes[index] for index in self.inputs)])

    @property
    def spans(self) -> list[tuple[int, int, int]]:
        """Each input, and where its cells start and end."""
        ends = pairwise(self.first.tolist())
        return [(index, start, end) for index, (start, end) in zip(self.inputs, ends, strict=True)]

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.groups, int(self.first[-1])

    @property
    def width(self) -> int:
        """The number of sums in a cell."""
        size = self.iterate.size
        return math.comb(size + 1, 2) + self.iterate.loss.outputs * size

    def places(self, x: Floats) -> tuple[Ints, Ints]:
        """The rule that lists all of a row's best sets, or -1; and its cells (inputs, rows)."""
        premises = self.premises
        conditions = {condition for antecedent in premises.antecedents for condition in antecedent}
        inputs = list({*self.inputs, *(condition.input for condition in conditions)})
        best = dict(zip(inputs, premises.best_sets(x, inputs), strict=True))
        holds = {
            c: np.isin(np.arange(premises.sizes[c.input]), c.sets).take(best[c.input])
            for c in conditions
        }
        rule = np.zeros(len(x), np.uint8)
        for number, antecedent in enumerate(premises.antecedents, 1):
            covered = np.full(len(x), number, np.uint8)
            for condition in antecedent:
                covered *= holds[condition]
            np.maximum(rule, covered, out=rule)
        cells = np.array([best[index] for index in self.inputs]) + self.first[:-1, None]
        return rule.astype(np.int64) - 1, cells

    def terms(self, white: Floats, residual: Floats, curvature: Floats) -> Floats:
        """What each row adds to its cells, of shape (width, rows), from u (size, rows)."""
        size, weighted = len(white), white * curvature
        terms, start = np.empty((self.width, white.shape[1])), 0
        for place, line in enumerate(weighted):
            np.multiply(white[place:], line, out=terms[start : start + size - place])
            start += size - place
        np.multiply(residual.T[:, None], white, out=terms[start:].reshape(-1, *white.shape))
        return terms

    def members(self, rows: Rows) -> Iterator[tuple[int, Rows, Ints]]:
        """For an exact sum, in chunks: a rule, some of its rows, and their cells."""
        rows = sample(rows, self.lots)
        rule, cells = self.places(rows.x)
        if self.iterate.fence:
            rule[~self.iterate.fence.inside(rows)] = -1
        for index in range(self.shape[0]):
            own = np.flatnonzero(rule == index)
            for start in range(0, len(own), _EXACT_CHUNK_ROWS):
                chunk = own[start : start + _EXACT_CHUNK_ROWS]
                yield index, rows[chunk], cells.take(chunk, axis=1)


class CellGradients(RowQuery, frozen=True):
    """The sums of each cell, with noise, in a block per input. The gate shortens a row's terms to
    `bound` all together, so that it weighs less in the Gram matrix and the gradient alike."""

    cells: Cells
    bound: float

    def blocks(self) -> tuple[Block, ...]:
        rules, width = self.cells.shape[0], self.cells.width
        spans = self.cells.spans
        return tuple(
            Block((rules * (end - start), width, 1), self.bound) for _, start, end in spans
        )

    def factors(self, rows: Rows) -> list[Factors]:
        iterate, (rule, cells) = self.cells.iterate, self.cells.places(rows.x)
        assert iterate.whitening is not None
        columns = self.cells.design.frame.design(rows.x)
        residual, curvature = iterate.standard(iterate.scores(columns, rule.clip(0)), rows)
        white = np.ascontiguousarray(row_products(columns, iterate.whitening.T).T)
        terms = self.cells.terms(white, residual / iterate.clip, GRAM_WEIGHT * curvature)
        terms = np.ascontiguousarray(terms.T)
        # The rule -1 gives a negative group, which adds nothing.
        return [
            Factors(terms, group=rule * (end - start) + cell - start)
            for cell, (_, start, end) in zip(cells, self.cells.spans, strict=True)
        ]


class CellPersons(Query, frozen=True):
    """How many persons each cell has."""

    cells: Cells

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, *self.cells.shape)),)

    def total(self, rows: Rows) -> list[Floats]:
        def work(span: slice) -> list[Floats]:
            total = np.zeros(self.cells.shape)
            for rule, chunk, cells in self.cells.members(rows[span]):
                weights = np.tile(person_weights(chunk), len(cells))
                total[rule] += np.bincount(cells.ravel(), weights, total.shape[1])
            return [total[None]]

        return added_up(work, len(rows))


class CellGrams(Query, frozen=True):
    """The exact sums of each cell, followed by its squared residuals. `pools` names the cell that
    each cell is added to, so that none is seen with too few persons. No residual counts as more
    than `reach` clips.

    If `paired`, a second block has the persons that every two cells of a rule have in common, as
    an upper triangle. That gives the pools of the rule's children without another round.
    """

    cells: Cells
    pools: Array
    paired: bool
    reach: float

    def __post_init__(self) -> None:
        require(self.pools.shape == self.cells.shape, "there must be one pool per cell")
        require(0 <= self.pools.min() <= self.pools.max() < self.cells.shape[1], "no such pool")

    def blocks(self) -> tuple[Block, ...]:
        rules, count = self.cells.shape
        pairs = Block((1, rules, math.comb(count + 1, 2)))
        # The mean that a term may reach. Standard units keep it near 1.
        return Block((rules, count, self.cells.width + 1), 1e6), *[pairs] * self.paired

    def total(self, rows: Rows) -> list[Floats]:
        return added_up(lambda span: self._total(rows[span]), len(rows), 2**18)

    def _total(self, rows: Rows) -> list[Floats]:
        totals = [np.zeros(block.shape) for block in self.blocks()]
        iterate, count = self.cells.iterate, self.cells.shape[1]
        assert iterate.whitening is not None
        pools, upper = self.pools.astype(np.int64), np.triu(np.ones((count, count), bool))
        for rule, chunk, cells in self.cells.members(rows):
            columns = self.cells.design.frame.design(chunk.x)
            residual, curvature = iterate.standard(columns @ iterate.weights[:, rule].T, chunk)
            residual = (residual / iterate.clip).clip(-self.reach, self.reach)
            terms = self.cells.terms(iterate.whitening.T @ columns.T, residual, curvature)
            member = np.zeros((count, len(chunk)))
            member[pools[rule].take(cells), np.arange(len(chunk))] = 1
            totals[0][rule, :, :-1] += member @ terms.T
            totals[0][rule, :, -1] += member @ squares(residual)
            if self.paired:
                # Single precision counts whole rows exactly, and twice as fast.
                whole = chunk.person_rows is None
                member = np.zeros(member.shape, np.float32 if whole else np.float64)
                member[cells, np.arange(len(chunk))] = np.sqrt(person_weights(chunk))
                totals[1][0, rule] += (member @ member.T)[upper]
        return totals
