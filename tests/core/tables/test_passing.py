import numpy as np
import pytest

from fedxai_core.filters import Comparison
from fedxai_core.offer import Offer, OfferedColumn
from fedxai_core.schema import Column, Schema
from fedxai_core.tables.memory import table_of
from fedxai_core.tables.passing import passing
from fedxai_security.privacy.selection import row_test

TABLE = table_of({"n": [1, 2, 3, None, 999], "ward": ["East ", "west", "roof", None, "east"]})
SCHEMA = Schema(Column("y"), (Column("n", missing=("999",)), Column("ward", ("east", "west"))))
OFFERED = OfferedColumn("n", "number"), OfferedColumn("ward", "category", ("east", "west"))
TESTS = [Comparison("n", relation, 2) for relation in ("<", "<=", ">", ">=", "is", "is not")]
TESTS += [Comparison("ward", relation, levels=("east",)) for relation in ("is", "is not")]


@pytest.mark.parametrize("test", TESTS)
def test_an_owner_and_a_gate_pass_the_same_rows(test):
    gate = row_test(Offer(columns=OFFERED, slots=5, unit="row"), test)
    slots = np.array([TABLE.read(column) for column in SCHEMA.inputs])
    assert passing(TABLE, [test], SCHEMA).tolist() == gate(slots).tolist()
