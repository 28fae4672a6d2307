"""The noise is what it is said to be, and only the ledger and the policy decide on an answer."""

import math
import random

import dp_accounting
import numpy as np
import opendp.combinators
import opendp.measurements
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from opendp.domains import atom_domain
from opendp.metrics import absolute_distance

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.columns import Axis, Histograms
from fedxai_core.queries.count import Count
from fedxai_core.schema import Rows
from fedxai_security.audit.testbed import slots_of
from fedxai_security.ledger.ledger import read_ledger
from fedxai_security.policy import Refusal
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import Cost, rho_of
from tests.security.harness import EXACT, PRIVATE, SCHEMA, some_rows

# Nearly all of its 4,000 bins are empty, so that what they hold is noise.
EMPTY_BINS = Histograms(tuple(Axis(column, 1e6 + np.arange(1000.0)) for column in (0, 1)))


def noise_in(sums):
    return np.concatenate([block.ravel()[1:] for block in sums.values])


@pytest.mark.parametrize(("clients", "colluders"), [(3, 1), (5, 3)])
def test_a_masked_sum_has_the_variance_claimed(make_group, clients, colluders):
    group = make_group(clients)
    group.open(replace(PRIVATE, colluders=colluders))
    sums = group.sum(EMPTY_BINS, sensitivity=group.sensitivity(0.1))
    # A row adds 1 to each of two histograms, and the honest clients' shares alone must do.
    variance = 2 / (2 * 0.1) * clients / (clients - colluders)
    assert sums.noise[0] ** 2 == pytest.approx(variance, rel=1e-3)
    assert noise_in(sums).var() == pytest.approx(variance, rel=0.14)
    controls = np.frombuffer(group.controls, np.int64) / noise.SCALE / math.sqrt(clients)
    assert len(controls) >= 24 and 0.2 < controls.std() < 2.2
    assert abs(noise_in(sums).mean()) < 6 * math.sqrt(variance / 4000)


def test_seeding_does_not_repeat_the_noise(group):
    group.open(PRIVATE)
    counts = set()
    for _ in range(3):
        random.seed(0)
        np.random.seed(0)
        counts.add(group.sum(Count(), sensitivity=2**22).values[0].item())
    assert len(counts) == 3


def test_dp_accounting_agrees_with_a_jobs_epsilon(make_group):
    group = make_group([some_rows(1500, seed) for seed in range(3)])
    group.train(replace(PRIVATE, holdout=0.1))
    accountant = dp_accounting.rdp.RdpAccountant(orders=list(np.arange(2, 40, 0.1)))
    at_ledgers_order = dp_accounting.rdp.RdpAccountant(orders=[4])
    for entry in read_ledger(group.members[0].folder):
        if charge := entry.link.record.charge:
            # The release time is a Gaussian mechanism too.
            multipliers = [1 / math.sqrt(2 * charge.floor)]
            if charge.sensitivity:
                multipliers.append(noise.SCALE * math.sqrt(2) / charge.sensitivity)
            for event in map(dp_accounting.GaussianDpEvent, multipliers):
                accountant.compose(event)
                at_ledgers_order.compose(event)
    assert 0 < group.members[0].ledger.standing.delta_spent < 1e-7
    assert 2.9 < accountant.get_epsilon(9e-7) <= 3.0001
    lifetime = group.members[0].ledger.standing.epsilon
    assert at_ledgers_order.get_epsilon(9e-7) == pytest.approx(lifetime)


@given(st.floats(0.05, 50), st.sampled_from([1e-5, 1e-6, 1e-9]))
def test_opendp_agrees_on_the_epsilon_of_a_rho(epsilon, delta):
    noise.sampler()
    rho, delta = rho_of(epsilon, delta), 0.9 * delta
    space = atom_domain(T=float, nan=False), absolute_distance(T=float)
    gaussian = opendp.measurements.make_gaussian(*space, scale=1 / math.sqrt(2 * rho))
    theirs = opendp.combinators.make_zCDP_to_approxDP(gaussian).map(1.0).epsilon(delta)
    assert epsilon * 0.998 <= theirs <= epsilon * (1 + 1e-9)
    assert Cost(rho).epsilon(delta) == pytest.approx(epsilon)


def test_a_job_finishes_inside_its_epsilon_when_every_round_is_first_abandoned(make_group):
    group = make_group([some_rows(1500, seed) for seed in range(4)])

    def answer(ask):
        group.schedule.shown(sensitivity := group.schedule.attempt(ask, 4), 4)
        group.sum(ask.query, sensitivity=sensitivity)
        return group.answer(ask, group.members[1:])

    model = group.train(PRIVATE, answer)
    test = some_rows(1000, 99)
    assert np.mean((model.predictor.predict(test.x) - test.y) ** 2) < 1.1 * test.y.var()
    assert group.members[1].ledger.account.used.epsilon(1e-6) <= 3


def test_no_rows_and_hostile_rows_are_answered_like_any_others(make_group):
    hostile = Rows(np.array([[np.nan, 1e308], [-np.inf, 5e-324]]), np.array([1e308, -1e308]))
    group = make_group([some_rows(3000), some_rows(0), hostile])
    group.train(replace(PRIVATE, holdout=0.1))
    assert len({member.ledger.standing.spent for member in group.members}) == 1
    assert not any(member.warnings for member in group.members)


def test_an_exact_fault_points_at_no_client_and_tells_its_owner(group):
    group.open(EXACT)
    with pytest.raises(FedxaiError, match="^2 of 5 clients had a value out of range"):
        group.sum(Count(), rows=125)
    assert [bool(member.warnings) for member in group.members] == [False] * 3 + [True] * 2


def test_rows_are_pinned_for_the_job(group):
    terms = group.open(EXACT)
    member = group.members[0]
    member.slots = slots_of(SCHEMA, some_rows(7), slots=100)
    member.gate.open(terms)
    assert group.sum(Count()).values[0].item() == 600
    member.restart()
    member.gate.open(terms)
    with pytest.raises(FedxaiError, match="1 of 5 clients .* replaced during the job"):
        group.sum(Count())
    assert "data was replaced" in member.warnings[0]


def test_new_data_is_no_reason_to_refuse_a_private_job(group):
    terms = group.open(PRIVATE)
    member = group.members[0]
    member.slots = slots_of(SCHEMA, some_rows(7), slots=100)
    member.restart()
    member.gate.open(terms)
    assert group.sum(Count(), sensitivity=2**25).values[0].item() == pytest.approx(507, abs=30)


@pytest.mark.parametrize("per_job", [None, 2])
def test_a_person_counts_once_and_costs_what_a_row_does(make_group, per_job):
    rows, persons = some_rows(5000), np.arange(5000, dtype=np.uint64) % 500
    group = make_group([Rows(rows.x, rows.y, persons=persons)] * 3)
    group.open(replace(PRIVATE, rows_per_person=per_job))
    sums = group.sum(Count(), sensitivity=group.sensitivity(0.1))
    assert sums.values[0].item() == pytest.approx(1500, abs=7 * sums.noise[0])
    assert sums.noise[0] == pytest.approx(math.sqrt(1.5 / 0.2), rel=1e-3)
    assert group.members[0].ledger.account.rho == pytest.approx(0.1 + 2 * group.terms.floor)


def test_each_client_has_a_holdout_of_its_own_that_outlasts_a_restart(make_group):
    group = make_group([some_rows(1000)] * 3)
    terms = group.open(replace(PRIVATE, holdout=0.1))
    first, second, _ = group.members

    def training(member):
        table = member.gate._job.rows
        return set(table.rows.y[table.training])

    before = training(first)
    first.restart()
    first.gate.open(terms)
    assert training(first) == before != training(second)


def test_training_queries_do_not_see_the_holdout(make_group):
    group = make_group([some_rows(2000, seed) for seed in range(3)])
    group.open(replace(EXACT, holdout=0.5))
    assert group.sum(Count()).values[0].item() == pytest.approx(3000, abs=250)


def test_a_view_cannot_claim_noise_that_is_not_added(group):
    group.open(EXACT)
    with pytest.raises(Refusal, match="takes no noise"):
        group.members[0].gate.answer(pack(group.show(Count(), sensitivity=2**22)))
