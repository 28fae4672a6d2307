"""Explanations in words. Every line is safe to print."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.explain.attribution import Explanation, Firing
from fedxai_core.explain.rules import condition_text, level_names, precision, rule_text
from fedxai_core.explain.summary import summary
from fedxai_core.formats import aligned, figure, labelled, plural, safe
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase


def fixed(number: float, unit: float, sign: str = "") -> str:
    """With as many decimals as `unit` has, so that a column of numbers lines up."""
    places = max(0, -round(math.log10(unit)))
    return f"{number:{sign}z.{places}f}" if places < 9 else f"{number:{sign}z.4e}"


def value_texts(model: Model, row: Floats) -> list[str]:
    """A row of `Table.inputs`, as the model understood it."""
    return [
        "missing"
        if np.isnan(value)
        else level_names(column)[int(value)]
        if column.levels
        else figure(value, 15)
        for column, value in zip(model.schema.inputs, row, strict=True)
    ]


def overview(model: Model) -> dict[str, Any]:
    """What a program would show of a model, ready for JSON. Rules count from 1."""
    rules, unit, texts = model.predictor, precision(model), {}
    if isinstance(rules, RuleBase):
        for index in range(len(rules.rules)):
            lines = rule_text(model, rules, index, unit)[1:]
            texts[index + 1] = " ".join(word for line in lines for word in line.split())
    return {
        "schema": model.schema,
        "rules": texts,
        "privacy": model.privacy,
        "quality": model.quality,
        "summary": summary(model),
    }


def importance_lines(model: Model, importance: Mapping[str, float]) -> list[str]:
    unit, largest = precision(model), max(importance.values()) or 1
    rows = [
        (f"  {name}", fixed(value, unit), "#" * round(30 * value / largest))
        for name, value in importance.items()
    ]
    title = f"How far each input moves {safe(model.schema.target.name)}, on average"
    return [title, *aligned(rows, "<><")]


def _rule_lines(model: Model, rules: RuleBase, row: Floats, rule: Firing) -> list[str]:
    title, *lines = rule_text(model, rules, rule.rule - 1, precision(model))
    if rule.strength:
        title += f" holds with strength {figure(rule.strength, 2)}"
    else:
        title = f"No rule holds, so the row is unlike the training rows. {title} stands in"
    sets = rules.premises().memberships(rules.features.encode(row[None]), range(len(row)))
    degrees = []
    for condition in rules.rules[rule.rule - 1].antecedent:
        degree = sets[condition.input][list(condition.sets)].sum()
        degrees.append((f"    {condition_text(model, rules, condition)}", f"{degree:z.2f}"))
    heading = ["  How far each condition holds"] if degrees else []
    return [title, *lines, *heading, *aligned(degrees, "<>")]


def explanation_lines(model: Model, row: Floats, explanation: Explanation) -> list[str]:
    unit, rules = precision(model), model.predictor
    prediction = fixed(explanation.prediction, unit)
    lines = [f"Predicted {safe(model.schema.target.name)}: {prediction}", ""]
    legend = []
    if isinstance(rules, RuleBase) and explanation.rule:
        lines += _rule_lines(model, rules, row, explanation.rule)
        averaged = rules.inference == "average"
        if others := explanation.others:
            named = [f"rule {other.rule} ({figure(other.strength, 2)})" for other in others[:5]]
            named += [plural(len(others) - 5, "weaker rule")] if len(others) > 5 else []
            verb = "Averaged with" if averaged else "Weaker, and not used:"
            lines += labelled("", f"{verb} {', '.join(named)}", 2)
        lines.append("")
        legend += labelled(
            "Share",
            f"the base is the value of the {'averaged rules' if averaged else 'rule'} at the "
            "inputs' means; a share is a coefficient times the input's distance from its mean",
            7,
        )
    if explanation.shap:
        legend += labelled(
            "SHAP",
            f"the base is the mean prediction at the {plural(len(model.centres), 'centre')} that "
            "the job released; an input is also credited for its part in choosing a rule"
            if explanation.rule
            else "the base is the mean prediction at the centres that the job released",
            7,
        )
    shown = {"Share": explanation.shares, "SHAP": explanation.shap}
    columns = {title: found for title, found in shown.items() if found}
    leading = list(columns.values())[-1].parts
    values = dict(zip(leading, value_texts(model, row), strict=True))
    table = [
        ("Input", "Value", *columns),
        ("(base)", "", *(fixed(found.base, unit) for found in columns.values())),
    ]
    for name in sorted(leading, key=lambda name: -abs(leading[name])):
        parts = (fixed(found.parts[name], unit, "+") for found in columns.values())
        table.append((name, values[name], *parts))
    table.append(("(prediction)", "", *[prediction] * len(columns)))
    return [*lines, *aligned(table, "<>" + ">" * len(columns)), "", *legend]
