"""The simplest query, and how persons are counted."""

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.queries.base import Block, Factors, RowQuery
from fedxai_core.schema import Rows


class Count(RowQuery, frozen=True):
    """How many training rows there are. In a private job the gate makes that a count of persons."""

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, 1, 1)),)

    def factors(self, rows: Rows) -> list[Factors]:
        return [Factors()]


def person_weights(rows: Rows) -> Floats:
    """1 / m for each of a person's m rows, for exact sums. Over any set of rows, these add up to
    no more than the number of persons in it, which is what the row floor needs."""
    return np.ones(len(rows)) if rows.person_rows is None else 1 / rows.person_rows
