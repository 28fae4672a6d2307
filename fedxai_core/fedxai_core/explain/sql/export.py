"""The query that gives what `fedxai predict` gives."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fedxai_core.errors import require
from fedxai_core.explain.predictions import probability_column
from fedxai_core.explain.sql.columns import Reader
from fedxai_core.explain.sql.dialects import DIALECTS, DialectName
from fedxai_core.explain.sql.predictors import additive_scores, network_scores, rule_scores
from fedxai_core.explain.sql.query import Query, case, joined, linear, literal
from fedxai_core.model.additive import Additive
from fedxai_core.model.file import Model
from fedxai_core.model.losses import LARGEST_LOG_ODDS, LARGEST_LOG_RATE
from fedxai_core.model.rules import RuleBase


def _predictions(query: Query, model: Model, scores: Sequence[str]) -> dict[str, str]:
    """`Loss.mean`, under the names of its columns."""
    loss, levels, mean = model.predictor.loss, model.schema.target.levels, scores[0]
    if loss.outcome == "classes":
        best = query.let("best", query.greatest(*scores))
        gaps = (query.clip(f"{score} - {best}", -LARGEST_LOG_ODDS, None) for score in scores)
        odds = [query.let("odds", f"exp({gap})") for gap in gaps]
        total = query.let("total", joined(odds, " + "))
        likeliest = case(zip(scores, map(query.dialect.string, levels), strict=True), of=best)
        shares = zip(map(probability_column, levels), odds, strict=True)
        return {"prediction": likeliest} | {name: f"{one} / {total}" for name, one in shares}
    if loss.outcome == "binary":
        mean = f"1 / (1 + exp(-{query.clip(mean, -LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)}))"
    elif loss.outcome == "amount":
        mean = f"exp({query.clip(mean, -LARGEST_LOG_RATE, LARGEST_LOG_RATE)})"
    return {"prediction": query.let("mean", query.clip(mean, loss.low, loss.high))}


def _interval(query: Query, model: Model, prediction: str) -> dict[str, str]:
    model.interval_around(np.zeros(0))  # says why, if there is none
    assert model.intervals
    knots, widths, loss = model.intervals.knots, model.intervals.half_widths, model.predictor.loss
    ramps = (f"({query.clip(prediction, a, b)} - {literal(a)})" for a, b in pairwise(knots))
    reach = query.let("reach", linear(widths[0], np.diff(widths) / np.diff(knots), ramps))
    ends = {"low": f"{prediction} - {reach}", "high": f"{prediction} + {reach}"}
    return {name: query.clip(end, loss.low, loss.high) for name, end in ends.items()}


def export_sql(
    model: Model, dialect: DialectName, keep: Sequence[str] = (), interval: bool = False
) -> str:
    """One SELECT over a table or view named `rows`, which has the columns that the model reads.

    It gives the columns of `keep`, such as an id, and then the prediction, any probabilities, the
    rule, and with `interval` its ends. Those are NULL for a row with a number or a date that is
    spelt in a local way.
    """
    require(dialect in DIALECTS, f"the SQL dialect must be {' or '.join(DIALECTS)}")
    query, predictor, rule = Query(DIALECTS[dialect]), model.predictor, "CAST(NULL AS integer)"
    reader = Reader(query)
    inputs = list(map(reader.value, model.schema.inputs))
    if isinstance(predictor, RuleBase):
        scores, rule = rule_scores(query, predictor, inputs)
    elif isinstance(predictor, Additive):
        scores = additive_scores(query, predictor, inputs)
    else:
        scores = network_scores(query, predictor, inputs)
    columns = _predictions(query, model, scores) | {"rule": rule}
    if interval:
        columns |= _interval(query, model, columns["prediction"])
    if reader.doubts:
        doubtful = case([(joined(list(reader.doubts), "\n    OR "), 1)], 0)
        doubtful = query.let("unreadable", doubtful, real=False)
        columns = {name: case([(f"{doubtful} = 0", value)]) for name, value in columns.items()}
    for name in keep:
        require(name not in columns, f"{name!r} cannot be kept: the query gives such a column")
    return query.select({name: query.cell(name) for name in keep} | columns)
