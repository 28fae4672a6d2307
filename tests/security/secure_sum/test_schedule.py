"""How a job's budget is spread when rounds keep being abandoned."""

import os

import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Ask
from fedxai_core.queries.count import Count
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import cost_of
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
        charged += [noise.rho_for(schedule.attempt(ask), 1) for _ in range(attempts)]
        schedule.completed(ask)
    assert 0.95 * COST.rho < sum(charged) < COST.rho
    fair = COST.rho / ROUNDS / attempts
    assert min(charged[attempts - 1 :: attempts]) > fair / 4


def test_a_job_with_nothing_left_fails_by_name(schedule):
    schedule.reported(COST.rho)
    with pytest.raises(FedxaiError, match="used up the job's epsilon"):
        schedule.attempt(Ask(Count(), "count", 0.1))
