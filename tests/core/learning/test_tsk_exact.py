import math

import numpy as np
import pytest
from msgspec.structs import replace
from skfuzzy.cluster import cmeans

from fedxai_core import limits
from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, Sums, drive, run_local
from fedxai_core.learning.job import learn
from fedxai_core.learning.steps import growth
from fedxai_core.model.features import Features, Frame
from fedxai_core.queries.base import RowQuery
from fedxai_core.queries.clusters import Clusters
from fedxai_core.queries.registry import decode_query
from fedxai_core.queries.sampling import LOTS
from fedxai_core.queries.splits import CellGrams
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, RuleOptions

LEVELS = (0, 0, 0, 0, 4)


def job(levels, target=(), outcome=None, **options):
    inputs = (Column(f"x{i}", tuple(map(str, range(n)))) for i, n in enumerate(levels))
    schema = Schema(Column("y", target), tuple(inputs), outcome)
    return JobSpec(schema, exact=True, holdout=0, rules=RuleOptions(**options))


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
            step = 2.0 ** math.ceil(math.log2(reach * len(parts) / 2**61))
            values.append(np.rint(np.divide(terms, step)).sum(axis=0) * step)
        log.append((data, query, Sums(values, [0.0] * len(values), len(parts))))
        return log[-1][2]

    return drive(learn(spec, Context(clients=len(parts))), answer), log


def fitted(spec, rows):
    return run_local(learn(spec, Context()), [rows]).predictor


def error(predictor, rows):
    return np.mean((predictor.predict(rows.x) - rows.y) ** 2)


@pytest.mark.parametrize(("antecedents", "seed"), [("auto", 0), ("auto", 1), ("clustered", 0)])
def test_federated_equals_centralised_however_unlike_the_clients(antecedents, seed):
    spec, rows, test = job(LEVELS, antecedents=antecedents), awkward(1500, seed), awkward(999, 9)
    parts = [rows[part] for part in np.split(np.argsort(rows.y), [11, 11, 1200, 1490])]
    federated, central = federate(spec, parts)[0].predictor, fitted(spec, rows)
    assert np.abs(federated.predict(test.x) - central.predict(test.x)).max() < 1e-4 * rows.y.std()
    assert 1 < len(central.rules) <= 30
    assert error(central, test) < 0.25 * test.y.var()


def test_the_same_sums_give_the_same_queries_to_the_byte():
    spec = job(LEVELS)
    model, log = federate(spec, [awkward(400)])
    journal = iter(log)

    def replay(ask):
        data, _, sums = next(journal)
        assert pack(ask.query) == data
        return sums

    assert pack(drive(learn(spec, Context()), replay)) == pack(model)


@pytest.mark.parametrize("outcome", ["number", "binary", "classes", "amount"])
def test_every_outcome_gets_rules_that_beat_one_within_the_usual_rounds(outcome):
    rows, rng = awkward(4000), np.random.default_rng(1)
    score = 2 * np.abs(rows.x[:, 0]) - 1.5
    y, levels = {
        "number": (rows.y, ""),
        "binary": (score + rng.logistic(size=4000) > 0, "ny"),
        "classes": (np.digitize(score + rng.logistic(size=4000), [-1, 1]), "abc"),
        "amount": (rng.poisson(np.exp(score.clip(max=2))), ""),
    }[outcome]
    rows = Rows(rows.x, y.astype(float), rng.random(4000) < 0.3)
    spec = replace(job(LEVELS, tuple(levels), outcome), holdout=0.3)
    training, asked = replace(spec, rules=RuleOptions(max_rules=1)), []

    def answer(ask):
        asked.append(ask)
        values = ask.query.total(rows if ask.query.sees_holdout else rows[~rows.holdout])
        return Sums(values, [0.0] * len(values), 1)

    rich, line = (
        drive(learn(spec, Context()), answer),
        run_local(learn(training, Context()), [rows]),
    )
    assert len(asked) <= limits.USUAL_ROUNDS
    assert rich.quality.headline.value < 0.93 * line.quality.headline.value
    seen, rules = rows[~rows.holdout], rich.predictor
    winners, observed = rules.infer(seen.x)[1], rules.loss.observed(seen)
    for place, rule in enumerate(rules.rules):
        assert rule.rows == (winners == place).sum()
        assert rule.mean == pytest.approx(observed[winners == place].mean(0).squeeze(), rel=0.01)


@pytest.mark.parametrize("count", [150, 700])
def test_no_cell_is_summed_over_fewer_rows_than_the_floor(count):
    spec = job(LEVELS)
    model, log = federate(spec, [awkward(count)])
    cells = [sums.values[0] for _, query, sums in log if isinstance(query, CellGrams)]
    behind = np.concatenate([values[np.abs(values).any(axis=-1)][:, 0] for values in cells])
    assert len(cells) > 1
    assert behind.min() >= spec.row_floor - 1e-6
    assert min(rule.rows for rule in model.predictor.rules) >= spec.row_floor


@pytest.mark.parametrize("count", [0, 9])
def test_too_few_rows_in_all_fail_by_name(count):
    with pytest.raises(FedxaiError, match="fewer than 10 training rows"):
        federate(job(LEVELS), [awkward(count)])


def with_persons(rows, persons):
    counts = np.bincount(persons)[persons]
    return Rows(rows.x, rows.y, persons=persons.astype(np.uint64), person_rows=counts)


@pytest.mark.parametrize("method", ["tsk", "merge"])
def test_the_floor_counts_persons_and_not_their_rows(method):
    spec, rng = replace(job((0, 0)), method=method), np.random.default_rng(0)
    with pytest.raises(FedxaiError, match="different persons"):
        fitted(spec, with_persons(Rows(rng.random((90, 2)), rng.random(90)), np.arange(90) // 10))
    # Five persons, with twenty rows each, are all who have a dose.
    persons = np.r_[np.arange(100) // 20, 5 + np.arange(900)]
    x = np.c_[rng.normal(size=1000), np.where(persons < 5, 1000 + persons, 0)]
    rules = fitted(spec, with_persons(Rows(x, np.abs(x[:, 0]) + (persons < 5)), persons))
    assert not rules.consequents[1][..., rules.features.owner == 1].any()
    assert rules.features.ranges[1].high < 1000 > rules.partitions[1].high


def test_a_column_or_a_level_with_few_rows_leaves_no_trace_in_the_model():
    rows = awkward(300)
    rows.x[3:, 0] = np.nan
    predictor = fitted(job(LEVELS), rows)
    assert 0 < (rows.x[:, 4] == 3).sum() < 10
    assert predictor.features.mean[0] == 0
    assert not predictor.consequents[1][..., [0, 7]].any()


def test_a_rule_has_no_term_that_few_of_its_own_persons_support():
    rng = np.random.default_rng(0)
    a = rng.normal(size=3000)
    flag = np.where(a > 0, rng.random(3000) < 0.3, np.arange(3000) < 8)
    y = 3 * np.abs(a) + flag * np.where(a > 0, 1, 4) + 0.1 * rng.normal(size=3000)
    rows = Rows(np.c_[a, flag], y)
    rules = fitted(job((0, 0)), rows)
    winners = rules.infer(rows.x)[1]
    for place, rule in enumerate(rules.rules):
        assert flag[winners == place].sum() >= 10 or not rule.coefficients[1]
    assert error(rules, rows[a > 0.3]) < 0.05


def test_grown_rules_are_short_and_find_a_bend_that_one_rule_cannot():
    rows = awkward(1000)
    one, many = (fitted(job(LEVELS, max_rules=most), rows) for most in (1, 12))
    assert len(one.rules) == 1 < len(many.rules) <= 12
    assert max(len(rule.antecedent) for rule in many.rules) <= 4
    assert error(many, rows) < error(one, rows) / 5


def test_a_linear_relation_gets_one_rule_in_round_numbers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 4))
    rules = fitted(job((0,) * 4), Rows(x, 7 + x @ [2, -0.5, 30, 0] + rng.normal(size=5000)))
    assert len(rules.rules) == 1
    assert rules.shared == pytest.approx([2, -0.5, 30, 0], abs=0.06)
    assert all(float(f"{number:.4g}") == number for number in rules.shared)


def test_on_a_wide_table_rules_have_five_terms_of_their_own_and_none_for_an_excluded_level():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(4000, 22)), rng.integers(0, 4, 4000)]
    y = x[:, :12].sum(axis=1) * (1 + (x[:, -1] > 1)) + x[:, -1] * np.abs(x[:, 13])
    rules = fitted(job((*[0] * 22, 4)), Rows(x, y + rng.normal(size=4000))).rules
    assert 0 < max(np.count_nonzero(rule.coefficients) for rule in rules) <= 5
    limited = [(r, c.sets) for r in rules for c in r.antecedent if c.input == 22]
    assert limited
    for rule, sets in limited:
        assert not any(rule.coefficients[22 + level] for level in {0, 1, 2, 3} - set(sets))


def test_a_wild_target_is_left_out_and_counted_and_a_wild_input_is_clipped():
    rows, spec = awkward(500), job(LEVELS, max_rules=1)
    clean = fitted(spec, rows[2:])
    rows.x[0, 0], rows.y[1] = 1e50, -1e9
    model, _ = federate(spec, [rows])
    assert any("left out" in note for note in model.notes)
    assert error(model.predictor, rows[2:]) < 1.05 * error(clean, rows[2:])


def test_the_widest_table_with_the_most_rules_stays_within_the_limits():
    x = np.random.default_rng(0).normal(size=(260, limits.FEATURES))
    model, _ = federate(job([0] * x.shape[1], max_rules=128), [Rows(x, 5 * x[:, 0])])
    assert error(model.predictor, Rows(x, 5 * x[:, 0])) < 0.1


def test_a_large_table_is_searched_on_a_sample_that_no_split_changes(monkeypatch):
    monkeypatch.setattr(growth, "SEARCH_ROWS", 1500)
    spec, rows, test = job(LEVELS), awkward(8000), awkward(999, 9)
    federated, log = federate(spec, [rows[part] for part in np.split(np.argsort(rows.y), [80])])
    central = fitted(spec, rows)
    assert max(query.cells.lots for _, query, _ in log if isinstance(query, CellGrams)) < LOTS / 4
    assert sum(rule.rows for rule in central.rules) == federated.rows
    assert federated.predictor.predict(test.x) == pytest.approx(central.predict(test.x), abs=1e-4)
    assert error(central, test) < 0.25 * test.y.var()


def test_a_table_of_few_distinct_rows_is_searched_whole(monkeypatch):
    monkeypatch.setattr(growth, "SEARCH_ROWS", 1500)
    _, log = federate(job(LEVELS), [awkward(400)[np.arange(8000) % 400]])
    assert {query.cells.lots for _, query, _ in log if isinstance(query, CellGrams)} == {LOTS}


def test_fuzzy_c_means_matches_scikit_fuzzy_from_the_same_start():
    rng = np.random.default_rng(0)
    points, start = rng.uniform(-2, 2, (300, 4)), rng.dirichlet(np.ones(5), 300).T
    rows = Rows(points[:, :3], points[:, 3])
    frame = Frame(Features((0, 0, 0), np.zeros(3)), np.ones(3), 0.0, 1.0)
    for m in (4 / 3, 2.0):
        centres = start**m @ points / (start**m).sum(axis=1, keepdims=True)
        for _ in range(10):
            query = Clusters(frame, centres, m)
            (sums,) = query.total(rows)[0]
            centres = sums[:, 1:] / sums[:, :1]
        assert RowQuery.total(query, rows)[0][0] == pytest.approx(sums)
        assert centres == pytest.approx(cmeans(points.T, 5, m, 0, 11, init=start)[0], abs=1e-8)
