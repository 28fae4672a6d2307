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
from fedxai_core.model.premises import Premises
from fedxai_core.parallel import added_up
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, Query, RowQuery
from fedxai_core.queries.count import person_weights
from fedxai_core.queries.derivatives import Fence
from fedxai_core.queries.sampling import GOLDEN, LOTS, sample
from fedxai_core.schema import Rows

_BITS = 3
BUCKETS = 2 << _BITS


def buckets(values: Floats) -> Ints:
    """The sign counts too, so that the two values of a centred indicator never collide."""
    words = (values + 0.0).view(np.uint64)
    hashed = (words ^ (words >> 32)) * GOLDEN >> (64 - _BITS)
    return 2 * hashed.view(np.int64) + (values > 0)


def bucket_counts(lines: Floats, weights: Floats, group: Ints | int = 0, groups: int = 1) -> Floats:
    """The rows' `weights`, added up by group, line (of shape (lines, rows)) and bucket."""
    places = buckets(lines) + group * BUCKETS
    counts = [np.bincount(line, weights, groups * BUCKETS) for line in places]
    return np.reshape(counts, (len(lines), groups, BUCKETS)).swapaxes(0, 1)


def dissenters(counts: Floats) -> Floats:
    """From `bucket_counts`, those outside the fullest bucket."""
    outside: Floats = (counts.sum(axis=-1) - counts.max(axis=-1)).round(6)
    return outside


class Support(Query, frozen=True):
    """The `bucket_counts` of the design's features in each rule, over the first `lots` lots."""

    design: LocalLinear
    fence: Fence | None = None
    lots: int = LOTS

    def blocks(self) -> tuple[Block, ...]:
        return (Block((self.design.groups, self.design.size, BUCKETS)),)

    def total(self, rows: Rows) -> list[Floats]:
        def work(span: slice) -> list[Floats]:
            total = np.zeros(self.blocks()[0].shape)
            for chunk in sample(rows[span], self.lots).chunks(CHUNK_ROWS):
                columns, rule = self.design.expand(chunk.x)
                weights = person_weights(chunk) * (self.fence.inside(chunk) if self.fence else 1)
                lines = np.ascontiguousarray(columns.T)
                total += bucket_counts(lines, weights, 0 if rule is None else rule, len(total))
            return [total]

        return added_up(work, len(rows))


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
