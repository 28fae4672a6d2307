"""A model's rules in words, in the data's own names and units. Every line is safe to print."""

import math
from collections.abc import Sequence

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.formats import decimal, figure, flow, labelled, plural, rounded_to, safe
from fedxai_core.model.file import Model
from fedxai_core.model.rules import SET_NAMES, Condition, Rule, RuleBase
from fedxai_core.schema import Column, fold


def _spans(rules: RuleBase) -> Floats:
    """How far each feature ranges over the bulk of the data."""
    spans = np.array([p.high - p.low if p else 1.0 for p in rules.partitions])
    return spans[rules.features.owner]


def precision(model: Model) -> float:
    """The last digit worth showing of a prediction: about a thousandth of the target's spread."""
    predictor = model.predictor
    at_centres = predictor.predict(model.centres)
    size = float(np.abs(at_centres).max(initial=0))
    spreads = [float(at_centres.std()) if len(at_centres) else 0.0]
    if model.quality:
        spreads.append(math.sqrt(max(model.quality.baseline_mse, 0)))
    if isinstance(predictor, RuleBase):
        slopes = np.array([rule.coefficients for rule in predictor.rules])
        spreads.append(float(np.linalg.norm(slopes * _spans(predictor) / 4, axis=1).max()))
    spread = min((s for s in spreads if size * 1e-12 < s < math.inf), default=size or 1)
    return float(10.0 ** math.floor(math.log10(spread / 300)))


def condition_text(model: Model, rules: RuleBase, condition: Condition) -> str:
    column, partition = model.schema.inputs[condition.input], rules.partitions[condition.input]
    names = SET_NAMES[partition.sets] if partition else level_names(column)
    sets = sorted(condition.sets)
    if partition and len(sets) > 2 and sets[-1] - sets[0] < len(sets):
        return safe(f"{column.name} is {names[sets[0]]} to {names[sets[-1]]}")
    return safe(f"{column.name} is {' or '.join(names[member] for member in sets)}")


def level_names(column: Column) -> tuple[str, ...]:
    """The last stands for all unlisted levels."""
    return (*column.levels, "(unlisted)" if "other" in map(fold, column.levels) else "other")


def _terms(model: Model, rules: RuleBase, rule: Rule, unit: float) -> list[str]:
    """The consequent, with the fewest digits that keep it within half a `unit`.

    That holds up to two spans from each input's mean. The intercept makes up for the rounding
    at the mean, so that an input far from zero needs no more digits than one near it.
    """
    names = [
        safe(f"[{column.name} is {level}]" if column.levels else column.name)
        for column in model.schema.inputs
        for level in column.levels or [""]
    ]
    step = unit / (len(names) + 1)
    reach = np.array([2 if p else 1 for p in rules.partitions])[rules.features.owner]
    steps = step / (reach * _spans(rules))
    slopes = np.array(list(map(rounded_to, rule.coefficients, steps)))
    intercept = rule.intercept + (rule.coefficients - slopes) @ rules.features.mean
    return [decimal(intercept, step)] + [
        f"{'-' if slope < 0 else '+'} {decimal(abs(slope), 0)} * {name}"
        for slope, name in zip(slopes, names, strict=True)
        if slope
    ]


def rule_text(model: Model, rules: RuleBase, index: int, unit: float) -> list[str]:
    """One rule. People count rules from 1."""
    rule = rules.rules[index]
    about = f"about {plural(max(rule.rows, 0), 'row')}"
    if len({other.weight for other in rules.rules}) > 1:
        about += f", weight {figure(rule.weight, 6)}"
    lines = [f"Rule {index + 1} ({about})"]
    conditions = [condition_text(model, rules, condition) for condition in rule.antecedent]
    for place, condition in enumerate(conditions):
        lines += labelled("  AND" if place else "  IF", condition, 7)
    start = f"  {'THEN' if conditions else 'ALWAYS'} {safe(model.schema.target.name)} ="
    return lines + flow(start, _terms(model, rules, rule, unit), 7)


def _input_lines(model: Model, rules: RuleBase, unit: float) -> list[str]:
    used = {condition.input for rule in rules.rules for condition in rule.antecedent}
    names = [safe(column.name) for column in model.schema.inputs]
    width = min(max(map(len, names)), 30)
    steepest = np.abs([rule.coefficients for rule in rules.rules]).max(axis=0)
    # A mean needs the digits that the predictions need, and enough to place it among the sets.
    steps = 1 / np.maximum(steepest * 2 * len(steepest) / unit, 1e4 / _spans(rules))
    all_means = np.array(list(map(decimal, rules.features.mean, steps)))
    lines = []
    for place, (column, partition) in enumerate(
        zip(model.schema.inputs, rules.partitions, strict=True)
    ):
        means = all_means[rules.features.owner == place]
        if partition is None:
            shares = zip(column.levels, means, strict=True)
            parts = ["if missing", *_listed([f"{safe(n)} {m}" for n, m in shares])]
        else:
            step = (partition.high - partition.low) / 1e6
            peaks = np.linspace(partition.low, partition.high, partition.sets)
            sets = zip(SET_NAMES[partition.sets], peaks, strict=True)
            parts = [f"{name} {decimal(peak, step)}" for name, peak in sets if place in used]
            parts = _listed([*parts, f"if missing {means[0]}"])
        lines += flow(f"  {names[place]:{width}} ", parts, width + 4)
    return lines


def _listed(parts: Sequence[str]) -> list[str]:
    return [f"{part}," for part in parts[:-1]] + [parts[-1]]


def _legend(rules: RuleBase, unit: float) -> str:
    text = ""
    if len(rules.rules) > 1:
        weighted = len({rule.weight for rule in rules.rules}) > 1
        heaviest = "the highest weight, then " if weighted else ""
        text = (
            "A set holds fully (1) at its peak and falls in a line to 0 at the next peak; the "
            'outer sets stay at 1 beyond theirs. A level holds fully or not at all. "or" and "to" '
            "add the sets they cover, and AND multiplies: that is a rule's strength. "
            + (
                "The prediction is the average of all rules, weighted by strength. "
                if rules.inference == "average"
                else f"The strongest rule predicts; a tie goes to {heaviest}the first. "
            )
            + f"If none holds, {heaviest}the rule with the nearest peaks predicts. "
        )
    if any(rules.features.levels):
        text += "A term in [brackets] is 1 if true, else 0. "
    return f"{text}The digits shown give predictions to {decimal(unit, 0)}."


def rule_lines(model: Model) -> list[str]:
    """All that is needed to predict by hand. Empty for a model without rules."""
    rules = model.predictor
    if not isinstance(rules, RuleBase):
        return []
    unit = precision(model)
    lines = []
    for index in range(len(rules.rules)):
        lines += [*rule_text(model, rules, index, unit), ""]
    lines += ["Inputs: where each fuzzy set peaks, and what stands in for a missing value"]
    return [*lines, *_input_lines(model, rules, unit), "", *labelled("", _legend(rules, unit), 0)]
