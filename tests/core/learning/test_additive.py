"""`additive` on tables whose truth is known. Private jobs have the gate's clipping and noise of
its deviation, from a seeded generator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedxai_core import limits
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import decode_model, encode_model
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.audit.rehearsal import rehearse
from tests.security.privacy.asked import SCHEMAS, ordinary_rows

MODES = pytest.mark.parametrize("exact", [True, False], ids=["exact", "private"])


def fitted(schema, rows, exact, asked=None, holdout=0.0, seed=0):
    rng, asked = np.random.default_rng(seed), [] if asked is None else asked
    spec = JobSpec(schema, "additive", exact=exact, holdout=holdout)
    if exact:
        return run_local(learn(spec, Context()), [rows])

    def add_noise(total, scale):
        asked.append(len(total))
        return total + rng.normal(0, scale, len(total)).astype(np.int64)

    return rehearse(spec, rows, add_noise=add_noise)


def numbers(count, **trends):
    return Schema(
        Column("y"), tuple(Column(f"x{i}", trend=trends.get(f"x{i}")) for i in range(count))
    )


def rmse(model, x, truth):
    return np.sqrt(np.mean((model.predictor.predict(x) - truth) ** 2))


@MODES
def test_it_finds_the_curves_and_the_pair_that_matter(exact):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (12_000, 5))
    truth = np.sin(2 * x[:, 0]) + x[:, 1] + x[:, 1] * x[:, 2] / 2
    model = fitted(numbers(5), Rows(x, truth + rng.normal(0, 0.5, len(x))), exact)
    assert rmse(model, x, truth) < (0.05 if exact else 0.15)
    assert max(model.predictor.pairs, key=lambda term: term.importance).inputs == (1, 2)
    parts = decode_model(encode_model(model)).predictor.contributions(x)
    assert parts.sum(axis=1) + model.predictor.intercept == pytest.approx(model.predictor.scores(x))
    assert parts[:, 3:].std() < 0.04


@MODES
@pytest.mark.parametrize("outcome", SCHEMAS)
def test_every_outcome_is_learnt_in_few_rounds_and_keeps_its_mean(outcome, exact):
    schema, asked = SCHEMAS[outcome], []
    rows = ordinary_rows(schema, 9000, np.random.default_rng(1))
    model = fitted(schema, rows, exact, asked, holdout=0.1)
    loss, scores = model.predictor.loss, model.predictor.scores(rows.x)
    constant = np.broadcast_to(loss.link(loss.observed(rows).mean(axis=0)), scores.shape)
    assert loss.values(scores, rows).mean() < 0.62 * loss.values(constant, rows).mean()
    means = loss.expected(scores, rows).mean(axis=0)
    assert means == pytest.approx(loss.observed(rows).mean(axis=0), rel=0.06)
    assert model.quality and model.leakage
    assert len(asked) <= limits.USUAL_ROUNDS and sum(asked) < 15_000


@MODES
@pytest.mark.parametrize("binary", [False, True])
def test_a_declared_trend_holds_everywhere_though_the_rows_say_otherwise(exact, binary):
    rng = np.random.default_rng(2)
    x = rng.uniform(-2, 2, (8000, 3))
    y = x[:, 0] + np.sin(4 * x[:, 0]) + x[:, 1] ** 2 + x[:, 0] * x[:, 2] + rng.normal(size=len(x))
    schema = numbers(3, x0="rising", x1="falling")
    if binary:
        schema, y = Schema(Column("y", ("no", "yes")), schema.inputs), (y > 1) * 1.0
    predictor = fitted(schema, Rows(x, y), exact).predictor
    for index, sign in ((0, 1), (1, -1)):
        moved = x + rng.uniform(0, 3, (len(x), 1)) * np.eye(3)[index]
        change = sign * (predictor.scores(moved) - predictor.scores(x))
        assert change.min() > -1e-12 and change.max() > 0.3


def test_censored_follow_up_gives_rates_that_are_not_too_high():
    """Follow-up ends with the event, so those who had one were followed for less long."""
    rng, found = np.random.default_rng(7), []
    schema = Schema(Column("y"), numbers(3).inputs, "amount", Column("years"))
    for seed in range(3):  # the noise on one job's total has a deviation of about 3%
        x = rng.normal(size=(6000, 3))
        rates = 0.02 * np.exp(x[:, 0] + x[:, 1] / 2)
        times = rng.exponential(1 / rates)
        rows = Rows(x, 1.0 * (times < 12), exposure=times.clip(max=12))
        predicted = fitted(schema, rows, exact=False, seed=seed).predictor.predict(x)
        high = np.median((predicted / rates)[rates > 0.1])
        found.append((high, predicted @ rows.exposure / rows.y.sum()))
    high, total = np.mean(found, axis=0)
    assert high == pytest.approx(1, abs=0.15) and total == pytest.approx(1, abs=0.07)


def test_a_trend_needs_additive_and_an_ordered_outcome():
    schema = numbers(2, x0="rising")
    with pytest.raises(FedxaiError, match=r"x0.*additive"):
        JobSpec(schema)
    with pytest.raises(FedxaiError, match="classes"):
        JobSpec(Schema(Column("y", ("p", "q", "r")), schema.inputs), "additive")


@MODES
def test_noise_alone_gives_a_model_that_says_next_to_nothing(exact):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(3000, 6))
    model = fitted(numbers(6), Rows(x, rng.normal(5, 1, 3000)), exact)
    assert rmse(model, x, 5) < 0.08 and not model.predictor.pairs


def test_the_widest_table_gets_its_curves():
    rng = np.random.default_rng(8)
    x = rng.normal(size=(1500, limits.FEATURES))
    truth = x[:, 0] + np.abs(x[:, 1])
    model = fitted(numbers(limits.FEATURES), Rows(x, truth + rng.normal(0, 0.3, 1500)), exact=True)
    assert rmse(model, x, truth) < 0.25


def test_repeated_rows_are_not_learnt_by_heart():
    rng = np.random.default_rng(4)
    x, which = rng.normal(size=(1300, 10)), rng.integers(0, 300, 6000)
    y = x.sum(axis=1) + rng.normal(size=1300)
    model = fitted(numbers(10), Rows(x[which], y[which]), exact=True)
    assert rmse(model, x[300:], y[300:]) < 1.15


@MODES
def test_rows_that_are_equal_by_chance_are_not_taken_for_repeats(exact):
    rng = np.random.default_rng(6)
    x = rng.integers(0, 2, (8000, 2)).astype(float)
    risks = np.where(x[:, 0] == x[:, 1], 0.2, 0.6)
    schema = Schema(Column("y", ("no", "yes")), (Column("a", ("p", "q")), Column("b")))
    assert rmse(fitted(schema, Rows(x, 1.0 * (rng.random(8000) < risks)), exact), x, risks) < 0.04


def test_no_cell_of_an_exact_model_shows_fewer_persons_than_the_floor():
    """Nine persons with four rows each have a level of their own, and an odd target."""
    rng = np.random.default_rng(5)
    persons = np.r_[np.repeat(np.arange(9), 4), np.arange(9, 3009)].astype(np.uint64)
    x = np.c_[rng.normal(size=(len(persons), 2)), np.where(persons < 9, 2, persons % 2)]
    y = x[:, 0] * x[:, 1] + x[:, 2] + 4 * (persons < 9) + rng.normal(0, 0.3, len(x))
    schema = Schema(Column("y"), (Column("a"), Column("b"), Column("ward", ("p", "q", "r"))))
    rows = Rows(x, y, persons=persons, person_rows=np.where(persons < 9, 4, 1))
    predictor = fitted(schema, rows, exact=True).predictor
    counts = np.concatenate([term.rows.ravel() for term in predictor.terms])
    assert predictor.pairs and counts[counts > 0].min() >= limits.ROW_FLOOR
    assert predictor.predict(np.array([[0.0, 0, 2]])).item() < 3


KINDS = {
    "normal": lambda rng, count: rng.normal(1e6, 3, count),
    "decades": lambda rng, count: 10 ** rng.normal(2, 1, count),
    "mostly zero": lambda rng, count: rng.exponential(9, count) * (rng.random(count) < 0.1),
    "mostly blank": lambda rng, count: np.where(rng.random(count) < 0.8, np.nan, rng.random(count)),
    "typos": lambda rng, count: np.where(rng.random(count) < 0.001, 9e9, rng.random(count)),
    "flag": lambda rng, count: 1.0 + (rng.random(count) < 0.1),
    "constant": lambda _, count: np.full(count, 15.0),
    "blank": lambda _, count: np.full(count, np.nan),
}


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(sorted(KINDS)), min_size=1, max_size=5),
    st.sampled_from([15, 60, 400, 2500]),
    st.booleans(),
)
def test_no_mix_of_awkward_columns_is_worse_than_the_mean(kinds, count, exact):
    rng = np.random.default_rng(count + len(kinds))
    x = np.column_stack([KINDS[kind](rng, count + 2000) for kind in kinds])
    ranks = np.nan_to_num(x[:, 0], nan=-1) > np.median(np.nan_to_num(x[:, 0], nan=-1))
    rows = Rows(x, 50 + 2 * ranks + rng.normal(size=len(x)))
    model = fitted(numbers(len(kinds)), rows[:count], exact or count < 400)
    assert rmse(model, x[count:], rows.y[count:]) < (1.1 if count > 15 else 1.25) * rows.y.std()
