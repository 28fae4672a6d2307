"""The solver against statsmodels' generalised linear models, and its noised steps."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.learning.steps import scale, solver
from fedxai_core.learning.steps.tracking import Tracker
from fedxai_core.model.designs import LocalLinear
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, RuleOptions
from fedxai_core.tables.drafting.schema import column_for
from fedxai_core.tables.memory import table_of
from fedxai_security.audit.rehearsal import rehearse
from tests.security.privacy.asked import SCHEMAS, ordinary_rows

FAMILIES = {
    "number": sm.families.Gaussian,
    "binary": sm.families.Binomial,
    "amount": sm.families.Poisson,
}


def unshrunk(likelihood):
    return np.linalg.solve(likelihood.precision, likelihood.shift[..., None])[..., 0]


def linear_model(schema, rows, estimate):
    """The frame and the weights of an exact fit at three clients."""

    def learner(context):
        found = yield from scale.find_scale(JobSpec(schema, exact=True), context, 1.0)
        fitted = yield from solver.fit_linear(LocalLinear(found.frame), schema, found, context, 0)
        for _ in range(4):
            yield from fitted.step("converge", estimate=estimate)
        return found.frame, fitted.weights[:, 0]

    return run_local(learner(Context()), [rows[:10], rows[10:700], rows[700:]])


def glm(schema, frame, rows):
    family, design = FAMILIES[schema.kind](), frame.design(rows.x)
    return sm.GLM(rows.y, design, family, exposure=rows.exposure).fit(tol=1e-12)


def check_against_statsmodels(schema, rows):
    """Without shrinkage the weights are equal. One rule's are shrunk a little, and rounded."""
    frame, weights = linear_model(schema, rows, unshrunk)
    theirs = glm(schema, frame, rows)
    np.testing.assert_allclose(weights[0], theirs.params, atol=1e-6)
    spec = JobSpec(schema, exact=True, holdout=0, rules=RuleOptions(max_rules=1))
    predictor = run_local(learn(spec, Context()), [rows]).predictor
    deviance = predictor.loss.values(predictor.scores(rows.x), rows).sum()
    assert deviance == pytest.approx(theirs.deviance, rel=1e-3)


def some_rows(schema):
    rng = np.random.default_rng(0)
    rows = ordinary_rows(schema, 4000, rng)
    rows.x[:, 0] = np.abs(rows.x[:, 0])
    return Rows(rows.x, rows.y, exposure=rows.exposure)


@pytest.mark.parametrize("outcome", FAMILIES)
def test_a_linear_fit_is_the_generalised_linear_model(outcome):
    check_against_statsmodels(SCHEMAS[outcome], some_rows(SCHEMAS[outcome]))


def test_classes_are_fitted_as_a_multinomial_logit():
    schema, rows = SCHEMAS["classes"], some_rows(SCHEMAS["classes"])
    spec = JobSpec(schema, exact=True, holdout=0, rules=RuleOptions(max_rules=1))
    predictor = run_local(learn(spec, Context()), [rows]).predictor
    theirs = sm.MNLogit(rows.y, linear_model(schema, rows, None)[0].design(rows.x)).fit(disp=0)
    assert np.abs(predictor.predict(rows.x) - theirs.predict()).mean() < 0.005


def test_follow_up_is_a_poisson_fit_with_an_offset(data_dir):
    frame = pd.read_csv(data_dir / "outcomes/follow_up.csv")
    table = table_of(frame)
    inputs = tuple(column_for(name, table[name]) for name in frame.columns[:-2])
    schema = Schema(Column("death"), inputs, "amount", Column("futime"))
    rows, kept = table.rows(schema)
    assert kept.tolist() == (frame.futime > 0).tolist() and not kept.all()
    check_against_statsmodels(schema, rows)


def test_a_level_that_decides_the_outcome_gets_a_finite_weight():
    x = np.random.default_rng(1).integers(0, 2, (1000, 1)).astype(float)
    schema = Schema(Column("y", ("no", "yes")), (Column("flag"),))
    spec = JobSpec(schema, exact=True, holdout=0)
    risks = run_local(learn(spec, Context()), [Rows(x, x[:, 0])]).predict(np.array([[0.0], [1]]))
    assert 0 < risks[0] < 0.01 and 0.99 < risks[1] < 1


def descend(truth, noise, steps, rng):
    """Newton steps from a curvature of 1, on a loss whose own is `truth`. Returns what is left of
    the distance to the optimum."""
    tracker, place = Tracker(1, 1, len(truth)), np.ones((1, 1, len(truth)))
    tracker.curvature += np.eye(len(truth))
    move = 0 * place
    for _ in range(steps):
        gradient = rng.normal(-truth * place, noise)
        tracker.observe(move, gradient, np.full((1, 1, 1), noise**2), measured=False)
        move = np.linalg.solve(tracker.curvature, tracker.gradient[..., None])[..., 0]
        place = place + move
    return np.sqrt(np.mean(place**2))


def test_tracking_corrects_a_curvature_on_which_plain_steps_would_diverge():
    assert descend(np.repeat([0.15, 1, 4], 20), 1e-4, 10, np.random.default_rng(2)) < 0.02


def test_tracking_pools_the_noise_of_its_rounds():
    assert descend(np.ones(400), 0.1, 10, np.random.default_rng(3)) < 0.1 / 2


def test_noise_that_hides_the_curvature_does_not_make_a_step_leap():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(6000, 3))
    times = rng.exponential(1 / (0.02 * np.exp(x[:, 0] + x[:, 1] / 2)))
    rows = Rows(x, 1.0 * (times < 12), exposure=times.clip(max=12))
    schema = Schema(Column("y"), tuple(map(Column, "abc")), "amount", Column("years"))
    # One draw in some hundreds takes the tracked curvature near 0. This is such a draw.
    state = (unlucky := np.random.default_rng(0)).bit_generator.state
    state["state"]["state"] = 0x74122E2058141861F67E6352F4E4A80B
    unlucky.bit_generator.state = state

    def add_noise(total, scale):
        return total + unlucky.normal(0, scale, len(total)).astype(np.int64)

    model = rehearse(JobSpec(schema, holdout=0), rows, add_noise=add_noise)
    assert model.predictor.predict(x) @ rows.exposure == pytest.approx(rows.y.sum(), rel=0.2)
