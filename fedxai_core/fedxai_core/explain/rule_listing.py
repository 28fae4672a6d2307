"""A rule base in words: all that is needed to work out a prediction by hand."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fedxai_core.explain.blocks import Block, Facts, Grid, RuleText, Section, Steps
from fedxai_core.explain.formulas import Consequents
from fedxai_core.explain.wording import (
    counted,
    exact_text,
    language,
    level_names,
    outcome_text,
    tidy,
    value_text,
)
from fedxai_core.formats import decimal, figure, plural, rounded_to, runs
from fedxai_core.model.file import Model
from fedxai_core.model.partitions import SET_NAMES, Partition
from fedxai_core.model.premises import Condition
from fedxai_core.model.rules import Rule, RuleBase
from fedxai_core.schema import Column


def _crisp_names(column: Column, partition: Partition) -> list[str]:
    shared = [] if partition.shared is None else [value_text(column, partition.shared)]
    return shared + ["missing"] * partition.missing


def _stretch(column: Column, partition: Partition, sets: range) -> str:
    """Neighbouring fuzzy sets, and the values at which they hold by more than half."""
    names, peaks = SET_NAMES[partition.sets][sets.start : sets.stop], partition.peaks
    halfway = [
        rounded_to((a + b) / 2, 1 if column.date else (b - a) / 20) for a, b in pairwise(peaks)
    ]
    low, high = [-np.inf, *halfway, np.inf][sets.start : sets.stop + 1 : len(sets)]
    ends = [value_text(column, end) for end in (low, high) if np.isfinite(end)]
    under, over = ("before", "after") if column.date else ("under", "over")
    if len(ends) == 1:
        ends = [f"{over if sets.start else under} {ends[0]}"]
    values = " to ".join(ends) or "any value"
    if partition.shared is not None and low <= partition.shared <= high:
        values += f", but not {value_text(column, partition.shared)}"
    return f"{f'{names[0]} to {names[-1]}' if len(names) > 2 else ' or '.join(names)} ({values})"


def condition_text(model: Model, rules: RuleBase, condition: Condition) -> str:
    column, partition = model.schema.inputs[condition.input], rules.partitions[condition.input]
    sets = sorted(condition.sets)
    if partition:
        fuzzy, crisp = partition.sets, _crisp_names(column, partition)
        names = [_stretch(column, partition, run) for run in runs([s for s in sets if s < fuzzy])]
        names += [crisp[member - fuzzy] for member in sets if member >= fuzzy]
    else:
        levels = (level_names(column)[member] for member in sets)
        names = [f'"{level}"' if " or " in level else level for level in levels]
    return f"{column.name} is {' or '.join(names)}"


def _about(model: Model, rule: Rule, unit: float) -> str:
    text = f"about {plural(max(rule.rows, 0), counted(model))}"
    if rule.mean is None:
        return text
    label = {"binary": "risk", "classes": "shares"}.get(model.schema.kind)
    mean = outcome_text(model, np.array(rule.mean), 10 * unit)
    return f"{text}, {label or f'mean {language(model).prediction}'} {mean}"


def _ratios_text(model: Model, ratios: list[tuple[str, str]]) -> str:
    listed = "; ".join(map(" ".join, ratios))
    return listed and f"the {language(model).ratio} is {listed}"


def rule_texts(model: Model, rules: RuleBase, consequents: Consequents) -> list[RuleText]:
    """People count rules from 1."""
    weights = {rule.weight for rule in rules.rules}
    # Weights break ties, so they get the digits that tell them apart.
    digits = next(n for n in range(3, 19) if len({figure(w, n) for w in weights}) == len(weights))
    return [
        RuleText(
            index + 1,
            _about(model, rule, consequents.unit)
            + (f", weight {figure(rule.weight, digits)}" if len(weights) > 1 else ""),
            tuple(condition_text(model, rules, condition) for condition in rule.antecedent),
            consequents.formulas(index),
            _ratios_text(model, consequents.ratios(index)),
        )
        for index, rule in enumerate(rules.rules)
    ]


def _input_facts(model: Model, rules: RuleBase, consequents: Consequents) -> Iterator[Facts]:
    features = rules.features
    asked = {condition.input for rule in rules.rules for condition in rule.antecedent}
    missing = {features.first[-1] + n for n, e in enumerate(features.extras) if e.kind == "missing"}
    for index, column in enumerate(model.schema.inputs):
        partition, lists = rules.partitions[index], {}
        if index in asked and partition:
            step = (partition.high - partition.low) / 1e6
            peaks = zip(SET_NAMES[partition.sets], partition.peaks, strict=True)
            lists["peaks"] = [f"{name} {exact_text(column, tidy(p, step))}" for name, p in peaks]
            lists["own sets"] = _crisp_names(column, partition)
        elif index in asked:
            lists["levels"] = list(level_names(column)[: rules.premises.sizes[index]])
        if features.ranges and (span := features.ranges[index]):
            lists["range"] = [f"{exact_text(column, span.low)} to {exact_text(column, span.high)}"]
        lists["if missing"] = [
            f"{consequents.names[j]} = {decimal(consequents.stand_ins[j], 0)}"
            for j in np.flatnonzero(features.owner == index)
            if j not in missing
            and (consequents.used[j] or (index in asked and j < features.first[-1]))
        ]
        if index in asked or consequents.used[features.owner == index].any():
            yield Facts(column.name, {label: items for label, items in lists.items() if items})


def _choice_steps(rules: RuleBase) -> Iterator[str]:
    weighted = len({rule.weight for rule in rules.rules}) > 1
    crisp = any(p and p.size > p.sets for p in rules.partitions)
    yield (
        "Find how far each condition holds. A set holds fully (1) at its peak and falls in a "
        "line to 0 at the next peak; the outer sets stay at 1 beyond theirs. A level holds fully "
        'or not at all. "or" and "to" add the sets they cover. The values in parentheses only '
        "show where a condition holds by more than half."
        + " A value that has its own set is in no other."
        * crisp
    )
    yield (
        'A missing input that has no set or level "missing" counts as its stand-in. For a '
        "category, each level then holds by its stand-in, and other by the rest."
    )
    yield "Multiply a rule's conditions to get its strength. Several rules may hold at once. " + (
        "Take the average of all rules, weighted by strength."
        if rules.inference == "average"
        else f"Take the strongest; a tie goes to {'the highest weight, then ' * weighted}the first."
    )
    if not rules.premises.exhaustive:
        among = " of those with the highest weight" * weighted
        yield (
            f"If none holds, take the nearest rule{among}. "
            "Its distance adds up, over its conditions, the square of the steps from the value to "
            "the nearest peak named, as a share of the steps from the first peak to the last. A "
            f"condition that names a level{' or an own set' * crisp} adds 1 less how far it holds."
        )


def _formula_step(model: Model, rules: RuleBase, consequents: Consequents) -> str:
    names = [name for name, used in zip(consequents.names, consequents.used, strict=True) if used]
    dates = np.array([column.date for column in model.schema.inputs])[rules.features.owner]
    return (
        "Work out the formula, with the stand-ins for a missing input."
        + " A number beyond its range counts as the nearer end." * bool(rules.features.ranges)
        + " A term in [brackets] is 1 if true of the value as given, else 0."
        * any(n.startswith("[") for n in names)
        + " ln is the natural logarithm." * any(name.startswith("ln(") for name in names)
        + " A date counts as its days since 1970." * bool((dates & consequents.used).any())
        + f" The digits shown give it to {decimal(consequents.unit, 0)}." * consequents.rounded
    )


def rule_sections(model: Model, rules: RuleBase) -> list[Section]:
    consequents, sections = Consequents(model, rules), []
    shared: list[Block] = [*consequents.shared_formulas().values()]
    if shared:
        if ratios := [(change, ratio) for ratio, change in consequents.ratios()]:
            header = "Unless a rule changes it", language(model).ratio.capitalize()
            shared.append(Grid([header, *ratios], "<>"))
        sections.append(Section("The formula that all rules share", shared))
    steps = [*_choice_steps(rules)] if any(rule.antecedent for rule in rules.rules) else []
    steps += [_formula_step(model, rules, consequents)] if consequents.used.any() else []
    steps.append(language(model).link)
    sections += [
        Section("Rules", rule_texts(model, rules, consequents)),
        Section("Inputs", list(_input_facts(model, rules, consequents))),
        Section("How to work out a prediction", [Steps(steps)]),
    ]
    return [section for section in sections if section.blocks]
