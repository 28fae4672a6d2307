"""How each input moves a model's prediction, from the model file alone.

An effect is a partial dependence (Friedman 2001, doi:10.1214/aos/1013203451, section 8.2) over the
background rows that the job released (`Model.centres`), in place of rows that nobody may see.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.formats import rounded_to
from fedxai_core.model.additive import Additive, Term
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase

_QUANTILES = (np.arange(24) + 0.5) / 24
_NORMAL = np.array([NormalDist().inv_cdf(share) for share in _QUANTILES])
_DRAWN_POINTS = 120


def _curve(model: Model, index: int) -> Term | None:
    curves = model.predictor.curves if isinstance(model.predictor, Additive) else ()
    return next((term for term in curves if term.inputs == (index,)), None)


def _usual_values(model: Model, index: int) -> tuple[Floats, Floats]:
    """Values that an input usually takes, as far as the model tells, and their weights."""
    predictor, features = model.predictor, model.predictor.features
    first = features.first[index]
    mean = features.mean[first : features.first[index + 1]]
    if curve := _curve(model, index):
        values, weights = curve.axes[0].points[:-1], curve.rows[:-1].clip(0) + 1e-9
    elif features.levels[index]:
        values, weights = np.arange(len(mean) + 1.0), np.append(mean, 1 - mean.sum()).clip(0)
    elif isinstance(predictor, Additive):
        values, weights = mean, np.ones(1)
    elif not isinstance(predictor, RuleBase):
        values, weights = mean + _NORMAL * predictor.spread[first], np.ones(len(_NORMAL))
        if features.ranges and (span := features.ranges[index]):
            values = values.clip(span.low, span.high)
    else:
        partition = predictor.partitions[index]
        assert partition
        low, high, weights = partition.low, partition.high, np.ones(len(_NORMAL))
        values = (mean + _NORMAL * (high - low) / 4).clip(low, high)
        if partition.inner:  # these peaks stand at quantiles
            values = np.interp(_QUANTILES, np.linspace(0, 1, partition.sets), partition.peaks)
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


def effects(model: Model) -> list[Effect]:
    """Of the inputs that have any, most important first."""
    rows, features, found = background(model), model.predictor.features, []
    places = {column.name: index for index, column in enumerate(model.schema.inputs)}
    for index in map(places.__getitem__, global_importance(model)):
        values, log = _usual_values(model, index)[0], bool(features.extra(index, "log"))
        if curve := _curve(model, index):
            found.append(Effect(index, values, curve.values[:-1], curve.axes[0].log))
        elif not isinstance(model.predictor, Additive):
            if not features.levels[index]:
                sets = isinstance(model.predictor, RuleBase) and model.predictor.partitions[index]
                low, high = (sets.low, sets.high) if sets else (values.min(), values.max())
                log &= low > 0
                values = (np.geomspace if log else np.linspace)(low, high, _DRAWN_POINTS)
            found.append(
                Effect(index, values, _swept(model, rows, index, values).mean(axis=0), log)
            )
    return [effect for effect in found if np.ptp(effect.heights, axis=0).any()]
