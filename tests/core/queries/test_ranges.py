"""A query is refused at once if a field is out of range."""

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.features import Features, Frame
from fedxai_core.model.losses import Loss
from fedxai_core.model.rules import Condition, Partition, Premises
from fedxai_core.queries.clusters import Clusters
from fedxai_core.queries.columns import Axis
from fedxai_core.queries.derivatives import Iterate
from fedxai_core.queries.local_rules import LocalRules
from fedxai_core.queries.splits import CellGrams, Cells
from fedxai_core.queries.support import RuleMeans, Support

SETS = (Partition(0, 1, 3),) * 2
FRAME = Frame(Features((0, 0), np.zeros(2)), np.ones(2), 0.0, 1.0)
PREMISES = Premises(FRAME.features, SETS, ((Condition(0, (0,)),),))
NARROWER = Premises(Features((0,), np.zeros(1)), SETS[:1], PREMISES.antecedents)
DESIGN = LocalLinear(FRAME, PREMISES)
ITERATE = Iterate(DESIGN, Loss(), np.zeros((1, 1, 3)), np.ones(1), 1.0, np.eye(3))
CELLS = Cells(ITERATE, (0, 1))
GRAMS = CellGrams(CELLS, np.zeros((1, 6)), True, 5.0)
MERGE = LocalRules(FRAME, Loss(), np.zeros(3), np.ones(3), SETS, (0, 1), 2, 0, 10, 64)

CASES = [
    # A search in unsorted edges starts from the last row's result, so rows would affect each other.
    (Axis(0, np.arange(3.0)), "edges", np.array([2.0, 1.0, 3.0]), "edges must rise"),
    (Clusters(FRAME, np.zeros((2, 3)), 2.0), "fuzzifier", 1.0, "must be above 1"),
    (DESIGN, "premises", NARROWER, "other inputs"),
    (CELLS, "inputs", (-1,), "no such input"),
    (CELLS, "inputs", (0,) * 10_000, "over the limit"),
    (CELLS, "iterate", replace(ITERATE, whitening=None), "need a whitening"),
    (CELLS, "iterate", replace(ITERATE, design=LocalLinear(FRAME)), "need rules"),
    (GRAMS, "pools", np.zeros((1, 1)), "one pool per cell"),
    (GRAMS, "pools", np.full((1, 6), 6.0), "no such pool"),
    (Support(LocalLinear(FRAME)), "linear", ITERATE, "fringes need rules"),
    (RuleMeans(PREMISES, Loss(), np.zeros((1, 1)), 1.0), "centres", np.zeros(2), "needs a centre"),
    (MERGE, "low", np.zeros(1), "does not fit the frame"),
]


@pytest.mark.parametrize(
    ("valid", "field", "value", "message"),
    CASES,
    ids=[f"{type(case[0]).__name__}.{case[1]}" for case in CASES],
)
def test_a_field_out_of_range(valid, field, value, message):
    with pytest.raises(FedxaiError, match=message):
        replace(valid, **{field: value})
