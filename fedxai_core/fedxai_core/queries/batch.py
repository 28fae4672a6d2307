"""Several exact queries in one round."""

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.queries.base import Block, Query
from fedxai_core.queries.consequents import Grams, LeaveOneOut, Support
from fedxai_core.queries.lots import LOTS, lots
from fedxai_core.queries.splits import CellGrams, CellRows
from fedxai_core.schema import Rows

Part = Support | Grams | LeaveOneOut | CellRows | CellGrams
MOST_PARTS = 32


class Batch(Query, frozen=True):
    """Its blocks are those of its parts, in order. They cover the rows of the first `lots` lots."""

    parts: tuple[Part, ...]
    lots: int = LOTS

    def __post_init__(self) -> None:
        limits.check(len(self.parts), MOST_PARTS, "queries in a batch")

    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for part in self.parts for block in part.blocks())

    def total(self, rows: Rows) -> list[Floats]:
        if self.lots < LOTS:
            rows = rows[lots(rows) < self.lots]
        return [total for part in self.parts for total in part.total(rows)]
