"""Made-up models of every method and outcome, which use all that a model file can hold."""

import numpy as np
from msgspec.structs import replace

from fedxai_core.choices.formula_text import with_derived
from fedxai_core.explain.wording import value_text
from fedxai_core.model.additive import Additive, Axis, Term
from fedxai_core.model.features import Extra, Features, Range
from fedxai_core.model.file import Model, Privacy
from fedxai_core.model.intervals import Intervals
from fedxai_core.model.losses import Loss
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.model.quality import Measure, Quality
from fedxai_core.model.rules import Condition, Partition, Rule, RuleBase, per_output
from fedxai_core.schema import Column, Schema
from tests.handmade import ward_model

OUTCOMES = ("number", "binary", "classes", "amount")
METHODS = ("tsk", "additive", "merge", "fedavg")
NAMES = ("age", "CRP", "dose", "ward", "seen")
HOSTILE = (
    '<img src=x onerror="alert(1)">',
    "a'b\"; DROP TABLE rows; --",
    "$\\frac{1}{%s} :x ?",
    "the_ward_" * 6,
    "rule",
)
HOSTILE_LEVELS = ("=1+1", "o'Neil\\", "</select> É")

_MEASURES = {
    "number": (Measure("rmse", 2.1, 0.12, 4.0),),
    "binary": (Measure("log_loss", 0.41, 0.02, 0.6), Measure("auc", 0.83, 0.015, 0.5)),
    "classes": (Measure("log_loss", 0.7, 0.03, 1.05), Measure("accuracy", 0.7, 0.02, 0.4)),
    "amount": (Measure("deviance", 1.3, 0.09, 2.2),),
}
_FEATURES = Features(
    (0, 0, 0, 3, 0),
    np.array([60, 40, 2.5, 0.5, 0.3, 0.15, 19900, 3.1, 0.1, 0.4, 0.05]),
    (Range(18, 100), Range(0.5, 400, 0.1), Range(0, 20), None, Range(19500, 20300)),
    (Extra(1, "log"), Extra(1, "missing"), Extra(2, "shared", 0.0), Extra(3, "missing")),
)
_SPREAD = np.array([15, 60, 4, 1, 1, 1, 200, 1.2, 1, 1, 1])
_PARTITIONS = (
    Partition(25.0, 90.0, 9, (35.0, 45.0, 52.0, 60.0, 66.0, 72.0, 80.0)),
    Partition(3.0, 150.0, 3, (25.0,), missing=True),
    Partition(1.0, 12.0, 3, (4.0,), shared=0.0),
    None,
    Partition(19600.0, 20200.0, 3, (19900.0,)),
)
# The leaves of a tree. Without its first and its last, some rows have no rule.
_LEAVES = (
    {0: (0, 1, 2, 3), 1: (0,)},
    {0: (0, 1, 2, 3), 1: (1, 2), 3: (0, 3)},
    {0: (0, 1, 2, 3), 1: (1, 2), 3: (1, 2, 4)},
    {0: (0, 1, 2, 3), 1: (3,)},
    {0: (4, 5, 6, 7, 8), 2: (3,)},
    {0: (4, 5, 6, 7, 8), 2: (0, 1, 2), 4: (0,)},
    {0: (4, 5, 6, 7, 8), 2: (0, 1, 2), 4: (1, 2)},
)
_INTERVALS = Intervals(np.array([-1.0, 0.0, 1.0]), np.array([0.5, 0.4, 0.9]))
_rounded = np.vectorize(lambda number: float(f"{number:.3g}"))


def _rules(random, loss, merged, inference):
    outputs = () if loss.outputs == 1 else (loss.outputs,)

    def slopes(share):
        drawn = random.normal(0, 0.3, (*outputs, len(_SPREAD))) / _SPREAD
        return _rounded(drawn * (random.random(drawn.shape) < share))

    def rule(leaf):
        own = slopes(0.3)
        at_means = np.atleast_1d(random.normal(0, 0.5, outputs) - (own + shared) @ _FEATURES.mean)
        conditions = tuple(Condition(*item) for item in leaf.items())
        weight = float(random.choice([0.4, 0.8])) if merged else 1.0
        mean = per_output(_rounded(random.dirichlet([3] * 3)[: loss.outputs]))
        return Rule(conditions, per_output(at_means.round(3)), own, 150, weight, mean)

    shared = slopes(0.8)
    rules = tuple(map(rule, _LEAVES[1:-1] if merged else _LEAVES))
    return RuleBase(_FEATURES, _PARTITIONS, rules, inference, shared, loss)


def _additive(random, loss):
    def term(*axes):
        shape = tuple(axis.sets for axis in axes)
        values = random.normal(0, 0.4, (*shape, loss.outputs)).round(3)
        return Term(axes, values, random.integers(0, 300, shape).astype(float))

    age, ward = Axis(0, tuple(_PARTITIONS[0].peaks.tolist())), Axis(3, levels=3)
    crp = Axis(1, (1.0, 5.0, 25.0, 150.0), log=True)
    terms = (
        *map(term, (age, crp, Axis(2, (0.0,)), ward, Axis(4, (19600.0, 20200.0)))),
        term(age, crp),
        term(ward, Axis(2, (0.0, 4.0, 12.0))),
    )
    return Additive(_FEATURES, random.normal(size=loss.outputs).round(3), terms, loss)


def made_up(method="tsk", outcome="number", seed=0, inference="strongest", hostile=False):
    """A model, and rows for it with blanks, unlisted levels and values beyond its ranges."""
    random = np.random.default_rng(seed)
    age, crp, dose, ward, seen = HOSTILE if hostile else NAMES
    levels = HOSTILE_LEVELS if hostile else ("east", "west", "north")
    inputs = Column(age, missing=("-200",)), Column(crp), Column(dose), Column(ward, levels)
    target = Column("stay", {"binary": levels[:2], "classes": levels}.get(outcome, ()))
    exposure = Column("years") if outcome == "amount" else None
    schema = Schema(target, (*inputs, Column(seen, date=True)), outcome, exposure)
    loss = Loss.of(schema, *{"number": (-1.5, 2.0), "amount": (None, 6.0)}.get(outcome, ()))
    if method == "additive":
        predictor = _additive(random, loss)
    elif method == "fedavg":
        count = weight_count(layer_shapes(len(_SPREAD), (8,), loss.outputs))
        scaling = np.append(_FEATURES.mean, 0), np.append(_SPREAD, 1)
        predictor = Network(_FEATURES, *scaling, (8,), random.normal(0, 0.4, count), loss)
    else:
        predictor = _rules(random, loss, method == "merge", inference)
    x = np.column_stack(
        [
            random.normal(60, 22, 120).round(),
            random.lognormal(3, 1.8, 120).round(1),
            random.gamma(2, 4, 120).round(1) * (random.random(120) < 0.6),
            random.integers(0, 4, 120),
            random.integers(19400, 20400, 120),
        ]
    )
    centres = x[:6].copy()
    x[random.random(x.shape) < 0.08] = np.nan
    bands = np.array([[0.1, 0.12, 0.03, 200], [0.4, 0.37, 0.06, 150], [0.8, 0.82, 0.08, 50]])
    model = Model(
        method=method,
        schema=schema,
        rows=3600,
        privacy=Privacy(3.0, 1e-6, "person", 1, 5),
        quality=Quality(400, _MEASURES[outcome], bands if outcome == "binary" else None),
        intervals=_INTERVALS if outcome == "number" else None,
        predictor=predictor,
        centres=centres,
    )
    return model, x


def cells_of(model, x):
    """The rows `x` as a database or a caller would hold them, by column."""

    def cell(column, value):
        if np.isnan(value):
            return None
        return value if column.kind == "number" else value_text(column, value)

    columns = zip(model.schema.inputs, x.T.tolist(), strict=True)
    return {column.name: [cell(column, value) for value in values] for column, values in columns}


def derived_model():
    """With an input of every operation, from the columns a, b, ward, came and left."""
    raw = Column("a"), Column("b"), Column("ward", ("x", "y", "z"))
    raw += Column("came", date=True), Column("left", date=True)
    formulas = "log(a / b)", "a - b", "days(came, left)", "year(came)", "month(came)"
    formulas += "weekday(left)", "group(ward, {both: [x, z]})"
    inputs = with_derived(raw, [f"d{n} = {text}" for n, text in enumerate(formulas)])[len(raw) :]
    random, schema = np.random.default_rng(0), Schema(Column("stay"), tuple(inputs))
    axes = [
        Axis(n, levels=count) if count else Axis(n, (-9999.0, 9999.0))
        for n, count in enumerate(schema.levels)
    ]
    terms = (Term((a,), random.normal(size=(a.sets, 1)), np.ones(a.sets)) for a in axes)
    predictor = Additive(Features(schema.levels, np.zeros(schema.width)), np.zeros(1), tuple(terms))
    return replace(ward_model(), schema=schema, predictor=predictor, centres=np.zeros((1, 7)))
