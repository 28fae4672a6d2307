"""How each input moves a model's prediction, from the model file alone.

An effect is a partial dependence (Friedman 2001, doi:10.1214/aos/1013203451, section 8.2) over the
background rows that the job released (`Model.centres`), in place of rows that nobody may see.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats
from fedxai_core.formats import rounded_to
from fedxai_core.model.additive import Additive
from fedxai_core.model.file import Model
from fedxai_core.model.network import Network
from fedxai_core.model.rules import RuleBase

_NORMAL = np.array([NormalDist().inv_cdf((n + 0.5) / 24) for n in range(24)])
_DRAWN_POINTS = 120


def _usual_numbers(model: Model, index: int) -> Floats:
    """Evenly spaced quantiles of an input. The background rows hold them, except in a version 1
    model or one of very few rows, where a normal distribution stands in."""
    predictor, features = model.predictor, model.predictor.features
    span = features.ranges[index] if features.ranges else None
    if span and len(model.centres) > 2:
        return np.sort(model.centres[:, index])
    mean = features.mean[features.first[index]]
    ends = predictor.partitions[index] if isinstance(predictor, RuleBase) else span
    if ends:
        return np.asarray(mean + _NORMAL * (ends.high - ends.low) / 4).clip(ends.low, ends.high)
    spread = predictor.spread[features.first[index]] if isinstance(predictor, Network) else 0
    return np.asarray(mean + _NORMAL * spread)


def _rare_value(model: Model, index: int, usual: float) -> tuple[float, float] | None:
    """Where all quantiles are the `usual` value, as in a rare 0/1 flag: one value that stands for
    the other rows, and their share. Together they give the input's mean."""
    features = model.predictor.features
    if not (span := features.ranges[index] if features.ranges else None):
        return None
    gap = float(features.mean[features.first[index]] - usual)
    reach = (span.high if gap >= 0 else span.low) - usual
    if shared := features.extra(index, "shared"):
        share = 1 - float(features.mean[features.first[-1] + features.extras.index(shared)])
        return (usual + (gap / share or reach or 1), share) if 0 < share < 0.5 else None
    return (usual + reach, gap / reach) if reach and 0 < gap / reach < 0.5 else None


def _usual_values(model: Model, index: int) -> tuple[Floats, Floats]:
    """Values that an input usually takes, as far as the model tells, and their weights."""
    features = model.predictor.features
    if features.levels[index]:
        shares = features.mean[features.first[index] : features.first[index + 1]]
        values, weights = np.arange(len(shares) + 1.0), np.append(shares, 1 - shares.sum()).clip(0)
    else:
        values = _usual_numbers(model, index)
        weights = np.ones(len(values))
        if not np.ptp(values) and (rare := _rare_value(model, index, values[0])):
            values, weights = np.array([values[0], rare[0]]), np.array([1 - rare[1], rare[1]])
    return values, weights / weights.sum()


def typical_row(model: Model) -> Floats:
    """Each number's median and each category's commonest level, rounded as a person would."""
    row = []
    for index, column in enumerate(model.schema.inputs):
        values, weights = _usual_values(model, index)
        place = weights.argmax() if column.levels else np.searchsorted(weights.cumsum(), 0.5)
        step = 1 if column.levels or column.date else np.ptp(values) / 30
        row.append(rounded_to(values[place], step))
    return np.array(row)


def made_up_rows(model: Model, count: int) -> Floats:
    """Each input drawn on its own from its usual values, the same at every call."""
    random = np.random.default_rng(0)
    usual = (_usual_values(model, index) for index in range(len(model.schema.inputs)))
    return np.column_stack([random.choice(values, count, p=weights) for values, weights in usual])


def background(model: Model) -> Floats:
    """The rows that stand for the training rows."""
    return model.centres if len(model.centres) else typical_row(model)[None]


def _swept(model: Model, rows: Floats, index: int, values: Floats) -> Floats:
    """The predictions, of shape (rows, values, outputs), as one input takes each of `values`."""
    x = np.repeat(rows, len(values), axis=0)
    x[:, index] = np.tile(values, len(rows))
    return model.predictor.predict(x).reshape(len(rows), len(values), -1)


def global_importance(model: Model) -> dict[str, float]:
    """Per input, largest first: how far the prediction moves on average, in its own units, as that
    input alone runs through its usual values. For classes it is the probability that changes class.
    """
    rows, importance = background(model), {}
    for index, column in enumerate(model.schema.inputs):
        values, weights = _usual_values(model, index)
        predictions = _swept(model, rows, index, values)
        moves = np.abs(predictions - (weights @ predictions)[:, None]).sum(axis=2)
        halved = 2 if model.schema.kind == "classes" else 1
        importance[column.name] = float((moves @ weights).mean() / halved)
    return dict(sorted(importance.items(), key=lambda item: -item[1]))


class Effect(NamedTuple):
    """`heights`, of shape (values, outputs), over one input's `values`, on a `log` axis or not.

    They are what an additive model's curve adds to the score, and otherwise mean predictions.
    """

    input: int
    values: Floats
    heights: Floats
    log: bool = False


def _drawn_numbers(model: Model, index: int, log: bool) -> Floats:
    """The usual values and a quarter more at each end. The whole range would flatten them."""
    usual, features = _usual_numbers(model, index), model.predictor.features
    span = features.ranges[index] if features.ranges else None
    ends = np.clip(usual[[0, -1]], span.low, span.high) if span else usual[[0, -1]]
    low, high = np.log(ends) if log else ends
    values = np.linspace(low - (high - low) / 4, high + (high - low) / 4, _DRAWN_POINTS)
    values = np.exp(values) if log else values
    if span and low == high:
        return (np.geomspace if log else np.linspace)(span.low, span.high, _DRAWN_POINTS)
    return values.clip(span.low, span.high) if span else values


def _effect(model: Model, index: int) -> Effect:
    predictor, rows = model.predictor, background(model)
    log = bool(predictor.features.extra(index, "log"))
    values = _usual_values(model, index)[0]
    if not predictor.features.levels[index]:
        values = _drawn_numbers(model, index, log)
    if not isinstance(predictor, Additive):
        return Effect(index, values, _swept(model, rows, index, values).mean(axis=0), log)
    own = tuple(term for term in predictor.curves if term.inputs == (index,))
    alone = replace(predictor, terms=own, intercept=0 * predictor.intercept)
    return Effect(index, values, alone.scores(np.repeat(values[:, None], rows.shape[1], 1)), log)


def effects(model: Model) -> list[Effect]:
    """Of the inputs that have any, most important first."""
    places = {column.name: index for index, column in enumerate(model.schema.inputs)}
    found = (_effect(model, places[name]) for name in global_importance(model))
    return [effect for effect in found if np.ptp(effect.heights, axis=0).any()]
