"""A model's guarantee and measurements in a few lines that are safe to print."""

import math

from fedxai_core.formats import figure, labelled, plural
from fedxai_core.model.file import Estimate, Model, Privacy, Quality
from fedxai_core.model.rules import RuleBase


def _guarantee(privacy: Privacy | None) -> str:
    if privacy is None:
        return "no formal guarantee: it was trained without noise"
    if privacy.epsilon is None:
        return "no formal guarantee: an exact job masks each client's part but adds no noise"
    return (
        f"epsilon {figure(privacy.epsilon, 3)}, delta {privacy.delta:g}, per {privacy.unit}, "
        f"even if {privacy.colluders} of {privacy.smallest_cohort} clients side with the aggregator"
    )


def _holdout(quality: Quality | None) -> list[str]:
    if quality is None:
        return labelled("Holdout", "not measured: there is none, or it is too small to tell")
    rmse, baseline = (figure(math.sqrt(max(e, 0)), 3) for e in (quality.mse, quality.baseline_mse))
    margin = f" +- {figure(quality.margin, 2)} from noise" if quality.margin else ""
    rows = f"{'about ' if quality.margin else ''}{plural(max(quality.rows, 0), 'row')}"
    return [
        *labelled("Holdout", f"RMSE {rmse}, against {baseline} for predicting the mean ({rows})"),
        *labelled("", f"MSE {figure(quality.mse)}{margin}, against {figure(quality.baseline_mse)}"),
    ]


def _estimate(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} (95% interval {estimate.low:.3f} to {estimate.high:.3f})"


def summary(model: Model) -> str:
    """What the model is, what it guarantees, and what was measured of it."""
    predictor, privacy = model.predictor, model.privacy
    size = plural(len(predictor.rules), "rule") if isinstance(predictor, RuleBase) else "a network"
    about = "about " if privacy and privacy.epsilon else ""
    lines = labelled(
        "Model",
        f"{model.schema.target.name} from {plural(len(model.schema.inputs), 'input')}: {size} "
        f"({model.method}), trained on {about}{plural(max(model.rows, 0), 'row')}",
    )
    lines += labelled("Privacy", _guarantee(privacy)) + _holdout(model.quality)
    if model.leakage:
        auc = _estimate(model.leakage.auc)
        lines += labelled("Leakage", f"membership attack AUC {auc}; guessing gives 0.5")
    for note in model.notes:
        lines += labelled("Note", note)
    return "\n".join(lines)
