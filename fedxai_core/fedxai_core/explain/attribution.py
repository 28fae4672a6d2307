"""Why a model predicts what it does. Only the model file and the explained row are used.

Parts add up on the scale of the score: the number itself, the log odds or the log rate. For
classes it is the log odds of the likeliest class against the next.
"""

from importlib.util import find_spec

import msgspec
import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.explain.concerns import concerns
from fedxai_core.explain.effects import background
from fedxai_core.explain.wording import language, precision
from fedxai_core.model.additive import Additive
from fedxai_core.model.file import Model
from fedxai_core.model.network import Network
from fedxai_core.model.premises import normalised
from fedxai_core.model.rules import RuleBase

# SHAP values are exact up to 12 inputs, and sampled from this many coalitions beyond.
_COALITIONS = 2**12


class Attribution(Value, frozen=True):
    """`base` and `parts`, one per input, add up to the score."""

    base: float
    parts: dict[str, float]


class Firing(Value, frozen=True):
    """A rule, counted from 1, and its firing strength from 0 to 1."""

    rule: int
    strength: float


class Explanation(Value, frozen=True, kw_only=True):
    """`prediction` is as `Model.predict` gives it, and `probabilities` are those of any classes.
    `interval` is a number's prediction interval, if the model has them.

    `rule` speaks for the row, and `others` also hold, strongest first. If no rule holds, `nearest`
    is the one whose formula was used. Only a rule base has these.

    `shares` and `shap` each add up to `score`, which `scale` names. `shares` start from the rule's
    value at the inputs' means, or from an additive model's starting point; `shap` from the mean
    score at the model's background rows. `notes` say why the prediction may be unreliable.
    """

    prediction: float | str
    probabilities: dict[str, float] | None = None
    interval: tuple[float, float] | None = None
    score: float
    scale: str
    rule: Firing | None = None
    others: tuple[Firing, ...] = ()
    nearest: int | None = None
    shares: Attribution | None = None
    shap: Attribution | None = None
    notes: tuple[str, ...] = ()


def explain(model: Model, row: Floats, with_shap: bool = False) -> Explanation:
    """`row` is one row of `Table.inputs`. A network has no shares, so it gets SHAP unasked."""
    predictor, x = model.predictor, row[None]
    with_shap |= isinstance(predictor, Network) and has_shap()
    with np.errstate(all="ignore"):
        scores = predictor.scores(x)
    require(np.isfinite(scores).all(), "the row's values are too large to predict from")
    mean = predictor.loss.mean(scores)[0].tolist()
    contrast, scale = _contrast(model, scores[0])
    found = Explanation(
        prediction=mean[0],
        interval=tuple(model.interval_around(np.array(mean))[0].tolist())
        if model.intervals
        else None,
        score=float(scores[0] @ contrast),
        scale=scale,
        shap=shap_values(model, row) if with_shap else None,
        notes=tuple(concern.text for concern in concerns(model, x)),
    )
    if len(mean) > 1:
        shares = dict(zip(model.schema.target.levels, mean, strict=True))
        likeliest = max(shares, key=shares.__getitem__)
        found = msgspec.structs.replace(found, prediction=likeliest, probabilities=shares)
    if isinstance(predictor, Additive):
        parts = predictor.contributions(x)[0] @ contrast
        added = _attribution(model, float(predictor.intercept @ contrast), parts)
        return msgspec.structs.replace(found, shares=added)
    if isinstance(predictor, RuleBase):
        return _with_rules(found, model, predictor, x, contrast)
    return found


def _contrast(model: Model, scores: Floats) -> tuple[Floats, str]:
    """The weights of the outputs in the score that is explained, and its name."""
    if len(scores) == 1:
        return np.ones(1), language(model).scores[0]
    first, second = np.argsort(-scores, kind="stable")[:2]
    levels, unit = model.schema.target.levels, np.eye(len(scores))
    return unit[first] - unit[second], f"log odds of {levels[first]} against {levels[second]}"


def _with_rules(
    found: Explanation, model: Model, rules: RuleBase, x: Floats, contrast: Floats
) -> Explanation:
    winner, strengths = rules.infer(x)[1], rules.firing(x)[0]
    weights = np.eye(len(strengths))[winner[0]]
    if rules.inference == "average":
        weights = normalised(strengths[:, None], winner)[:, 0]
    features, (intercepts, slopes) = rules.features, rules.consequents
    slopes = contrast @ (weights @ slopes)
    base = float(contrast @ intercepts @ weights + slopes @ features.mean)
    parts = np.bincount(features.owner, slopes * (features.encode(x)[0] - features.mean))
    others = [r for r in np.argsort(-strengths, kind="stable") if strengths[r] and r != winner[0]]
    first, *rest = (Firing(int(r) + 1, float(strengths[r])) for r in (winner[0], *others))
    spoke = {"rule": first, "others": tuple(rest)} if first.strength else {"nearest": first.rule}
    return msgspec.structs.replace(found, shares=_attribution(model, base, parts), **spoke)


def _attribution(model: Model, base: float, parts: np.ndarray) -> Attribution:
    names = (column.name for column in model.schema.inputs)
    return Attribution(base, dict(zip(names, (parts + 0.0).tolist(), strict=True)))


def has_shap() -> bool:
    """The container image leaves it out."""
    return find_spec("shap") is not None


def shap_values(model: Model, row: Floats) -> Attribution:
    """Against the model's background rows, so that every client gets the same values for a row.

    shap is shown coalitions (1 for the row's value, 0 for the background's) and a worth in units of
    `precision`, because its absolute tolerances would take inputs near 1e-12 for equal.
    """
    require(has_shap(), "SHAP values need the shap package, which is not installed here")
    import shap

    scores, centres, unit = model.predictor.scores, background(model), precision(model)
    contrast = _contrast(model, scores(row[None])[0])[0]
    base = float(scores(centres).mean(axis=0) @ contrast)

    def worth(coalitions: Floats) -> Floats:
        mixed = [scores(np.where(coalitions, row, centre)) for centre in centres]
        gain: Floats = (np.mean(mixed, axis=0) @ contrast - base) / unit
        return gain

    # shap samples from numpy's global generator, which is lent to it and then put back.
    state = np.random.get_state()
    np.random.seed(0)
    try:
        explainer = shap.KernelExplainer(worth, np.zeros((1, len(row))))
        values = explainer.shap_values(np.ones(len(row)), nsamples=_COALITIONS, l1_reg=False)
    finally:
        np.random.set_state(state)
    return _attribution(model, base, values * unit)
