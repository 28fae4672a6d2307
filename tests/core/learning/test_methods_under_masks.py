"""`merge`, `additive` and `fedavg` through real gates, masks and ledgers."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.schema import Rows
from fedxai_core.spec import NetworkOptions
from tests.security.harness import EXACT, PRIVATE, Group, some_rows, train_under_masks
from tests.security.privacy.asked import SCHEMAS, ordinary_rows

PARTS = [some_rows(count, seed=count) for count in (0, 4, 80, 150, 300)]
SMALL = NetworkOptions(widths=(8,), rounds=5, local_steps=3)


def both_ways(folder, spec):
    clear = run_local(learn(spec, Context(clients=len(PARTS))), PARTS)
    return train_under_masks(folder, spec, PARTS).predictor, clear.predictor


@pytest.mark.parametrize("row_floor", [0, 10])
def test_merge_under_masks_equals_merge_in_the_clear(tmp_path, row_floor):
    masked, clear = both_ways(tmp_path, replace(EXACT, method="merge", row_floor=row_floor))
    assert len(clear.rules) > 3
    for ours, theirs in zip(masked.rules, clear.rules, strict=True):
        assert ours.antecedent == theirs.antecedent
        numbers = [np.r_[r.intercept, r.coefficients, r.weight, r.rows] for r in (ours, theirs)]
        np.testing.assert_allclose(*numbers, rtol=1e-9)


@pytest.mark.parametrize("outcome", SCHEMAS)
def test_additive_under_masks_equals_additive_on_pooled_rows(tmp_path, outcome):
    spec = replace(EXACT, schema=SCHEMAS[outcome], method="additive")
    rows = ordinary_rows(spec.schema, 1500, np.random.default_rng(0))
    rows = Rows(rows.x, rows.y, exposure=rows.exposure)
    masked = train_under_masks(tmp_path, spec, [rows[:3], rows[3:900], rows[900:]]).predictor
    pooled = run_local(learn(spec, Context()), [rows]).predictor
    assert pooled.pairs and [t.axes for t in masked.terms] == [t.axes for t in pooled.terms]
    np.testing.assert_allclose(masked.scores(rows.x), pooled.scores(rows.x), atol=0.011)


def test_fedavg_under_masks_equals_fedavg_in_the_clear(tmp_path):
    pytest.importorskip("torch")
    masked, clear = both_ways(tmp_path, replace(EXACT, method="fedavg", network=SMALL))
    np.testing.assert_allclose(masked.weights, clear.weights, atol=1e-5)


def test_a_learning_rate_that_diverges_is_a_named_error(tmp_path):
    pytest.importorskip("torch")
    spec = replace(EXACT, method="fedavg", network=replace(SMALL, learning_rate=100.0))
    with pytest.raises(FedxaiError, match="out of range"):
        train_under_masks(tmp_path, spec, PARTS)


def test_but_not_in_a_private_job_where_the_rows_could_decide_it(tmp_path):
    pytest.importorskip("torch")
    spec = replace(PRIVATE, method="fedavg", network=replace(SMALL, learning_rate=100.0))
    assert np.isfinite(train_under_masks(tmp_path, spec, PARTS).predictor.weights).all()


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_every_ledger_is_charged_what_opacus_says_whatever_its_rows(tmp_path):
    analysis = pytest.importorskip("opacus.accountants.analysis.rdp")
    spec = replace(PRIVATE, method="fedavg", network=SMALL)
    with closing(Group(tmp_path, PARTS)) as group:
        group.train(spec)
        sgd = group.terms.cost.sgd
        for member in group.members:
            account = member.ledger.account
            member.gate.close()
            standing = member.ledger.standing
            order = standing.budget.order
            (training,) = analysis.compute_rdp(
                q=SMALL.sampling_rate,
                noise_multiplier=sgd.noise_multiplier,
                steps=15,
                orders=[order],
            )
            assert standing.spent == pytest.approx(training + order * account.rho, rel=1e-9)
