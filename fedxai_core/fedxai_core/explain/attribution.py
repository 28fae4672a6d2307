"""Why a model predicts what it does. Only the model file and the explained row are used."""

from statistics import NormalDist

import msgspec
import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.explain.rules import precision
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase, normalised

# SHAP values are exact up to 12 inputs, and sampled from this many coalitions beyond.
_COALITIONS = 2**12
_SWEEP = np.array([NormalDist().inv_cdf((step + 0.5) / 24) for step in range(24)])


class Attribution(Value, frozen=True):
    """`base` and `parts`, one per input and in the target's units, add up to the prediction."""

    base: float
    parts: dict[str, float]


class Firing(Value, frozen=True):
    """A rule, counted from 1, and its firing strength from 0 to 1."""

    rule: int
    strength: float


class Explanation(Value, frozen=True):
    """`rule` speaks for the row, and `others` also hold, strongest first. A network has neither.

    `shares` start from the rule's value at the inputs' means, and `shap` from the mean
    prediction at the released centres.
    """

    prediction: float
    rule: Firing | None = None
    others: tuple[Firing, ...] = ()
    shares: Attribution | None = None
    shap: Attribution | None = None


def explain(model: Model, row: Floats, with_shap: bool = False) -> Explanation:
    """`row` is one row of `Table.inputs`. A network, which has no shares, always gets SHAP."""
    rules, x = model.predictor, row[None]
    with np.errstate(all="ignore"):
        prediction = float(rules.predict(x)[0])
    require(np.isfinite(prediction), "the row's values are too large to predict from")
    if not isinstance(rules, RuleBase):
        return Explanation(prediction, shap=shap_values(model, row))
    winner, strengths = rules.infer(x)[1], rules.firing(x)[0]
    weights = np.eye(len(strengths))[winner[0]]
    if rules.inference == "average":
        weights = normalised(strengths[:, None], winner)[:, 0]
    features = rules.features
    slopes = weights @ np.array([rule.coefficients for rule in rules.rules])
    base = weights @ np.array([rule.intercept for rule in rules.rules]) + slopes @ features.mean
    parts = np.zeros(len(row))
    np.add.at(parts, features.owner, slopes * (features.encode(x)[0] - features.mean))
    others = [r for r in np.argsort(-strengths, kind="stable") if strengths[r] and r != winner[0]]
    first, *rest = (Firing(int(r) + 1, float(strengths[r])) for r in (winner[0], *others))
    shap = shap_values(model, row) if with_shap else None
    return Explanation(prediction, first, tuple(rest), _attribution(model, base, parts), shap)


def _attribution(model: Model, base: float, parts: Floats) -> Attribution:
    names = (column.name for column in model.schema.inputs)
    return Attribution(float(base), dict(zip(names, (parts + 0.0).tolist(), strict=True)))


def _background(model: Model) -> Floats:
    """A row of missing inputs stands for the mean."""
    return model.centres if len(model.centres) else np.full((1, len(model.schema.inputs)), np.nan)


def shap_values(model: Model, row: Floats) -> Attribution:
    """Against the released centres, so that every client gets the same values for a row.

    shap is shown coalitions (1 for the row's value, 0 for the centres') and a worth in units of
    `precision`, because its absolute tolerances would take inputs near 1e-12 for equal.
    """
    import shap

    centres, unit, inputs = _background(model), precision(model), len(row)
    base = float(model.predictor.predict(centres).mean())

    def worth(coalitions: Floats) -> Floats:
        predictions = [model.predictor.predict(np.where(coalitions, row, c)) for c in centres]
        gain: Floats = (np.mean(predictions, axis=0) - base) / unit
        return gain

    # shap samples from numpy's global generator, which is lent to it and then put back.
    state = np.random.get_state()
    np.random.seed(0)
    try:
        explainer = shap.KernelExplainer(worth, np.zeros((1, inputs)))
        values = explainer.shap_values(np.ones(inputs), nsamples=_COALITIONS, l1_reg=False)
    finally:
        np.random.set_state(state)
    return _attribution(model, base, values * unit)


def _sweep(model: Model, place: int) -> tuple[Floats, Floats]:
    """Values that an input usually takes, as far as the model tells, and their weights."""
    predictor = model.predictor
    owned = np.flatnonzero(predictor.features.owner == place)
    mean = predictor.features.mean[owned]
    if model.schema.inputs[place].levels:
        shares = np.append(mean, 1 - mean.sum()).clip(0)
        return np.arange(len(shares), dtype=float), shares / shares.sum()
    if isinstance(predictor, RuleBase) and (span := predictor.partitions[place]):
        values = (mean + _SWEEP * (span.high - span.low) / 4).clip(span.low, span.high)
    else:
        assert not isinstance(predictor, RuleBase)
        values = mean + _SWEEP * predictor.spread[owned]
    return values, np.full(len(values), 1 / len(values))


def global_importance(model: Model) -> dict[str, float]:
    """Per input, largest first: how far the prediction moves on average, in the target's units,
    as that input alone runs through its usual values at each of the released centres."""
    centres, importance = _background(model), {}
    for place, column in enumerate(model.schema.inputs):
        values, weights = _sweep(model, place)
        x = np.repeat(centres, len(values), axis=0)
        x[:, place] = np.tile(values, len(centres))
        predictions = model.predictor.predict(x).reshape(len(centres), -1)
        moves = np.abs(predictions - (predictions @ weights)[:, None])
        importance[column.name] = float((moves @ weights).mean())
    return dict(sorted(importance.items(), key=lambda item: -item[1]))


def predict_with_rules(model: Model, x: Floats) -> tuple[list[float], list[int] | list[None]]:
    """Each row's prediction, and the rule behind it, counted from 1. A network has none."""
    with np.errstate(all="ignore"):
        if not isinstance(model.predictor, RuleBase):
            return model.predictor.predict(x).tolist(), [None] * len(x)
        predictions, winners = model.predictor.infer(x)
    return predictions.tolist(), (winners + 1).tolist()


def with_inference(model: Model, inference: str | None) -> Model:
    """The same model under the other way of combining its rules."""
    if inference is None:
        return model
    require(isinstance(model.predictor, RuleBase), "a network has no rules to infer from")
    predictor = msgspec.structs.replace(model.predictor, inference=inference)
    return msgspec.structs.replace(model, predictor=predictor)
