"""Which rows of a table at hand pass a job's filter. A gate tests its slots in its own way, which
takes no branch on a value."""

from collections.abc import Iterable
from operator import eq, ge, gt, le, lt, ne

import numpy as np

from fedxai_core.codec import Bools
from fedxai_core.filters import Comparison
from fedxai_core.schema import Column, Schema, fold, sources_of
from fedxai_core.tables.table import Table

_RELATIONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "is": eq, "is not": ne}


def passing(table: Table, tests: Iterable[Comparison], schema: Schema) -> Bools:
    """`table` has each column of `tests`. Their missing markers are those of `schema`."""
    markers = {fold(column.name): column.missing for column in sources_of(schema.columns)}
    passes = np.ones(len(table), bool)
    for test in tests:
        missing = markers.get(fold(test.column), ())
        values = table.read(Column(test.column, test.levels, missing=missing, date=test.date))
        passes &= ~np.isnan(values)
        if test.value is None:
            passes &= (values < len(test.levels)) == (test.relation == "is")
        else:
            passes &= _RELATIONS[test.relation](values, test.value)
    return passes
