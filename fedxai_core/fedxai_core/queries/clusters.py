"""One iteration of fuzzy c-means (FCM), on the features and the target in standard units."""

import math

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats
from fedxai_core.errors import require
from fedxai_core.model.features import Frame
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, RowQuery, row_products
from fedxai_core.schema import Rows

# Values count as at most this many deviations out, so that a long tail takes no centre for itself.
REACH = 4.0


def row_bound(width: int) -> float:
    """A little over the usual length of a row in standard units."""
    return 1.2 * math.sqrt(width)


class Clusters(RowQuery, frozen=True):
    """Per centre, the sum of u^m and, unless `count_only`, of u^m times the row.

    u is the row's membership, and m the `fuzzifier`. The sum of u^m is the centre's effective
    number of rows.
    """

    frame: Frame
    centres: Array
    fuzzifier: float
    count_only: bool = False

    def __post_init__(self) -> None:
        require(self.centres.shape[1:] == (self.frame.width + 1,), "centres do not fit the frame")
        limits.check(len(self.centres), limits.RULES, "centres")
        require(1 < self.fuzzifier <= 10, "the fuzzifier must be above 1 and at most 10")

    @property
    def _width(self) -> int:
        return 1 if self.count_only else self.frame.width + 2

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, len(self.centres), self._width), 1.0, row_bound(self._width)),)

    def factors(self, rows: Rows) -> list[Factors]:
        table = self.frame.standard(rows).clip(-REACH, REACH)
        products = np.ascontiguousarray(row_products(table[:, 1:], self.centres).T)
        return [Factors(self._weights(table[:, 1:], products).T, table[:, : self._width])]

    def total(self, rows: Rows) -> list[Floats]:
        """Without noise there is no bound on a row to keep, so BLAS may do the products."""
        total = np.zeros(self.blocks()[0].shape)
        for chunk in rows.chunks(CHUNK_ROWS):
            table = self.frame.standard(chunk).clip(-REACH, REACH)
            weights = self._weights(table[:, 1:], self.centres @ table[:, 1:].T)
            total += weights @ table[:, : self._width]
        return [total]

    def _weights(self, points: Floats, products: Floats) -> Floats:
        """u^m, of shape (centres, rows), from their dot products, which it overwrites."""
        distance = np.multiply(products, -2, out=products)
        distance += np.einsum("ij,ij->i", points, points)
        distance += np.einsum("ij,ij->i", self.centres, self.centres)[:, None]
        np.maximum(distance, 1e-9, out=distance)
        # With r the nearest squared distance over this one and k = 1 / (m - 1), u = r^k / sum(r^k)
        # and u^m = r^(k + 1) / sum(r^k)^m.
        ratio = np.divide(distance.min(axis=0), distance, out=distance)
        weights: Floats = ratio ** (1 / (self.fuzzifier - 1))
        total = weights.sum(axis=0)
        weights *= ratio
        weights *= total**-self.fuzzifier
        return weights
