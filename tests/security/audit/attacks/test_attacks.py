"""The attacks succeed where they should, so that it means something when they fail."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.stats import binom

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.registry import decode_query
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.attacks.adversary import Pipeline
from fedxai_security.audit.attacks.canaries import audit_canaries, lower_bound
from fedxai_security.audit.attacks.reconstruction import reconstruct
from fedxai_security.audit.attacks.suite import attack
from fedxai_security.privacy import noise

SPEC = JobSpec(sample_schema(), holdout=0)
ROWS = sample_table(0).rows(SPEC.schema)[0]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def cut(times):
    return lambda total, deviation: noise.sampler()(total, deviation / times)


def test_with_defaults_no_attack_succeeds(random):
    found = attack(Pipeline(SPEC), ROWS, random)
    assert found.canaries.lower_bound < 2 and not found.canaries.refuted
    assert abs(found.membership.auc.value - 0.5) < 0.06
    assert not found.reconstruction.recovered


def test_noise_cut_a_hundredfold_refutes_the_claimed_epsilon(random):
    found = audit_canaries(Pipeline(SPEC, add_noise=cut(100)), ROWS, random)
    assert found.refuted and found.lower_bound > found.claimed == 3


def test_declared_bounds_do_not_hide_cut_noise(random):
    columns = [Column(f"c{number}", bounds=(-3, 3)) for number in range(9)]
    spec = replace(SPEC, schema=Schema(columns[0], tuple(columns[1:])))
    x = random.normal(size=(4000, 8))
    rows = Rows(x, x[:, 0] * x[:, 1] / 2)
    assert audit_canaries(Pipeline(spec, add_noise=cut(100)), rows, random).lower_bound > 2.2


def test_without_noise_or_a_floor_few_rows_give_themselves_away(random):
    found = attack(Pipeline(replace(SPEC, exact=True, row_floor=0)), ROWS[:40], random)
    assert found.canaries is None
    assert found.membership.auc.low > 0.6
    row = found.reconstruction
    assert row.recovered and row.guess == pytest.approx(row.truth, abs=1e-6)
    assert (np.c_[ROWS.x, ROWS.y][:40] == row.truth).all(axis=1).any()


def test_it_is_the_noise_that_stops_reconstruction(random):
    found = reconstruct(Pipeline(SPEC, add_noise=cut(1e5)), ROWS, random)
    assert found.found >= 4


def test_the_adversary_replays_the_very_queries_that_the_gate_answered(monkeypatch):
    asked, clipped_total = [], noise.clipped_total

    def spy(query, rows):
        asked.append(pack(query))
        return clipped_total(query, rows)

    monkeypatch.setattr(noise, "clipped_total", spy)
    transcript = Pipeline(SPEC).observe(ROWS)
    assert [pack(decode_query(pack(query))) for query, _ in transcript] == asked


def test_the_bound_has_its_published_values():
    assert lower_bound(0, 100, 100, 100) == pytest.approx(3.49, abs=0.01)
    assert lower_bound(0, 100, 100, 75) == pytest.approx(0.702, abs=0.001)
    assert lower_bound(1e-4, 100, 100, 75) == pytest.approx(0.699, abs=0.001)
    assert lower_bound(1e-4, 1000, 100, 75) == pytest.approx(0.673, abs=0.001)


@given(st.integers(0, 300))
def test_the_bound_is_that_of_the_binomial_tail(right):
    bound = lower_bound(0, 600, 300, right)
    tail = binom.sf(right - 1, 300, 1 / (1 + np.exp(-bound)))
    assert tail == pytest.approx(0.05, abs=1e-3) if bound else tail > 0.049
    assert lower_bound(1e-5, 600, 300, right) <= bound


@pytest.mark.parametrize(
    ("pipeline", "rows", "message"),
    [
        (Pipeline(replace(SPEC, method="fedavg")), ROWS, "method tsk"),
        (Pipeline(replace(SPEC, rows_per_person=2)), ROWS, "rowsPerPerson"),
        (Pipeline(replace(SPEC, holdout=0.1)), ROWS, "held out"),
        (Pipeline(SPEC, clients=2), ROWS, "at least 3 clients"),
        (Pipeline(SPEC), ROWS[:3], "at least 8 rows"),
    ],
)
def test_what_cannot_be_attacked_is_refused(pipeline, rows, message, random):
    with pytest.raises(FedxaiError, match=message):
        attack(pipeline, rows, random)
