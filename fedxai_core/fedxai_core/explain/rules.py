"""Any model's rules, in the data's own names and units."""

from typing import Any

from fedxai_core.choices.formula_text import formula_of
from fedxai_core.explain.additive_listing import additive_sections
from fedxai_core.explain.blocks import Formula, RuleText, Section, lines
from fedxai_core.explain.effects import global_importance
from fedxai_core.explain.rule_listing import rule_sections
from fedxai_core.explain.summary import summary
from fedxai_core.model.additive import Additive
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase


def _derived(model: Model) -> list[Section]:
    formulas = [f"{c.name} = {formula_of(c)}" for c in model.schema.columns if c.derived]
    note = "A result that is not finite is missing."
    note += " log is the natural logarithm." * any("log(" in formula for formula in formulas)
    return [Section("Derived columns", [*formulas, note])] if formulas else []


def listing(model: Model) -> list[Section]:
    """All that is needed to predict by hand. Empty for a network."""
    predictor, sections = model.predictor, _derived(model)
    if isinstance(predictor, RuleBase):
        return sections + rule_sections(model, predictor)
    return sections + additive_sections(model, predictor) if isinstance(predictor, Additive) else []


def rule_lines(model: Model) -> list[str]:
    """`listing`, for a terminal. Every line is safe to print."""
    return lines(listing(model))


def overview(model: Model) -> dict[str, Any]:
    """What a program would show of a model, ready for JSON.

    `rules` has a rule base's rules by number, and `shared` the formulas that they refer to.
    `listing` is the whole text of any model's rules.
    """
    sections = listing(model)
    blocks = [block for section in sections for block in section.blocks]
    rules = {block.number: str(block) for block in blocks if isinstance(block, RuleText)}
    return {
        "schema": model.schema,
        "rules": rules,
        "shared": [str(block) for block in blocks if rules and isinstance(block, Formula)],
        "listing": "\n".join(lines(sections)),
        "importance": global_importance(model),
        "privacy": model.privacy,
        "quality": model.quality,
        "summary": summary(model),
    }
