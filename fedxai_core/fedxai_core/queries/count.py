"""The simplest query."""

from fedxai_core.queries.base import Block, Factors, RowQuery
from fedxai_core.schema import Rows


class Count(RowQuery, frozen=True):
    """How many training rows there are."""

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, 1, 1)),)

    def factors(self, rows: Rows) -> list[Factors]:
        return [Factors()]
