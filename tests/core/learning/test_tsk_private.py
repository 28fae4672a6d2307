"""Private `tsk` under the gate's own clipping, and awkward tables both private and exact."""

import numpy as np
import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.learning.methods import tsk
from fedxai_core.learning.steps.estimate import ColumnEstimate, octaves
from fedxai_core.learning.steps.newton import _beyond
from fedxai_core.model.file import encode_model
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, RuleOptions
from fedxai_security.audit.rehearsal import rehearse


def train(x, y, levels=(), bounds=None, seed=0, **settings):
    """`levels` are those of the last input."""
    inputs = [Column(f"x{i}", bounds=bounds) for i in range(x.shape[1] - bool(levels))]
    inputs += [Column("kind", levels)] * bool(levels)
    spec = JobSpec(Schema(Column("y", bounds=bounds), tuple(inputs)), holdout=0, **settings)
    if spec.exact:
        return run_local(learn(spec, Context()), [Rows(x, y)])
    rng = np.random.default_rng(seed)

    def add_noise(total, scale):
        return total + rng.normal(0, scale, len(total)).astype(np.int64)

    return rehearse(spec, Rows(x, y), add_noise=add_noise)


def error(model, x, y):
    return np.mean((model.predictor.predict(x) - y) ** 2)


def linear(count=6000):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(count, 3))
    return x, x @ [2, -1, 0.5] + 0.3 * rng.normal(size=count)


AWKWARD = {
    "constant column": lambda x, y: (np.c_[x, np.full(len(x), 7.3), np.zeros(len(x))], y),
    "duplicated column": lambda x, y: (np.c_[x, x[:, 0]], y),
    "column all missing": lambda x, y: (np.c_[x, np.full(len(x), np.nan)], y),
    "column half missing": lambda x, y: (np.c_[x, np.where(x[:, 0] > 0, np.nan, 50 + y)], y),
    "times 1e12": lambda x, y: (x * 1e12, y * 1e12),
    "times 1e-12": lambda x, y: (x * 1e-12, y * 1e-12),
    "plus 1e12": lambda x, y: (x + 1e12, y + 1e12),
    "sparse column": lambda x, y: (np.c_[x, (rare := np.arange(len(x)) < 150)], y + 20 * rare),
}


@pytest.fixture(params=[False, True], ids=["private", "exact"])
def mode(request):
    return {"exact": request.param, "rules": RuleOptions(max_rules=4)}


@pytest.mark.parametrize("case", AWKWARD)
def test_an_awkward_table_gives_a_sound_model(case, mode):
    x, y = AWKWARD[case](*linear())
    assert error(train(x, y, **mode), x, y) < 0.04 * y.var()


def test_equal_columns_get_no_huge_opposite_coefficients(mode):
    x, y = linear()
    model = train(np.c_[x, x[:, 0]], y, **mode)
    assert max(np.abs(rule.coefficients).max() for rule in model.predictor.rules) < 10


@pytest.mark.parametrize("value", [0.0, 42.5])
def test_a_constant_target_is_predicted(value, mode):
    x, y = linear()
    assert error(train(x, np.full(len(y), value), **mode), x, value) < 1e-12


def test_wild_outliers_do_not_wreck_the_model(mode):
    x, y = linear()
    x[0, 0], x[1, 1], y[2], y[3] = 1e300, -1e6, 1e300, 1e5
    assert error(train(x, y, **mode), x[4:], y[4:]) < 0.12


def test_categories_and_unseen_levels_work(mode):
    x, y = linear()
    kind = np.arange(len(y)) % 3
    x, y = np.c_[x, kind], y + 4 * (kind == 1)
    model = train(x, y, levels=("a", "b", "c"), **mode)
    assert error(model, x, y) < 0.15
    assert 0 <= model.predictor.predict(np.array([[0, 0, 0, 3.0]])).item() <= 4
    assert set(model.centres[:, -1]) <= {0, 1, 2}


@pytest.mark.parametrize("antecedents", ["grown", "clustered"])
def test_private_rules_find_a_bend(antecedents):
    x, y = linear()
    y += 4 * np.abs(x[:, 0])
    one = train(x, y, rules=RuleOptions(max_rules=1))
    many = train(x, y, rules=RuleOptions(antecedents=antecedents))
    assert error(many, x, y) < error(one, x, y) / 2


def test_a_few_far_rows_are_not_clipped_away():
    x, y = linear()
    x[:240], y[:240] = -200, -200
    assert error(train(x, y), x, y) < 0.01 * y.var()


def test_a_note_says_when_the_rows_support_one_rule():
    x, y = linear(400)
    model = train(x, y)
    assert "only one rule at this epsilon" in model.notes[0]
    assert model.predictor.rules[0].antecedent == ()
    assert error(model, x, y) < 0.2


@pytest.mark.parametrize(("count", "epsilon"), [(200, 0.1), (0, 3)])
def test_too_few_rows_fall_back_to_the_mean(count, epsilon):
    x, y = linear(count)
    for seed in range(5):
        model = train(x, y, bounds=(-10, 10), epsilon=epsilon, seed=seed)
        assert "more than the mean" in model.notes[0]
        assert not model.predictor.rules[0].coefficients.any()
        assert abs(model.predictor.rules[0].intercept) < 10


def test_too_few_rows_without_bounds_fail_by_name():
    with pytest.raises(FedxaiError, match="size of 'y'.*declare its bounds"):
        train(*linear(50), epsilon=0.1)


def test_a_size_that_only_noise_suggested_is_given_up():
    axis = octaves(0, 1)
    counts = np.zeros(2 * axis.side + 2)
    counts[axis.bins(np.array([1e-3]))] = 4.5
    estimate = ColumnEstimate.of(Column("x"), axis, counts, rows=6)
    assert estimate.low < 1e-3 < estimate.high
    # A mean distance of 0.7 radii is what values far beyond the radius give under this much noise.
    estimate.update(1.0, 0.4, error=0.35)
    assert estimate.lost


def test_the_model_depends_on_the_noise_and_on_nothing_else_random():
    models = [encode_model(train(*linear(1000), seed=seed)) for seed in (0, 0, 1)]
    assert models[0] == models[1] != models[2]


@pytest.mark.parametrize("antecedents", ["auto", "clustered"])
def test_the_plan_adds_up(antecedents):
    schema = Schema(Column("y"), (Column("x"),))
    plan = tsk.plan(JobSpec(schema, rules=RuleOptions(antecedents=antecedents)))
    assert sum(plan.values()) == pytest.approx(1)


def test_too_high_a_row_count_invents_no_far_rows():
    lengths = np.array([7000.0, 1000, 0, 0, 0, 0])
    assert list(_beyond(lengths, rows=9000)) == [1000, 0, 0, 0, 0]
