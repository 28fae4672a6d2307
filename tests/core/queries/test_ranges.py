"""A query is refused at once if a field is out of range."""

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.model.features import Frame
from fedxai_core.model.rules import Condition, Partition, Premises
from fedxai_core.queries.clusters import Clusters
from fedxai_core.queries.columns import Axis
from fedxai_core.queries.consequents import Basis, LeaveOneOut
from fedxai_core.queries.local_rules import LocalRules
from fedxai_core.queries.residuals import Errors, ErrorSizes
from fedxai_core.queries.splits import CellGrams
from tests.handmade import ward_model

SETS = (Partition(0, 1, 3),) * 2
FRAME = Frame.of((0, 0), np.zeros(3), np.ones(3))
BASIS = Basis(FRAME, (0, 1), np.zeros(3))
PREMISES = Premises((0, 0), SETS, ((Condition(0, (0,)),),))
NARROWER = Premises((0,), SETS[:1], PREMISES.antecedents)
PREDICTOR = ward_model().predictor

CELLS = CellGrams(BASIS, PREMISES, np.zeros((1, 6)))
SPECTRUM = np.ones((1, 1, 3))
TUNING = LeaveOneOut(BASIS, PREMISES, (1,), np.ones((1, 1, 3, 3)), SPECTRUM, SPECTRUM, np.ones(2))
ERRORS = Errors(PREDICTOR, 0.0, np.arange(3.0), (1.0, 1.0), False)
MERGE = LocalRules(FRAME, np.zeros(3), np.ones(3), SETS, (0, 1), 2, 0, 10, 64)

CASES = [
    (Axis(0, 0.0, 1.0, 10.0, 4), "unit", -1.0, "bad histogram range"),
    (Clusters(FRAME, np.zeros((2, 3)), 2.0), "fuzzifier", 1.0, "must be above 1"),
    (BASIS, "columns", (0,) * 10_000, "too many columns"),
    (BASIS, "columns", (-1,), "no such feature"),
    (BASIS, "base", np.zeros(1), "does not fit the frame"),
    (CELLS, "premises", NARROWER, "rules of other inputs"),
    (CELLS, "pools", np.zeros((1, 1)), "one pool per cell"),
    (CELLS, "pools", np.full((1, 6), 6.0), "no such pool"),
    (TUNING, "premises", NARROWER, "rules of other inputs"),
    (TUNING, "powers", (10**6,), "must be 1 to 64"),
    (TUNING, "spectrum", np.ones(3), "bad spectrum"),
    (TUNING, "axes", SPECTRUM, "bad axes"),
    (TUNING, "ridges", np.ones(10_000), "bad ridges"),
    (ErrorSizes(PREDICTOR, 0.0, 1.0), "deviation", -1.0, "deviation is out of range"),
    # A search in unsorted edges starts from the last row's result, so rows would affect each other.
    (ERRORS, "edges", np.array([2.0, 1.0, 3.0]), "edges must rise"),
    (ERRORS, "caps", (0.0, 1.0), "positive and finite"),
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
