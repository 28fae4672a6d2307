"""Default `tsk` on tables that mix awkward columns at random. The noise here is seeded."""

import numpy as np
import pytest

from benchmarks.awkward import INPUTS, TARGETS, table
from fedxai_core import limits
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.audit.rehearsal import rehearse


def private(schema, rows, seed, rounds=None):
    rng = np.random.default_rng(seed)

    def add_noise(total, scale):
        if rounds is not None:
            rounds.append(len(total))
        return total + rng.normal(0, scale, len(total)).astype(np.int64)

    rows = Rows(**vars(rows) | {"holdout": rng.random(len(rows)) < 0.1})
    return rehearse(JobSpec(schema), rows, add_noise=add_noise).predictor


def exact(schema, rows):
    return run_local(learn(JobSpec(schema, exact=True, holdout=0), Context()), [rows]).predictor


def against_the_mean(predictor, rows):
    return np.sqrt(np.mean((predictor.predict(rows.x) - rows.y) ** 2)) / rows.y.std()


@pytest.mark.parametrize("seed", range(20))
def test_no_mix_of_awkward_columns_is_worse_than_the_mean(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(list(INPUTS), rng.integers(1, 6)).tolist()
    target, count = list(TARGETS)[seed % len(TARGETS)], int(rng.choice([1000, 6000]))
    schema, rows = table(kinds, target, count, seed, copies=10 if seed % 4 == 3 else 1)
    fresh, rounds = table(kinds, target, 10_000, 1000 + seed)[1], []
    most = 0.8 if target in ("plain", "a year") else 1.1 if count == 1000 else 1.05
    for predictor in (exact(schema, rows), private(schema, rows, seed, rounds)):
        assert against_the_mean(predictor, fresh) < most
    assert len(rounds) <= limits.USUAL_ROUNDS


def test_a_logarithm_and_a_blank_are_learnt_through_the_noise():
    kinds = ["spans decades", "blank for a reason"]
    schema, rows = table(kinds, "plain", 8000, 0)
    fresh = table(kinds, "plain", 8000, 1)[1]
    assert against_the_mean(private(schema, rows, 0), fresh) < 1.05 / fresh.y.std()


def test_private_predictions_keep_the_mean_of_rare_counts():
    schema, rows = table([], "counts", 8000, 0)
    assert private(schema, rows, 0).predict(rows.x).mean() == pytest.approx(rows.y.mean(), rel=0.1)


def test_too_few_rows_for_the_noise_stop_by_name_after_one_round():
    rounds = []
    with pytest.raises(FedxaiError, match="too few usable rows"):
        private(*table([], "plain", 100, 0), 0, rounds)
    assert len(rounds) == 1


def test_a_few_rows_many_times_over_are_not_fitted_exactly():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 12))[np.arange(100) % 5]
    schema = Schema(Column("y"), tuple(Column(f"x{place}") for place in range(12)))
    assert not exact(schema, Rows(x, x.sum(axis=1))).consequents[1].any()


def test_private_rules_find_a_bend():
    x = np.random.default_rng(0).normal(size=(6000, 4))
    rows = Rows(x[:, :3].copy(), 2 * np.abs(x[:, 0]) + x[:, 1] + x[:, 3] / 2)
    rules = private(Schema(Column("y"), tuple(map(Column, "abc"))), rows, 0)
    assert rules.rules[0].antecedent[0].input == 0
    assert np.mean((rules.predict(rows.x) - rows.y) ** 2) < 0.4
