"""The holdout error and the membership measurement, against errors whose truth is known."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedxai_core.codec import pack
from fedxai_core.learning.base import Context, Fit, Sums, drive, run_local
from fedxai_core.learning.job import EVALUATION_SHARE, learn
from fedxai_core.learning.steps.evaluation import caveats, evaluate
from fedxai_core.learning.steps.leakage import auc_ceiling, tpr_ceiling
from fedxai_core.model.features import Features
from fedxai_core.model.file import Privacy, decode_model, encode_model
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.model.rules import Partition, Rule, RuleBase
from fedxai_core.queries.registry import decode_query
from fedxai_core.queries.residuals import ErrorSizes
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec

FEATURES = Features((0,), np.zeros(1))
IDENTITY = RuleBase(FEATURES, (Partition(0, 1, 3),), (Rule((), 0.0, np.ones(1), 1),))
FIT = Fit(IDENTITY, np.zeros((1, 1)), 1, 0.0, 1.0)
# `Context.noise` for the evaluation of a default job with five clients.
NOISE = 1.8 / math.sqrt(EVALUATION_SHARE)


def rows_with(errors, rng, overfit=1.0):
    """A tenth are held out. `overfit` scales the errors of the rest."""
    x, held = rng.normal(size=len(errors)), rng.random(len(errors)) < 0.1
    return Rows(x[:, None], x + errors * np.where(held, 1, overfit), held)


def holdout_mse(rows):
    return np.mean((rows.y - rows.x[:, 0])[rows.holdout] ** 2)


def measure(rows, noise=0.0, rng=None, rows_per_unit=1):
    rng, shares = rng or np.random.default_rng(0), []

    def answer(ask):
        query = decode_query(pack(ask.query))
        shares.append(ask.share)
        noises = [noise / math.sqrt(ask.share * block.share) for block in query.blocks()]
        noised = zip(query.total(rows), noises, strict=True)
        return Sums([rng.normal(total, deviation) for total, deviation in noised], noises, 5)

    result = drive(evaluate(FIT, Context(noise, 5), rows_per_unit), answer)
    assert len(shares) <= 2 and sum(shares) <= 1
    return result


@pytest.mark.parametrize("size", [1e-9, 1e-3, 1, 100])
def test_exact_figures_are_those_of_the_rows_whoever_holds_them(size):
    rng = np.random.default_rng(1)
    rows = rows_with(size * rng.standard_t(3, 4000), rng, overfit=0.6)
    quality, leakage = run_local(evaluate(FIT, Context()), [rows[:7], rows[7:7], rows[7:]])
    assert (quality.rows, quality.margin, caveats(quality)) == (rows.holdout.sum(), 0, ())
    assert quality.mse == pytest.approx(holdout_mse(rows), rel=1e-9)
    assert quality.baseline_mse == pytest.approx(np.mean(rows.y[rows.holdout] ** 2), rel=1e-9)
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
    assert quality.mse == pytest.approx(holdout_mse(rows[np.arange(2000) != place]))
    assert quality.left_out == 1 and "leaves out 1 " in caveats(quality)[0]
    assert leakage.auc.low < 0.5 < leakage.auc.high


def test_a_rare_failure_of_a_precise_model_counts_in_full():
    rng = np.random.default_rng(3)
    rows = rows_with(rng.normal(0, 1e-3, 5000), rng)
    rows.y[np.flatnonzero(rows.holdout)[:2]] += 3
    assert measure(rows)[0].mse == pytest.approx(holdout_mse(rows))


@pytest.mark.parametrize("held", [0, 9, 10])
def test_an_exact_job_asks_for_nothing_of_fewer_than_ten_holdout_rows(held):
    x = np.random.default_rng(4).normal(size=200)
    rows, asked = Rows(x[:, None], x * 1.1, np.arange(200) < held), []

    def answer(ask):
        asked.append(ask.query.kind)
        return Sums(ask.query.total(rows), [0, 0, 0], 1)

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
    for figure, truth in truths.items():
        found = [estimate for run in runs if run and (estimate := getattr(run, figure))]
        if figure == "tpr" and count < 2000:
            assert not found
            continue
        assert len(found) > 170 and all(e.low <= e.value <= e.high for e in found)
        assert np.mean([e.low <= truth <= e.high for e in found]) >= 0.91
        # An interval that covers by being huge is of no use.
        assert np.mean([e.high - e.low for e in found]) < 7 * np.std([e.value for e in found])


def test_a_persons_rows_count_as_one_draw():
    rng = np.random.default_rng(7)
    persons = [rows_with(rng.normal(size=400), rng) for _ in range(100)]
    aucs = [measure(p[np.repeat(np.arange(400), 20)], rows_per_unit=20)[1].auc for p in persons]
    assert np.mean([auc.low <= 0.5 <= auc.high for auc in aucs]) >= 0.9


@pytest.mark.parametrize("size", [1e-3, 0.5])
def test_the_noised_error_is_within_its_margin_at_any_scale(size):
    rng, covered = np.random.default_rng(8), []
    for _ in range(60):
        rows = rows_with(rng.normal(0, size, 10_000), rng)
        quality, _ = measure(rows, NOISE, rng)
        covered.append(abs(quality.mse - holdout_mse(rows)) <= quality.margin < quality.mse / 2)
        assert quality.baseline_mse == pytest.approx(1 + size**2, rel=0.25)
    assert np.mean(covered) >= 0.85 and f"{quality.cap:.3g}" in caveats(quality)[0]


def test_a_small_table_gets_a_rough_error_that_is_never_near_zero():
    rng, found = np.random.default_rng(12), []
    for _ in range(60):
        rows = rows_with(rng.normal(0, 0.1, 1200), rng)
        if quality := measure(rows, NOISE, rng)[0]:
            assert quality.margin / 2 < quality.mse < quality.baseline_mse - quality.margin
            found.append(abs(quality.mse - holdout_mse(rows)) <= quality.margin)
    assert sum(found) >= 52


@pytest.mark.parametrize("noise", [NOISE, 4 * NOISE])
def test_a_heavy_tail_does_not_flatter_a_private_model(noise):
    """One row in fifty makes 98% of the error. With much noise, no figure is the right answer."""
    rng, flattered = np.random.default_rng(9), 0
    for _ in range(40):
        errors = rng.normal(0, 0.01, 20_000) * np.where(rng.random(20_000) < 0.02, 50, 1)
        rows = rows_with(errors, rng)
        quality, _ = measure(rows, noise, rng)
        flattered += bool(quality and quality.mse + quality.margin < holdout_mse(rows) / 2)
    assert flattered <= 3


def test_a_wide_network_rounds_a_row_the_same_wherever_it_stands():
    rng, features = np.random.default_rng(10), Features((0,) * 7, np.zeros(7))
    weights = rng.normal(size=weight_count(layer_shapes(7, (301, 203))))
    network = Network(features, np.zeros(8), np.ones(8), (301, 203), weights)
    rows, order = Rows(rng.normal(size=(3072, 7)), np.zeros(3072)), rng.permutation(3072)
    query = decode_query(pack(ErrorSizes(network, 0.0, 1.0)))
    assert np.array_equal(query._errors(rows)[:, order], query._errors(rows[order]))


def test_a_constant_target_is_measured_and_its_model_can_be_read_back():
    x = np.random.default_rng(11).normal(size=(300, 1))
    spec = JobSpec(Schema(Column("y"), (Column("x"),)), exact=True)
    model = run_local(learn(spec, Context()), [Rows(x, np.full(300, 7.0), np.arange(300) < 30)])
    model = decode_model(encode_model(model))
    assert (model.quality.mse, model.leakage.auc.value) == (0, 0.5)


@pytest.mark.parametrize("epsilon", [0.01, 1, 3, 8, 1000])
def test_the_auc_ceiling_is_the_area_under_the_tpr_ceiling(epsilon):
    privacy, rates = Privacy(epsilon, 1e-6, "row", 1, 5), np.linspace(0, 1, 5001)
    area = np.trapezoid([tpr_ceiling(privacy, rate) for rate in rates], rates)
    assert auc_ceiling(privacy) == pytest.approx(area, abs=2e-4)


def test_known_ceilings():
    private, exact = Privacy(math.log(9), 1e-9, "row", 1, 5), Privacy(None, None, "row", 1, 5)
    assert (auc_ceiling(private), tpr_ceiling(private)) == pytest.approx((0.9, 0.09))
    assert auc_ceiling(exact) == tpr_ceiling(exact) == 1
