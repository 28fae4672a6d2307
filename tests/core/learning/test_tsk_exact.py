import math

import numpy as np
import pytest
from skfuzzy.cluster import cmeans

from fedxai_core import limits
from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, Sums, drive, run_local
from fedxai_core.learning.methods import tsk
from fedxai_core.learning.steps import selection
from fedxai_core.learning.steps.centres import find_centres
from fedxai_core.learning.steps.scale import find_scale
from fedxai_core.model.features import Frame
from fedxai_core.queries.base import RowQuery
from fedxai_core.queries.clusters import Clusters
from fedxai_core.queries.consequents import Grams
from fedxai_core.queries.lots import LOTS
from fedxai_core.queries.registry import decode_query
from fedxai_core.queries.splits import CellGrams
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, RuleOptions


def job(levels, **options):
    inputs = (Column(f"x{i}", tuple(map(str, range(n)))) for i, n in enumerate(levels))
    return JobSpec(Schema(Column("y"), tuple(inputs)), exact=True, rules=RuleOptions(**options))


LEVELS = (0, 0, 0, 0, 4)


def awkward(count, seed=0):
    """A bent relation, with a copied column, whole numbers, a rare level and missing cells."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=count), rng.lognormal(size=count)
    level = rng.choice(5, count, p=[0.5, 0.3, 0.18, 0.01, 0.01])
    x = np.c_[a, a, b, rng.integers(0, 5, count), level]
    y = 3 * np.abs(a) + (level == 1) * b + x[:, 3] + 0.1 * rng.normal(size=count)
    x[:, 2:][rng.random((count, 3)) < 0.02] = np.nan
    return Rows(x, y)


def federate(spec, parts):
    """As the services do it: queries go through their bytes, and totals through fixed point."""
    log = []

    def answer(ask):
        data = pack(ask.query)
        assert len(data) < limits.MESSAGE_BYTES
        query = decode_query(data)
        totals = zip(*(query.total(part) for part in parts), strict=True)
        values = []
        for block, terms in zip(query.blocks(), totals, strict=True):
            reach = ask.rows * block.bound
            assert np.abs(terms).max() <= reach
            step = 2.0 ** math.ceil(math.log2(reach * limits.CLIENTS / 2**62))
            values.append(np.rint(np.divide(terms, step)).sum(axis=0) * step)
        log.append((data, query, Sums(values, [0.0] * len(values), len(parts))))
        return log[-1][2]

    return drive(tsk.learn(spec, Context(clients=len(parts))), answer), log


@pytest.mark.parametrize("antecedents", ["auto", "clustered"])
@pytest.mark.parametrize("seed", [0, 1])
def test_federated_equals_centralised_however_unlike_the_clients(antecedents, seed):
    spec, rows, test = job(LEVELS, antecedents=antecedents), awkward(1500, seed), awkward(999, 9)
    parts = [rows[part] for part in np.split(np.argsort(rows.y), [11, 11, 1200, 1490])]
    federated, _ = federate(spec, parts)
    central = run_local(tsk.learn(spec, Context()), [rows])
    gap = federated.predictor.predict(test.x) - central.predictor.predict(test.x)
    assert np.abs(gap).max() < 1e-4 * rows.y.std()
    assert federated.centres == pytest.approx(central.centres, abs=1e-4)
    assert 1 < len(central.predictor.rules) <= 30
    assert np.mean((central.predictor.predict(test.x) - test.y) ** 2) < 0.25 * test.y.var()


def test_the_same_sums_give_the_same_queries_to_the_byte():
    spec = job(LEVELS)
    fit, log = federate(spec, [awkward(400)])
    journal = iter(log)

    def replay(ask):
        data, _, sums = next(journal)
        assert pack(ask.query) == data
        return sums

    assert pack(drive(tsk.learn(spec, Context()), replay).predictor) == pack(fit.predictor)


@pytest.mark.parametrize("count", [60, 500])
def test_no_statistic_is_asked_of_fewer_rows_than_the_floor(count):
    spec = job(LEVELS)
    fit, log = federate(spec, [awkward(count)])
    behind = {Clusters: [], Grams: [], CellGrams: []}
    for _, query, sums in log:
        for part, values in zip(getattr(query, "parts", [query]), sums.values, strict=False):
            if type(part) in behind and not getattr(part, "count_only", False):
                behind[type(part)] += values[np.abs(values).any(axis=-1)][:, 0].tolist()
    assert all(min(rows) >= spec.row_floor - 1e-6 for rows in behind.values())
    assert min(rule.rows for rule in fit.predictor.rules) >= spec.row_floor


@pytest.mark.parametrize("count", [0, 9])
def test_too_few_rows_in_all_fail_by_name(count):
    with pytest.raises(FedxaiError, match="fewer than 10 training rows"):
        federate(job(LEVELS), [awkward(count)])


def test_a_column_or_a_level_with_few_rows_leaves_no_trace_in_the_model():
    rows = awkward(300)
    rows.x[3:, 0] = np.nan
    predictor = federate(job(LEVELS), [rows])[0].predictor
    assert 0 < (rows.x[:, 4] == 3).sum() < 10
    assert predictor.features.mean[0] == 0
    assert not any(rule.coefficients[[0, 7]].any() for rule in predictor.rules)


def test_grown_rules_are_short_and_find_a_bend_that_one_rule_cannot():
    rows = awkward(1000)
    errors = []
    for most in (1, 12):
        fit, _ = federate(job(LEVELS, antecedents="grown", max_rules=most), [rows])
        assert len(fit.predictor.rules) <= most
        assert max(len(rule.antecedent) for rule in fit.predictor.rules) <= 4
        errors.append(np.mean((fit.predictor.predict(rows.x) - rows.y) ** 2))
    assert errors[1] < errors[0] / 5


def test_a_wild_outlier_is_left_out_and_counted():
    rows, spec = awkward(500), job(LEVELS, max_rules=1)
    clean, _ = federate(spec, [rows[2:]])
    rows.x[0, 0], rows.y[1] = 1e300, -1e9
    fit, _ = federate(spec, [rows])
    assert fit.notes[0].startswith("2 of 500 rows were left out")
    assert fit.predictor.predict(rows.x[2:]) == pytest.approx(clean.predictor.predict(rows.x[2:]))


def test_declared_bounds_span_the_partition():
    spec = JobSpec(Schema(Column("y"), (Column("x", bounds=(-7, 9)),)), exact=True)
    rows = awkward(200)
    partition = federate(spec, [Rows(rows.x[:, :1], rows.y)])[0].predictor.partitions[0]
    assert (partition.low, partition.high) == (-7, 9)


def test_the_widest_table_with_the_most_rules_stays_within_the_limits():
    x = np.random.default_rng(0).normal(size=(260, limits.FEATURES))
    fit, _ = federate(job([0] * x.shape[1], max_rules=128, sets=3), [Rows(x, 5 * x[:, 0])])
    assert fit.predictor.predict(x) == pytest.approx(5 * x[:, 0], abs=0.01)


def test_fuzzy_c_means_matches_scikit_fuzzy_from_the_same_start():
    rng = np.random.default_rng(0)
    points, start = rng.uniform(-2, 2, (300, 4)), rng.dirichlet(np.ones(5), 300).T
    rows, frame = Rows(points[:, :3], points[:, 3]), Frame.of((0, 0, 0), np.zeros(4), np.ones(4))
    for m in (4 / 3, 2.0):
        centres = start**m @ points / (start**m).sum(axis=1, keepdims=True)
        for _ in range(10):
            (sums,) = Clusters(frame, centres, m).total(rows)[0]
            centres = sums[:, 1:] / sums[:, :1]
        expected, *_, iterations, _ = cmeans(points.T, 5, m, 0, 11, init=start)
        assert iterations == 11
        assert centres == pytest.approx(expected, abs=1e-8)


def test_a_private_job_clusters_by_the_same_sums():
    rows, frame = awkward(200), Frame.of(LEVELS, np.zeros(9), np.ones(9))
    query = Clusters(frame, np.random.default_rng(0).normal(size=(4, 9)), 1.25)
    assert RowQuery.total(query, rows)[0] == pytest.approx(query.total(rows)[0])


def test_separate_blobs_keep_distinct_centres():
    rng = np.random.default_rng(0)
    blobs = rng.uniform(-10, 10, (25, 8))
    x = np.repeat(blobs, 80, axis=0) + 0.3 * rng.normal(size=(2000, 8))
    spec, parts = job([0] * 8), [Rows(x, x[:, 0])]
    scale = run_local(find_scale(spec, Context(), 0), parts)
    centres = run_local(find_centres(spec, Context(), scale, 0), parts)
    distance = np.linalg.norm(centres[:, None] - blobs, axis=2)
    assert len(set(distance.argmin(axis=1))) >= 20
    assert np.median(distance.min(axis=1)) < 0.5


def test_a_large_table_is_searched_on_a_sample_that_no_split_changes(monkeypatch):
    monkeypatch.setattr(selection, "SEARCH_ROWS", 1500)
    spec, rows, test = job(LEVELS), awkward(8000), awkward(999, 9)
    federated, log = federate(spec, [rows[part] for part in np.split(np.argsort(rows.y), [80])])
    central = run_local(tsk.learn(spec, Context()), [rows]).predictor
    assert min(getattr(query, "lots", LOTS) for _, query, _ in log) < LOTS / 4
    assert sum(rule.rows for rule in central.rules) == federated.rows
    assert federated.predictor.predict(test.x) == pytest.approx(central.predict(test.x), abs=1e-4)
    assert np.mean((central.predict(test.x) - test.y) ** 2) < 0.25 * test.y.var()


def test_a_table_of_few_distinct_rows_is_searched_whole(monkeypatch):
    monkeypatch.setattr(selection, "SEARCH_ROWS", 1500)
    _, log = federate(job(LEVELS), [awkward(200)[np.arange(8000) % 200]])
    assert {getattr(query, "lots", LOTS) for _, query, _ in log} == {LOTS}
