from collections import defaultdict

import numpy as np
import pytest
import skfuzzy
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, drive, run_local
from fedxai_core.learning.methods import merge
from fedxai_core.learning.steps.scale import find_scale
from fedxai_core.queries import local_rules
from fedxai_core.queries.bloom import BloomTable
from fedxai_core.queries.registry import decode_query
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, RuleOptions
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.views import View

LOW, HIGH = np.array([-10.0, 1e6, 0.0, -500.0]), np.array([30.123456, 3.141592e6, 1e-3, 2500.0])
COLUMNS = [Column(name, bounds=bounds) for name, *bounds in zip("abcy", LOW, HIGH, strict=True)]
SCHEMA = Schema(COLUMNS[-1], tuple(COLUMNS[:-1]))
TRIANGLES = [[-0.5, 0, 0.5], [0, 0.5, 1], [0.5, 1, 1.5]]


def table(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((count, 3))
    y = (np.abs(x[:, 0] - 0.5) + x[:, 1] * x[:, 2] + 0.02 * rng.random(count)) / 1.6
    values = LOW + np.c_[x, y] * (HIGH - LOW)
    return Rows(values[:, :3], values[:, 3])


def spec_for(schema=SCHEMA, row_floor=10, **options):
    return JobSpec(schema, "merge", exact=True, row_floor=row_floor, rules=RuleOptions(**options))


def fitted(parts, *args, **options):
    """Through the bytes and the fixed point that real rounds use."""

    def answer(ask):
        query = decode_query(pack(ask.query))
        view = View(terms=b"", round=1, query=b"", cohort=b"", rows=ask.rows)
        layout = Layout(query, view, len(parts))
        return layout.decode(sum(layout.encode(query.total(part)) for part in parts))

    return drive(merge.learn(spec_for(*args, **options), Context(clients=len(parts))), answer)


def published_merge(parts, seed):
    """The paper's steps, written plainly: per antecedent, its consequent and local weights."""
    held = defaultdict(list)
    for part in parts:
        data = (np.c_[part.x, part.y] - LOW) / (HIGH - LOW)
        x, y = np.c_[np.ones(len(part)), data[:, :3]], data[:, 3]
        centres = skfuzzy.cmeans(data.T, 30, 2, error=0.005, maxiter=1000, seed=seed)[0]
        best = np.argmax([[skfuzzy.trimf(c[:3], t) for t in TRIANGLES] for c in centres], axis=1)
        keys = sorted(set(map(tuple, best.tolist())))
        firing = np.prod(
            [[skfuzzy.trimf(data[:, i], TRIANGLES[s]) for i, s in enumerate(k)] for k in keys], 1
        )
        fits = np.array([np.linalg.lstsq(x * w[:, None], y * w)[0] for w in np.sqrt(firing)])
        errors = np.abs(fits @ x.T - y)
        good = (firing * (1 - (errors - errors.min()) / np.ptp(errors))).sum(axis=1)
        support, confidence = good / len(part), good / firing.sum(axis=1)
        weights = 2 * support * confidence / (support + confidence)
        for key, fit, weight in zip(keys, fits, weights, strict=True):
            held[key].append((fit, weight))
    return {
        key: (np.average([f for f, _ in pairs], 0, [w for _, w in pairs]), [w for _, w in pairs])
        for key, pairs in held.items()
    }


def test_merge_through_sums_equals_the_published_method_in_the_clear(monkeypatch):
    monkeypatch.setattr(local_rules, "CHUNK_ROWS", 64)
    parts = [table(count, seed=count) for count in (60, 100, 150)]
    expected = published_merge(parts, seed=5)
    rules = fitted(parts, row_floor=0, seed=5).predictor.rules
    assert len(rules) == len(expected)
    assert {len(weights) for _, weights in expected.values()} == {1, 2, 3}
    corners = np.r_[np.zeros((1, 3)), np.eye(3)]
    for rule in rules:
        consequent, weights = expected[tuple(condition.sets[0] for condition in rule.antecedent)]
        outputs = rule.intercept + (LOW[:3] + corners * (HIGH - LOW)[:3]) @ rule.coefficients
        scaled = (outputs - LOW[3]) / (HIGH - LOW)[3]
        np.testing.assert_allclose(scaled, consequent[0] + corners @ consequent[1:], atol=1e-7)
        assert rule.weight == pytest.approx(np.mean(weights), rel=1e-9)


def test_the_tiny_weights_of_a_wide_table_keep_their_digits():
    rng = np.random.default_rng(0)
    x, slopes = rng.uniform(0.1, 0.9, (1200, 70)), rng.normal(size=70)
    schema = Schema(Column("y"), tuple(Column(f"x{i}", bounds=(0, 1)) for i in range(70)))
    rows = Rows(x, x @ slopes)
    (rule,) = fitted([rows[:600], rows[600:]], schema, row_floor=0).predictor.rules
    assert rule.weight < 1e-14
    np.testing.assert_allclose(rule.coefficients, slopes, atol=1e-6)


def first_query(parts, **options):
    spec = spec_for(**options)
    return merge.first_query(spec, run_local(find_scale(spec, Context(), 0), parts), len(parts))


def test_a_client_sends_no_rule_that_few_of_its_rows_stand_behind():
    rows = table(70)
    query = first_query([rows])
    sent = query.table.peel(query.total(rows)[0])
    unguarded = replace(query, row_floor=0).learn(rows)
    assert set(sent) == {key for key, rule in unguarded.items() if rule.rows >= 10}
    assert 0 < len(sent) < len(unguarded)


def test_empty_and_tiny_clients_change_nothing():
    parts = [table(200, seed) for seed in (1, 2)]
    x = table(100).x
    alone = fitted(parts).predictor.predict(x)
    joined = fitted([*parts, table(0), table(1), table(9)]).predictor.predict(x)
    np.testing.assert_allclose(joined, alone, rtol=1e-9)
    assert np.isfinite(
        fitted([table(1), table(2), table(0)], row_floor=0).predictor.predict(x)
    ).all()


def test_clients_too_small_for_fuzzy_rules_give_a_linear_model_or_a_named_error():
    fit = fitted([table(10, seed) for seed in range(3)])
    assert [rule.antecedent for rule in fit.predictor.rules] == [()]
    assert "linear model" in fit.notes[0]
    with pytest.raises(FedxaiError, match="no client has 10 effective rows"):
        fitted([table(9, seed) for seed in range(3)])


def test_categories_gaps_constants_and_a_typo_without_declared_bounds():
    rng = np.random.default_rng(0)
    a, kind = rng.uniform(-1, 1, 1500), rng.integers(3, size=1500)
    y = 4 * a**2 + 5 * (kind == 1) + 0.05 * rng.normal(size=1500)
    rows = Rows(np.c_[kind, a, np.full(1500, 3.0)], y)
    rows.x[:10, :2], rows.y[10] = np.nan, 1e12
    schema = Schema(Column("y"), (Column("kind", ("p", "q")), Column("a"), Column("constant")))
    fit = fitted([rows[:600], rows[600:1200]], schema, sets=5)
    test = rows[1200:]
    assert np.mean((fit.predictor.predict(test.x) - test.y) ** 2) < 0.02 * test.y.var()
    assert {c.input for rule in fit.predictor.rules for c in rule.antecedent} == {1}
    assert len(fit.predictor.rules) == 5


def test_an_unlisted_level_counts_as_the_reference_and_a_constant_that_moves_changes_nothing():
    a, kind = np.linspace(0, 1, 400), np.arange(400) % 2
    rows = Rows(np.c_[kind, a, np.full(400, 3.0)], 10 * a + 2 * kind)
    schema = Schema(Column("y"), (Column("kind", ("p", "q")), Column("a"), Column("constant")))
    predictor = fitted([rows], schema).predictor
    assert predictor.predict(np.array([[2, 0.5, 9]])) == pytest.approx([5])


def test_a_level_with_few_rows_gets_no_coefficient_even_in_what_a_client_sends():
    a, kind = np.linspace(0, 1, 400), np.arange(400) == 200
    rows = Rows(np.c_[1 - kind, a], 10 * a + 5 * kind)
    spec = spec_for(Schema(Column("y"), (Column("kind", ("rare",)), Column("a"))))
    query = merge.first_query(spec, run_local(find_scale(spec, Context(), 0), [rows]), 1)
    assert max(abs(rule.consequent[1]) for rule in query.learn(rows).values()) < 1e-12
    assert not any(rule.coefficients[0] for rule in fitted([rows], spec.schema).predictor.rules)


def test_the_seed_and_the_inference_mode_take_effect_and_numpy_is_not_reseeded():
    parts, x = [table(150)], table(50, seed=1).x
    state = np.random.get_state()[1].copy()
    first, again, seeded, averaged = (
        fitted(parts, **options).predictor.predict(x)
        for options in ({}, {}, {"seed": 1}, {"inference": "average"})
    )
    assert (first == again).all()
    assert (first != seeded).any()
    assert (first != averaged).any()
    assert (np.random.get_state()[1] == state).all()


def test_past_the_rule_limit_the_best_supported_are_kept():
    # Each client's rows lie in a corner of its own, and later clients have more of them.
    corners = (np.arange(140)[:, None] >> np.arange(8)) & 1
    parts = [Rows(np.tile(x * 1.0, (10 + i, 1)), np.ones(10 + i)) for i, x in enumerate(corners)]
    schema = Schema(Column("y"), tuple(Column(f"x{i}", bounds=(0, 1)) for i in range(8)))
    fit = fitted(parts, schema, max_rules=2)
    assert [rule.rows for rule in fit.predictor.rules] == list(range(149, 149 - limits.RULES, -1))
    assert "Of 140 rules, the 128 with the most rows were kept." in fit.notes


@pytest.mark.parametrize("failures", [2, 3])
def test_a_table_that_does_not_peel_is_asked_for_larger_and_then_fails_by_name(
    monkeypatch, failures
):
    sizes, peel = [], BloomTable.peel

    def stubborn(self, total):
        sizes.append(self.cells)
        return peel(self, total) if len(sizes) > failures else None

    expected = pack(fitted([table(100)]).predictor)
    monkeypatch.setattr(BloomTable, "peel", stubborn)
    if failures == 3:
        with pytest.raises(FedxaiError, match="could not be listed"):
            fitted([table(100)])
    else:
        assert pack(fitted([table(100)]).predictor) == expected
    assert sizes == [sizes[0], 2 * sizes[0], 4 * sizes[0]]


@pytest.mark.parametrize(
    "change",
    [{"centres": 0}, {"centres": 129}, {"conditioned": (7,)}, {"span": np.zeros(4)}, {"salt": -1}],
)
def test_a_hostile_query_is_refused(change):
    with pytest.raises(FedxaiError):
        replace(first_query([table(30)]), **change)
