"""A model's guarantee and measurements in a few lines that are safe to print."""

from fedxai_core.explain.wording import counted, filter_text, language
from fedxai_core.formats import decimal, figure, labelled, plural
from fedxai_core.model.additive import Additive
from fedxai_core.model.file import Model, Privacy
from fedxai_core.model.quality import Measure
from fedxai_core.model.rules import RuleBase


def measure_text(measure: Measure) -> str:
    """Its name, its value and its 95% margin. Version 1 has no margin for an exact job."""
    step = min(abs(measure.value) / 100, measure.margin or abs(measure.value))
    margin = f" +- {figure(measure.margin, 2)}" if measure.margin else ""
    return f"{measure.label} {decimal(measure.value, step)}{margin}"


def size_text(model: Model) -> str:
    predictor = model.predictor
    if isinstance(predictor, RuleBase):
        return plural(len(predictor.rules), "rule")
    if isinstance(predictor, Additive):
        curves, pairs = len(predictor.curves), len(predictor.pairs)
        return plural(curves, "curve") + f" and {plural(pairs, 'pair')}" * bool(pairs)
    return "a network"


def guarantee_text(privacy: Privacy | None) -> str:
    if privacy is None:
        return "no formal guarantee: it was made without noise"
    if privacy.epsilon is None:
        return "no formal guarantee: an exact job masks each client's part but adds no noise"
    return (
        f"epsilon {figure(privacy.epsilon, 3)}, delta {privacy.delta:g}, per {privacy.unit}, "
        f"even if {privacy.colluders} of {privacy.smallest_cohort} clients side with the aggregator"
    )


def _holdout(model: Model, about: str) -> list[str]:
    if (quality := model.quality) is None:
        return ["not measured: there is none, or it is too small to tell"]
    first, *rest = (
        f"{measure_text(measure)}, against {figure(measure.baseline, 3)}"
        for measure in quality.measures
    )
    rows = f"{about}{plural(max(quality.rows, 0), counted(model))}"
    margins = "; 95% margin" if quality.headline.margin else ""
    return [f"{first} for predicting {language(model).baseline} ({rows}{margins})", *rest]


def summary_facts(model: Model) -> list[tuple[str, str]]:
    """What the model is, what it guarantees, and what was measured of it, each with a label."""
    about = "about " if model.privacy and model.privacy.epsilon else ""
    rows = f"{about}{plural(max(model.rows, 0), counted(model, total=True))}"
    what = (
        f"{language(model).prediction} from {plural(len(model.schema.inputs), 'input')}: "
        f"{size_text(model)} ({model.method}), trained on {rows}"
    )
    facts = [("Model", what)]
    if model.filter:
        facts.append(("Rows", f"trained and measured only where {filter_text(model.filter)}"))
    facts.append(("Privacy", guarantee_text(model.privacy)))
    facts += [("" if n else "Holdout", text) for n, text in enumerate(_holdout(model, about))]
    if model.leakage:
        auc = model.leakage.auc
        found = f"{auc.value:.3f} (95% interval {auc.low:.3f} to {auc.high:.3f})"
        facts.append(("Leakage", f"overfitting check: AUC {found}; guessing gives 0.5"))
    return facts + [("Note", note) for note in model.notes]


def summary(model: Model) -> str:
    """`summary_facts`, for a terminal."""
    return "\n".join(line for fact in summary_facts(model) for line in labelled(*fact))
