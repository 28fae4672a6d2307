"""Who stands behind a rule: its persons, their mean outcome, and each coefficient's persons.

If a feature is 0 for all but five persons, its coefficient is their mean outcome, however many
rows the rule has. So values are dealt into a few buckets by a hash, and the persons outside the
fullest bucket are counted. A collision can only make that count too low.
"""

import numpy as np

from fedxai_core.codec import Array, Floats, Ints
from fedxai_core.errors import require
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.losses import Loss
from fedxai_core.model.premises import Premises, normalised
from fedxai_core.parallel import added_up
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, Query, RowQuery, add_products
from fedxai_core.queries.count import person_weights
from fedxai_core.queries.derivatives import Fence, Iterate, squares
from fedxai_core.queries.sampling import GOLDEN, LOTS, sample
from fedxai_core.schema import Rows

_BITS = 3
BUCKETS = 2 << _BITS
# In units of the residuals' variance. It keeps the fourth powers within the range of a sum.
_LARGEST_SQUARE = 1e4


def buckets(values: Floats) -> Ints:
    """The sign counts too, so that the two values of a centred indicator never collide."""
    words = (values + 0.0).view(np.uint64)
    hashed = (words ^ (words >> 32)) * GOLDEN >> (64 - _BITS)
    return 2 * hashed.view(np.int64) + (values > 0)


def bucket_counts(lines: Floats, weights: Floats, group: Ints | int = 0, groups: int = 1) -> Floats:
    """The rows' `weights`, added up by group, line (of shape (lines, rows)) and bucket."""
    places = buckets(lines) + group * BUCKETS
    counts = [np.bincount(line, weights, groups * BUCKETS) for line in places]
    return np.array(counts, np.float64).reshape(len(lines), groups, BUCKETS).swapaxes(0, 1)


def dissenters(counts: Floats) -> Floats:
    """From `bucket_counts`, those outside the fullest bucket."""
    outside: Floats = (counts.sum(axis=-1) - counts.max(axis=-1)).round(6)
    return outside


class Support(Query, frozen=True):
    """The `bucket_counts` of the design's columns in each rule, over the first `lots` lots.

    With a `linear` model, also each rule's Gram matrix and gradient at that model over its fringe:
    the rows that it fires on but does not win, weighted by its normalised firing strength. Last
    come the second and fourth powers of the residuals of the rows that it wins.
    """

    design: LocalLinear
    fence: Fence | None = None
    lots: int = LOTS
    linear: Iterate | None = None

    def __post_init__(self) -> None:
        if self.linear:
            fits = self.design.premises and self.linear.weights.shape[1:] == (1, self.design.size)
            require(fits, "fringes need rules, and a linear model of their columns")

    def blocks(self) -> tuple[Block, ...]:
        rules, size = self.design.groups, self.design.size
        counts = Block((rules, size, BUCKETS))
        if self.linear is None:
            return (counts,)
        # The mean that a term may reach. Standard units keep it near 1.
        fringes = Block((rules, size + self.linear.loss.outputs, size), 1e6)
        return counts, fringes, Block((rules, 2, 1), _LARGEST_SQUARE**2 / 100)

    def total(self, rows: Rows) -> list[Floats]:
        def work(span: slice) -> list[Floats]:
            totals = [np.zeros(block.shape) for block in self.blocks()]
            for chunk in sample(rows[span], self.lots).chunks(CHUNK_ROWS):
                self._add(chunk[self.fence.inside(chunk)] if self.fence else chunk, totals)
            return totals

        return added_up(work, len(rows))

    def _add(self, rows: Rows, totals: list[Floats]) -> None:
        columns, winners = self.design.expand(rows.x)
        lines, group = np.ascontiguousarray(columns.T), 0 if winners is None else winners
        totals[0] += bucket_counts(lines, person_weights(rows), group, self.design.groups)
        if self.linear and self.design.premises and winners is not None:
            shares = normalised(self.design.premises.firing(rows.x), winners)
            shares[winners, np.arange(len(rows))] = 0
            residual, curvature = self.linear.standard(self.linear.scores(columns, None), rows)
            left = np.c_[columns * curvature[:, None], residual / self.linear.clip]
            square = squares(left[:, self.design.size :]).clip(max=_LARGEST_SQUARE)
            add_products(totals[2], Factors(np.c_[square, square**2], group=winners), len(rows))
            for total, share in zip(totals[1], shares, strict=True):
                fired = np.flatnonzero(share)
                total += (left[fired].T * share[fired]) @ columns[fired]


class RuleMeans(RowQuery, frozen=True):
    """Per rule: the rows that it wins, the sum of their outcomes less the rule's `centres`, and
    that of their exposures if `exposure` is not 0. A row's terms are bounded by 1, `reach` and
    `exposure`."""

    premises: Premises
    loss: Loss
    centres: Array
    reach: float
    exposure: float = 0.0
    fence: Fence | None = None

    def __post_init__(self) -> None:
        shape = len(self.premises.antecedents), self.loss.outputs
        require(self.centres.shape == shape, "each rule needs a centre")

    def blocks(self) -> tuple[Block, ...]:
        rules = len(self.premises.antecedents)
        outcomes = Block((rules, self.loss.outputs, 1), self.reach, share=3.0)
        exposures = [Block((rules, 1, 1), self.exposure)] if self.exposure else []
        return Block((rules, 1, 1)), outcomes, *exposures

    def factors(self, rows: Rows) -> list[Factors]:
        rule = self.premises.winners(rows.x, self.premises.firing(rows.x))
        outcomes = self.loss.observed(rows) - self.centres.take(rule, axis=0)
        rule = np.where(self.fence.inside(rows), rule, -1) if self.fence else rule
        factors = [Factors(group=rule), Factors(outcomes, group=rule)]
        if self.exposure:
            exposure = np.ones(len(rows)) if rows.exposure is None else rows.exposure
            factors.append(Factors(exposure[:, None], group=rule))
        return factors
