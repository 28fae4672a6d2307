"""How a job's budget is spread when rounds keep being abandoned."""

import os

import pytest
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Ask
from fedxai_core.queries.count import Count
from fedxai_core.spec import NetworkOptions
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import cost_of, floor_of
from fedxai_security.secure_sum.schedule import Schedule
from fedxai_security.secure_sum.views import Terms
from tests.security.harness import PRIVATE

ROUNDS, COST = 20, cost_of(PRIVATE)


@pytest.fixture
def schedule():
    job = {"federation": "test", "job": "job", "nonce": os.urandom(16), "spec": PRIVATE}
    return Schedule(Terms(**job, clients=("a", "b", "c"), colluders=1, cost=COST))


@pytest.mark.parametrize("attempts", [1, 2, 3])
def test_late_rounds_are_not_starved_by_the_retries_of_early_ones(schedule, attempts):
    ask, charged = Ask(Count(), "count", 1 / ROUNDS), []
    for _ in range(ROUNDS):
        for _ in range(attempts):
            schedule.shown(sensitivity := schedule.attempt(ask, 3), 3)
            charged.append(noise.rho_for(sensitivity, 2) + floor_of(COST, PRIVATE))
        schedule.completed(ask)
    assert 0.95 * COST.rho < sum(charged) < COST.rho - floor_of(COST, PRIVATE)
    fair = COST.rho / ROUNDS / attempts
    assert min(charged[attempts - 1 :: attempts]) > fair / 4


def test_a_job_with_nothing_left_fails_by_name(schedule):
    schedule.reported(COST.rho)
    with pytest.raises(FedxaiError, match="used up the job's epsilon"):
        schedule.attempt(Ask(Count(), "count", 0.1), 3)


@pytest.mark.parametrize("rounds", [10, 100, 5000])
@pytest.mark.parametrize("epsilon", [0.05, 3.0])
def test_the_floors_of_dp_sgd_are_kept_in_hand(rounds, epsilon):
    spec = replace(PRIVATE, method="fedavg", epsilon=epsilon, network=NetworkOptions(rounds=rounds))
    job = {"federation": "test", "job": "job", "nonce": b"", "spec": spec}
    terms = Terms(**job, clients=("a", "b", "c"), colluders=1, cost=cost_of(spec))
    schedule, ask = Schedule(terms), Ask(Count(), "count", 1.0)
    if terms.floor * rounds * 1.5 > terms.cost.rho:
        with pytest.raises(FedxaiError, match="too small to pay for its rounds"):
            schedule.context()
    else:
        spent = noise.rho_for(schedule.attempt(ask, 3), 2)
        assert 0 < spent < terms.cost.rho - (rounds + 2) * terms.floor
