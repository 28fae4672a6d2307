"""The holdout error and the membership measurement, against errors whose truth is known."""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score

from fedxai_core.codec import pack
from fedxai_core.formats import figure
from fedxai_core.learning.base import Context, Fit, Sums, drive, run_local
from fedxai_core.learning.job import EVALUATION_SHARE, learn
from fedxai_core.learning.steps.evaluation import caveats, evaluate
from fedxai_core.learning.steps.leakage import auc_ceiling, tpr_ceiling
from fedxai_core.model.features import Features
from fedxai_core.model.file import Privacy, decode_model, encode_model
from fedxai_core.model.losses import Loss
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.queries.registry import decode_query
from fedxai_core.queries.residuals import ErrorSizes
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec

FEATURES = Features((0,), np.zeros(1))


def identity(loss):
    """Its last score is its input, and any others are 0."""
    weights = np.r_[np.eye(loss.outputs)[-1], np.zeros(loss.outputs)]
    return Network(FEATURES, np.zeros(2), np.array([100.0, 100.0]), (), weights, loss)


FIT = Fit(identity(Loss()), np.zeros((1, 1)), 1, 0.0, 1.0)
# `Context.noise` for the evaluation of a default job with five clients.
NOISE = 1.8 / math.sqrt(EVALUATION_SHARE)


def rows_with(errors, rng, overfit=1.0):
    """A tenth are held out. `overfit` scales the errors of the rest."""
    x, held = rng.normal(size=len(errors)), rng.random(len(errors)) < 0.1
    return Rows(x[:, None], x + errors * np.where(held, 1, overfit), held)


def holdout_rmse(rows):
    return np.mean((rows.y - rows.x[:, 0])[rows.holdout] ** 2) ** 0.5


def measure(rows, noise=0.0, rng=None, fit=FIT):
    rng, shares = rng or np.random.default_rng(0), []

    def answer(ask):
        query = decode_query(pack(ask.query))
        shares.append(ask.share)
        parts = np.array([block.share for block in query.blocks()])
        noises = noise / np.sqrt(ask.share * parts / parts.sum())
        noised = zip(query.total(rows), noises, strict=True)
        return Sums([rng.normal(total, deviation) for total, deviation in noised], noises, 5)

    result = drive(evaluate(fit, Context(noise, 5)), answer)
    assert len(shares) <= 2 and sum(shares) <= 1
    return result


@pytest.mark.parametrize("size", [1e-9, 1e-3, 1, 100])
def test_exact_figures_are_those_of_the_rows_whoever_holds_them(size):
    rng = np.random.default_rng(1)
    rows = rows_with(size * rng.standard_t(3, 4000), rng, overfit=0.6)
    quality, leakage = run_local(evaluate(FIT, Context()), [rows[:7], rows[7:7], rows[7:]])
    assert (quality.rows, caveats(quality)) == (rows.holdout.sum(), ())
    assert quality.headline.value == pytest.approx(holdout_rmse(rows), rel=1e-6)
    assert quality.headline.baseline**2 == pytest.approx(
        np.mean(rows.y[rows.holdout] ** 2), rel=1e-9
    )
    if size > 1e-9:
        truth = roc_auc_score(rows.holdout, np.abs(rows.y - rows.x[:, 0]))
        assert leakage.auc.value == pytest.approx(truth, abs=0.002)
    assert leakage.roc[0].tolist() == [0, 0] and leakage.roc[-1].tolist() == [1, 1]
    assert (np.diff(leakage.roc, axis=0) >= 0).all()


@pytest.mark.parametrize("wild", [1e6, -1.7e308])
@pytest.mark.parametrize("column", ["x", "y"])
def test_a_wild_holdout_row_is_left_out_of_an_exact_error_and_said_to_be(column, wild):
    rng = np.random.default_rng(2)
    rows = rows_with(rng.normal(0, 0.1, 2000), rng)
    place = np.flatnonzero(rows.holdout)[0]
    getattr(rows, column)[place] = wild
    quality, leakage = measure(rows)
    assert quality.headline.value == pytest.approx(holdout_rmse(rows[np.arange(2000) != place]))
    assert quality.left_out == 1 and "leaves out 1 " in caveats(quality)[0]
    assert leakage.auc.low < 0.5 < leakage.auc.high


def test_a_rare_failure_of_a_precise_model_counts_in_full():
    rng = np.random.default_rng(3)
    rows = rows_with(rng.normal(0, 1e-3, 5000), rng)
    rows.y[np.flatnonzero(rows.holdout)[:2]] += 3
    assert measure(rows)[0].headline.value == pytest.approx(holdout_rmse(rows))


@pytest.mark.parametrize("held", [0, 9, 10])
def test_an_exact_job_asks_for_nothing_of_fewer_than_ten_holdout_rows(held):
    x = np.random.default_rng(4).normal(size=200)
    rows, asked = Rows(x[:, None], x * 1.1, np.arange(200) < held), []

    def answer(ask):
        asked.append(ask.query.kind)
        return Sums(ask.query.total(rows), [0] * 3, 1)

    quality, leakage = drive(evaluate(FIT, Context()), answer)
    assert ("errors" in asked) == (quality is not None) == (leakage is not None) == (held >= 10)
    assert leakage is None or leakage.tpr is None


def test_nine_holdout_rows_and_a_wild_one_give_no_error():
    x = np.random.default_rng(4).normal(size=200)
    assert measure(Rows(x[:, None], np.r_[1e9, x[1:] * 1.1], np.arange(200) < 10))[0] is None


@pytest.mark.parametrize("count", [0, 100])
def test_what_the_noise_swamps_is_none(count):
    rng = np.random.default_rng(5)
    for _ in range(30):
        assert measure(rows_with(rng.normal(size=count), rng), NOISE * 3, rng) == (None, None)


@pytest.mark.parametrize(
    ("count", "noise", "overfit"),
    [(200, 0, 1), (200, 0, 0.1), (2000, 0, 0.5), (1500, NOISE, 1), (12_000, NOISE, 0.5)],
)
def test_intervals_cover_the_truth_through_sampling_and_noise(count, noise, overfit):
    rng, normal = np.random.default_rng(6), NormalDist()
    truths = {
        "auc": 2 / math.pi * math.atan(1 / overfit),
        "tpr": 2 * normal.cdf(normal.inv_cdf(0.505) / overfit) - 1,
    }
    runs = [
        measure(rows_with(rng.normal(0, 0.2, count), rng, overfit), noise, rng)[1]
        for _ in range(200)
    ]
    for name, truth in truths.items():
        found = [estimate for run in runs if run and (estimate := getattr(run, name))]
        if name == "tpr" and count < 2000:
            assert not found
            continue
        assert len(found) > 170 and all(e.low <= e.value <= e.high for e in found)
        assert np.mean([e.low <= truth <= e.high for e in found]) >= 0.91
        # An interval that covers by being huge is of no use.
        assert np.mean([e.high - e.low for e in found]) < 7 * np.std([e.value for e in found])


def test_a_persons_rows_count_as_one_draw():
    rng = np.random.default_rng(7)
    persons = [rows_with(rng.normal(size=400), rng) for _ in range(100)]
    tables = [p[np.repeat(np.arange(400), 20)] for p in persons]
    aucs = [measure(replace(t, person_rows=np.full(8000, 20)))[1].auc for t in tables]
    assert np.mean([auc.low <= 0.5 <= auc.high for auc in aucs]) >= 0.9


@pytest.mark.parametrize("size", [1e-3, 0.5])
def test_the_noised_error_is_within_its_margin_at_any_scale(size):
    rng, covered = np.random.default_rng(8), []
    for _ in range(60):
        rows = rows_with(rng.normal(0, size, 10_000), rng)
        quality, _ = measure(rows, NOISE, rng)
        covered.append(abs(quality.headline.value - size) <= quality.headline.margin < size / 12)
        assert quality.headline.baseline == pytest.approx(math.hypot(1, size), rel=0.12)
    assert np.mean(covered) >= 0.9 and figure(quality.cap, 3) in caveats(quality)[0]


def test_a_small_table_gets_a_rough_error_that_is_never_near_zero():
    rng, found = np.random.default_rng(12), []
    for _ in range(60):
        if quality := measure(rows_with(rng.normal(0, 0.1, 1200), rng), NOISE, rng)[0]:
            assert 0.05 < quality.headline.value < 0.2
            found.append(abs(quality.headline.value - 0.1) <= quality.headline.margin)
    assert sum(found) >= 52


def test_a_private_model_that_has_learnt_its_rows_by_heart_is_judged_by_the_holdout():
    rng = np.random.default_rng(13)
    quality, _ = measure(rows_with(rng.normal(size=100_000), rng, overfit=0.7), NOISE, rng)
    assert quality.headline.value == pytest.approx(1, abs=0.08)


def outcome_rows(loss, count, rng):
    """Rows of which the identity is the true model; its fit; and their measures by scikit-learn."""
    x, predictor = rng.normal(0, 1.2, (count, 1)), identity(loss)
    mean = predictor.predict(x)
    if loss.outcome == "amount":
        y, unit = rng.poisson(mean), 2.0
    else:
        shares, unit = np.c_[1 - mean, mean] if mean.ndim == 1 else mean, 0.5
        y = (rng.random((count, 1)) > shares.cumsum(axis=1)).sum(axis=1)

    def truth(part):
        if loss.outcome == "amount":
            return {"deviance": mean_poisson_deviance(y[part], mean[part])}
        found = {"log_loss": log_loss(y[part], shares[part])}
        if loss.outputs == 1:
            found["auc"] = roc_auc_score(y[part], mean[part])
        return found | {"accuracy": np.mean(shares[part].argmax(axis=1) == y[part])}

    fit = Fit(predictor, np.zeros((1, 1)), count, np.zeros(loss.outputs), unit)
    return Rows(x, y.astype(float), rng.random(count) < 0.1), fit, truth


LOSSES = pytest.mark.parametrize(
    "loss", [Loss("binary"), Loss("classes", 3), Loss("amount")], ids=lambda loss: loss.outcome
)


@LOSSES
def test_exact_measures_are_those_of_scikit_learn(loss):
    rows, fit, truth = outcome_rows(loss, 20_000, np.random.default_rng(14))
    quality, leakage = measure(rows, fit=fit)
    assert {m.name: m.value for m in quality.measures} == pytest.approx(
        truth(rows.holdout), abs=5e-4
    )
    assert leakage.auc.value == pytest.approx(0.5, abs=0.025)


@LOSSES
@pytest.mark.parametrize("noise", [0, NOISE])
def test_every_measure_has_a_margin_that_holds_the_figure_for_fresh_rows(loss, noise):
    rng, covered = np.random.default_rng(15), []
    fresh = outcome_rows(loss, 200_000, rng)[2](slice(None))
    for _ in range(40):
        rows, fit, _ = outcome_rows(loss, 8000, rng)
        measures = measure(rows, noise, rng, fit)[0].measures
        assert [m.name for m in measures] == list(fresh)
        covered.append([abs(m.value - fresh[m.name]) <= m.margin < m.value / 5 for m in measures])
    assert np.mean(covered, axis=0).min() >= 0.85


@LOSSES
@pytest.mark.parametrize("noise", [0, NOISE])
def test_leakage_shows_for_every_outcome(loss, noise):
    rng = np.random.default_rng(16)
    rows, fit, _ = outcome_rows(loss, 20_000, rng)
    rows.y[rows.holdout] = rng.permutation(rows.y[rows.holdout])
    assert measure(rows, noise, rng, fit)[1].auc.low > 0.52


@pytest.mark.parametrize("noise", [0, NOISE])
def test_the_baseline_itself_neither_wins_nor_loses(noise):
    rng, ties = np.random.default_rng(19), []
    for _ in range(40):
        costs = rng.lognormal(0, 1.3, 5000) * (rng.random(5000) < 0.3)
        rows = Rows(np.zeros((5000, 1)), costs - costs.mean(), rng.random(5000) < 0.1)
        if quality := measure(rows, noise, rng)[0]:
            ties.append(quality.headline.value == pytest.approx(quality.headline.baseline))
    assert len(ties) >= 25 and np.mean(ties) >= 0.85


def test_a_model_that_never_says_yes_is_as_accurate_as_the_baseline():
    rng = np.random.default_rng(20)
    rows = Rows(
        rng.normal(-5, 1, (3000, 1)), 1.0 * (rng.random(3000) < 0.04), rng.random(3000) < 0.1
    )
    fit = Fit(identity(Loss("binary")), np.zeros((1, 1)), 3000, np.array([-3.2]), 0.2)
    accuracy = measure(rows, fit=fit)[0].measures[-1]
    assert accuracy.value == accuracy.baseline == pytest.approx(1 - rows.y[rows.holdout].mean())


def test_a_rare_outcome_is_measured_against_its_true_baseline():
    rng, covered = np.random.default_rng(18), []
    fit = Fit(identity(Loss("binary")), np.zeros((1, 1)), 5000, np.log([0.037 / 0.963]), 0.19)
    for _ in range(30):
        x = rng.normal(-3.7, 1, (5000, 1))
        y = 1.0 * (rng.random(5000) < fit.predictor.predict(x))
        quality, _ = measure(Rows(x, y, rng.random(5000) < 0.1), NOISE, rng, fit)
        assert quality.headline.baseline == pytest.approx(0.158, abs=0.001)
        assert max(each.margin for each in quality.measures) < 0.2
        truth = log_loss(y, fit.predictor.predict(x))
        covered.append(abs(quality.headline.value - truth) <= quality.headline.margin)
    assert np.mean(covered) >= 0.85


@pytest.mark.parametrize("noise", [0, NOISE])
def test_the_calibration_curve_shows_a_model_that_is_too_sure(noise):
    rng = np.random.default_rng(17)
    rows, fit, _ = outcome_rows(Loss("binary"), 40_000, rng)
    for stretch, honest in ((1, True), (2.5, False)):
        curve = measure(replace(rows, x=rows.x * stretch), noise, rng, fit)[0].calibration
        risk, rate, margin, _ = curve.T
        assert len(curve) >= 5 and (np.diff(risk) > 0).all()
        assert (np.mean(np.abs(risk - rate) <= margin) >= 0.75) == honest


@pytest.mark.parametrize("noise", [NOISE, 4 * NOISE])
def test_a_heavy_tail_does_not_flatter_a_private_model(noise):
    """One row in fifty makes 98% of the error. With much noise, no figure is the right answer."""
    rng, flattered = np.random.default_rng(9), 0
    for _ in range(40):
        errors = rng.normal(0, 0.01, 20_000) * np.where(rng.random(20_000) < 0.02, 50, 1)
        rows = rows_with(errors, rng)
        quality, _ = measure(rows, noise, rng)
        flattered += bool(quality and quality.headline.value + quality.headline.margin < 0.05)
    assert flattered <= 3


def test_a_wide_network_rounds_a_row_the_same_wherever_it_stands():
    rng, features = np.random.default_rng(10), Features((0,) * 7, np.zeros(7))
    weights = rng.normal(size=weight_count(layer_shapes(7, (301, 203))))
    network = Network(features, np.zeros(8), np.ones(8), (301, 203), weights)
    rows, order = Rows(rng.normal(size=(3072, 7)), np.zeros(3072)), rng.permutation(3072)
    query = decode_query(pack(ErrorSizes(network, np.zeros(1), 1.0, False)))
    assert np.array_equal(query._errors(rows)[1][:, order], query._errors(rows[order])[1])


def test_a_constant_target_is_measured_and_its_model_can_be_read_back():
    x = np.random.default_rng(11).normal(size=(300, 1))
    spec = JobSpec(Schema(Column("y"), (Column("x"),)), exact=True)
    model = run_local(learn(spec, Context()), [Rows(x, np.full(300, 7.0), np.arange(300) < 30)])
    model = decode_model(encode_model(model))
    assert (model.quality.headline.value, model.leakage.auc.value) == (0, 0.5)


@pytest.mark.parametrize("epsilon", [0.01, 1, 3, 8, 1000])
def test_the_auc_ceiling_is_the_area_under_the_tpr_ceiling(epsilon):
    privacy, rates = Privacy(epsilon, 1e-6, "row", 1, 5), np.linspace(0, 1, 5001)
    area = np.trapezoid([tpr_ceiling(privacy, rate) for rate in rates], rates)
    assert auc_ceiling(privacy) == pytest.approx(area, abs=2e-4)


def test_known_ceilings():
    private, exact = Privacy(math.log(9), 1e-9, "row", 1, 5), Privacy(None, None, "row", 1, 5)
    assert (auc_ceiling(private), tpr_ceiling(private)) == pytest.approx((0.9, 0.09))
    assert auc_ceiling(exact) == tpr_ceiling(exact) == 1
