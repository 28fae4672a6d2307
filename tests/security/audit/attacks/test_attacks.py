"""The attacks succeed where they should, so that it means something when they fail."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.stats import binom

from fedxai_core.errors import FedxaiError
from fedxai_core.filters import Comparison
from fedxai_core.schema import Rows
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.attacks import references
from fedxai_security.audit.attacks.canaries import audit_canaries, lower_bound
from fedxai_security.audit.attacks.pipeline import Pipeline, table_of
from fedxai_security.audit.attacks.reconstruction import reconstruct
from fedxai_security.audit.attacks.suite import attack
from tests.security.audit.attacks.builds import quick_noise
from tests.security.privacy.asked import SCHEMAS, ordinary_rows

SPEC = JobSpec(sample_schema(), holdout=0)
ROWS = sample_table(0).rows(SPEC.schema)[0]


def test_with_defaults_no_attack_succeeds(random):
    found = attack(Pipeline(SPEC, 3), ROWS, random, trials=0)
    assert 0 < found.canaries.lower_bound < 2 and not found.refuted
    assert abs(found.membership.auc.value - 0.5) < 0.06
    assert not found.reconstruction.recovered


@pytest.mark.parametrize(
    ("method", "outcome", "exact"),
    [
        ("tsk", "binary", False),
        ("tsk", "amount", True),
        ("additive", "classes", True),
        ("additive", "amount", False),
        ("fedavg", "classes", False),
        ("merge", "number", True),
    ],
)
def test_each_method_and_outcome_can_be_attacked(method, outcome, exact, random, monkeypatch):
    monkeypatch.setattr(references, "MODELS", 3)
    if method == "fedavg":
        pytest.importorskip("opacus")
    network = NetworkOptions((4,), rounds=1, local_steps=1)
    spec = JobSpec(SCHEMAS[outcome], method, exact, holdout=0, network=network)
    rows = ordinary_rows(spec.schema, 400 if exact else 3000, random)
    found = attack(Pipeline(spec, 3), Rows(rows.x, rows.y, None, rows.exposure), random, trials=0)
    assert found.reconstruction.recovered == exact and bool(found.sgd) == (method == "fedavg")
    assert exact or (0.99 < found.sums.reach.ratio <= 1 and not found.sums.refuted)


def test_canaries_alone_refute_a_tenth_of_the_noise(random, monkeypatch):
    quick_noise(monkeypatch, 0.1)
    found = audit_canaries(Pipeline(SPEC), random)
    assert found.refuted and found.lower_bound > found.claimed == 3


def test_without_noise_or_a_floor_few_rows_give_themselves_away(random):
    found = attack(Pipeline(replace(SPEC, exact=True, row_floor=0), 3), ROWS[:40], random)
    assert found.canaries is None and found.membership.auc.low > 0.55
    row = found.reconstruction
    assert row.recovered and (table_of(ROWS[:40]) == row.truth).all(axis=1).any()


def test_it_is_the_noise_that_stops_reconstruction(random, monkeypatch):
    quick_noise(monkeypatch, 1e-5)
    assert reconstruct(Pipeline(SPEC, 3).run(ROWS).transcript, ROWS, SPEC.schema, random).found >= 4


def test_the_bound_has_its_published_values():
    assert lower_bound(0, 100, 100, 100, 0.05) == pytest.approx(3.49, abs=0.01)
    assert lower_bound(0, 100, 100, 75, 0.05) == pytest.approx(0.702, abs=0.001)
    assert lower_bound(1e-4, 100, 100, 75, 0.05) == pytest.approx(0.699, abs=0.001)
    assert lower_bound(1e-4, 1000, 100, 75, 0.05) == pytest.approx(0.673, abs=0.001)


@given(st.integers(0, 300))
def test_the_bound_is_that_of_the_binomial_tail(right):
    bound = lower_bound(0, 600, 300, right, 0.05)
    tail = binom.sf(right - 1, 300, 1 / (1 + np.exp(-bound)))
    assert tail == pytest.approx(0.05, abs=1e-3) if bound else tail > 0.049
    assert lower_bound(1e-5, 600, 300, right, 0.05) <= bound


@pytest.mark.parametrize(
    ("pipeline", "rows", "message"),
    [
        (Pipeline(replace(SPEC, rows_per_person=2)), ROWS, "rowsPerPerson"),
        (Pipeline(replace(SPEC, holdout=0.1)), ROWS, "held out"),
        (Pipeline(replace(SPEC, filter=(Comparison("age", "<", 1),))), ROWS, "no filter"),
        (Pipeline(SPEC, clients=2), ROWS, "at least 3 clients"),
        (Pipeline(SPEC), ROWS[:3], "at least 8 rows"),
    ],
)
def test_what_cannot_be_attacked_is_refused(pipeline, rows, message, random):
    with pytest.raises(FedxaiError, match=message):
        attack(pipeline, rows, random)
