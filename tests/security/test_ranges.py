"""What one party sends another is refused at once if a field is out of range."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.codec import Array, pack, unpack
from fedxai_core.errors import FedxaiError
from fedxai_security.identity.chain import Link
from fedxai_security.privacy.accounting import Cost, Sgd
from fedxai_security.secure_sum.views import Terms, View
from tests.security.harness import EXACT

SGD = Sgd(0.1, 1.0, 10)
VIEW = View(terms=b"", round=1, query=b"", cohort=b"")
TERMS = Terms(federation="f", job="j", nonce=b"", spec=EXACT, clients=(), colluders=0, cost=None)
CASES = [
    # A negative cost would give budget back.
    (Cost(), "rho", -0.1, "finite and not negative"),
    (Cost(), "rho", math.nan, "finite and not negative"),
    (SGD, "steps", -1, "number of steps"),
    (SGD, "rate", 0.0, "sampling rate"),
    (SGD, "noise_multiplier", 0.0, "noise multiplier"),
    (TERMS, "clients", ("a", "a"), "once each"),
    (VIEW, "round", 0, "count from 1"),
    (VIEW, "round", 10_001, "over the limit"),
    (VIEW, "sigma", -1.0, "finite and not negative"),
    (VIEW, "sigma", math.inf, "finite and not negative"),
    (VIEW, "rows", 2**63, "row bound"),
    (Link(1, b"", 1, b"", 0.0, None), "sequence", 2**63, "count from 1"),
    (VIEW, "sensitivity", 2**30 + 1, "sensitivity is out of range"),
]


@pytest.mark.parametrize(
    ("valid", "field", "value", "message"),
    CASES,
    ids=[f"{type(case[0]).__name__}.{case[1]}" for case in CASES],
)
def test_a_field_out_of_range(valid, field, value, message):
    with pytest.raises(FedxaiError, match=message):
        replace(valid, **{field: value})


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_an_array_that_is_not_finite(value):
    with pytest.raises(FedxaiError, match="NaN or infinity"):
        unpack(pack(np.array([0.0, value])), Array, "it")
