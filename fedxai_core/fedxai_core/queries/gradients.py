"""What a private job asks in order to fit consequents and to split rules."""

import math
from typing import NamedTuple

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Frame
from fedxai_core.model.rules import Premises
from fedxai_core.queries.base import Block, Factors, RowQuery, row_products
from fedxai_core.queries.splits import best_sets, first_cells
from fedxai_core.schema import Rows

# The edges of the histogram of gradients' lengths, as multiples of the clip.
LENGTHS = 2.0 ** np.arange(-2, 3)
# The part of a cell's vector that counts its rows.
COUNT_WEIGHT = 0.35


class Residuals(NamedTuple):
    encoded: Floats
    rule: Ints
    white: Floats
    gradient: Floats


class Iterate(Value, frozen=True):
    """A rule base in the making. `consequents` are linear in 1 and the standard features, and
    `whitening` maps those to uncorrelated ones. Gradients are measured in units of `clip`."""

    frame: Frame
    premises: Premises
    consequents: Array
    whitening: Array
    reach: float
    clip: float

    def __post_init__(self) -> None:
        size = self.frame.width + 1
        require(
            self.premises.features.levels == self.frame.features.levels, "rules of other inputs"
        )
        require(self.consequents.shape == (self.rules, size), "bad consequents")
        require(self.whitening.ndim == 2 and len(self.whitening) == size, "bad whitening")
        limits.check(self.size, size, "whitened features")

    @property
    def rules(self) -> int:
        return len(self.premises.antecedents)

    @property
    def size(self) -> int:
        return int(self.whitening.shape[1])

    def residuals(self, rows: Rows) -> Residuals:
        """A whitened row longer than `reach` is shortened, and its residual with it.

        So a far row weighs less, and equally so in the Gram matrix and in the gradient.
        """
        encoded = rows.x
        table = self.frame.standard(rows)
        rule = self.premises.winners(encoded, self.premises.firing(encoded))
        residual = table[:, -1] - np.einsum("ij,ij->i", table[:, :-1], self.consequents[rule])
        white = row_products(table[:, :-1], self.whitening.T)
        weight = np.minimum(1, self.reach / _lengths(white))
        white *= weight[:, None]
        return Residuals(encoded, rule, white, white * (residual * weight / self.clip)[:, None])


def _lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return lengths


class Gradients(RowQuery, frozen=True, tag="rulegradients"):
    """Per rule, the gradient of the squared error over the rows that it wins, and a histogram of
    the gradients' lengths. With a `gram_share`, also each rule's rows and their Gram matrix."""

    iterate: Iterate
    gram_share: float = 0.0

    def blocks(self) -> tuple[Block, ...]:
        rules, size, reach = self.iterate.rules, self.iterate.size, self.iterate.reach
        rest = 1 - self.gram_share
        blocks = (
            Block((rules, size, 1), share=0.9 * rest),
            Block((len(LENGTHS) + 1, 1, 1), share=0.1 * rest),
            Block((rules, 1, 1), share=0.02 * self.gram_share),
            Block((rules, size, size), reach, reach, share=0.98 * self.gram_share),
        )
        return blocks if self.gram_share else blocks[:2]

    def factors(self, rows: Rows) -> list[Factors]:
        _, rule, white, gradient = self.iterate.residuals(rows)
        terms = [
            Factors(gradient, group=rule),
            Factors(group=np.searchsorted(LENGTHS, _lengths(gradient))),
            Factors(group=rule),
            Factors(white, white, rule),
        ]
        return terms if self.gram_share else terms[:2]


class CellGradients(RowQuery, frozen=True):
    """Per rule and cell (see `queries.cells`): COUNT_WEIGHT times its rows, and their gradient."""

    iterate: Iterate

    def blocks(self) -> tuple[Block, ...]:
        premises = self.iterate.premises
        shape = (self.iterate.rules, sum(premises.sizes), self.iterate.size + 1)
        return (
            Block(
                shape, math.sqrt(len(premises.features.levels)) * 1.01, math.hypot(1, COUNT_WEIGHT)
            ),
        )

    def factors(self, rows: Rows) -> list[Factors]:
        encoded, rule, _, gradient = self.iterate.residuals(rows)
        first = first_cells(self.iterate.premises)
        member = np.zeros((len(rows), first[-1]))
        member[
            np.arange(len(rows)), best_sets(self.iterate.premises, encoded) + first[:-1, None]
        ] = 1
        gradient /= np.maximum(1, _lengths(gradient))[:, None]
        return [Factors(member, np.c_[np.full(len(rows), COUNT_WEIGHT), gradient], rule)]
