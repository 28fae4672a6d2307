"""One prediction in words: the arithmetic that gives it, and each input's part in it."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.explain.additive_listing import added
from fedxai_core.explain.attribution import Explanation
from fedxai_core.explain.blocks import Block, Caution, Formula, Grid, Section
from fedxai_core.explain.formulas import Consequents
from fedxai_core.explain.rule_listing import rule_texts
from fedxai_core.explain.wording import language, outcome_text, precision, ratio_text, value_text
from fedxai_core.formats import figure, fixed, percent
from fedxai_core.model.additive import Additive, firing
from fedxai_core.model.file import Model
from fedxai_core.model.intervals import COVERAGE
from fedxai_core.model.rules import RuleBase

# Where only the strongest counts, the rest are shown for comparison.
_RIVALS = 5


def value_texts(model: Model, row: Floats) -> dict[str, str]:
    """A row of `Table.inputs` by name, as the model understood it."""
    return {c.name: value_text(c, value) for c, value in zip(model.schema.inputs, row, strict=True)}


def importance_texts(model: Model, importance: Mapping[str, float]) -> dict[str, str]:
    unit, risks = precision(model), model.predictor.loss.categorical
    return {
        name: percent(round(value, 4)) if risks else outcome_text(model, value, unit)
        for name, value in importance.items()
    }


def importance_section(model: Model, importance: Mapping[str, float]) -> Section:
    texts, largest = importance_texts(model, importance), max(importance.values()) or 1
    rows = [(name, texts[name], "#" * round(30 * v / largest)) for name, v in importance.items()]
    grid = Grid([("Input", "Moves it by", ""), *rows], "<><")
    return Section("How far each input moves the prediction, on average", [grid])


def headline(model: Model, explanation: Explanation) -> str:
    shares = explanation.probabilities
    mean = np.array(list(shares.values()) if shares else explanation.prediction)
    unit = precision(model)
    text = f"Predicted {language(model).prediction}: {outcome_text(model, mean, unit)}"
    if explanation.interval:
        low, high = (fixed(end, 10 * unit) for end in explanation.interval)
        text += f" ({COVERAGE:.0%} of such rows lie from {low} to {high})"
    return text


def _strengths(model: Model, rules: RuleBase, row: Floats, explanation: Explanation) -> Grid:
    assert explanation.rule
    averaged, unit = rules.inference == "average", precision(model)
    sets = rules.premises.memberships(row[None], range(len(row)))
    intercepts, slopes = rules.consequents
    scores = (intercepts + slopes @ rules.features.encode(row[None])[0]).T
    names = language(model).scores if averaged else ()
    rows = [("Rule", "Its conditions hold by", "Strength", *names)]
    for held in (explanation.rule, *explanation.others[: None if averaged else _RIVALS]):
        conditions = rules.rules[held.rule - 1].antecedent
        degrees = " * ".join(figure(sets[c.input][list(c.sets)].sum(), 3) for c in conditions)
        own = (fixed(score, unit) for score in scores[held.rule - 1][: len(names)])
        rows.append((str(held.rule), degrees, figure(held.strength, 3), *own))
    used = "are averaged by strength" if averaged else "compete, and only the strongest is used"
    return Grid(rows, "<<>" + ">" * len(names), f"The rules that hold {used}.")


def _rule_working(
    model: Model, rules: RuleBase, row: Floats, explanation: Explanation
) -> Iterator[Block]:
    consequents = Consequents(model, rules)
    index = (explanation.rule.rule if explanation.rule else explanation.nearest or 0) - 1
    if explanation.rule:
        if rules.rules[index].antecedent:
            yield _strengths(model, rules, row, explanation)
        yield rule_texts(model, rules, consequents)[index]
    encoded = rules.features.encode(row[None])[0]
    shown = np.where(encoded == rules.features.mean, consequents.stand_ins, encoded)
    values = [f"({figure(v, 9)})" if v < 0 else figure(v, 9) for v in shown]
    for place, extra in enumerate(rules.features.extras, rules.features.first[-1]):
        if extra.kind == "log" and not np.isnan(row[extra.input]):
            values[place] = f"ln({values[rules.features.first[extra.input]]})"
    intercepts, slopes = rules.consequents
    scores = intercepts[:, index] + slopes[:, index] @ encoded
    worked = [
        (formula, consequents.shared[output] @ encoded)
        for output, formula in consequents.shared_formulas(values).items()
    ]
    yield f"The formula of rule {index + 1}, with this row's values:"
    for formula, total in (*worked, *zip(consequents.formulas(index, values), scores, strict=True)):
        yield Formula(formula.left, (*formula.terms, f"= {fixed(total, consequents.unit)}"))


def _additive_working(model: Model, additive: Additive, row: Floats) -> Iterator[Block]:
    """For classes, it is that of the likeliest."""
    x, unit = row[None], precision(model)
    scores = additive.scores(x)[0]
    output = int(scores.argmax())
    name = language(model).scores[output]
    rows = [("Rules for", "Strength * number", "Adds")]
    rows.append(("(starting point)", "", fixed(additive.intercept[output], unit)))
    fired = firing([term.axes for term in additive.terms], x)
    for term, corners, effect in zip(additive.terms, fired, additive.effects(x), strict=True):
        values = term.values[..., output].ravel()
        products = (
            f"{figure(strength[0], 3)} * {added(values[cell[0]], unit).removeprefix('+')}"
            for cell, strength in corners
            if strength[0]
        )
        inputs = " AND ".join(model.schema.inputs[index].name for index in term.inputs)
        rows.append((inputs, " + ".join(products), fixed(effect[0, output], unit, "+")))
    yield Grid([*rows, (f"= {name}", "", fixed(scores[output], unit))], "<<>")


def _parts(model: Model, row: Floats, explanation: Explanation) -> Iterator[Block]:
    unit, ratio, values = precision(model), language(model).ratio, value_texts(model, row)
    shown = {"Share": explanation.shares, "SHAP": explanation.shap}
    columns = {title: found for title, found in shown.items() if found}
    leading = next(iter(columns.values())).parts
    table = [
        ("Input", "Value", *columns, ratio.capitalize()),
        ("(base)", "", *(fixed(found.base, unit) for found in columns.values()), ""),
    ]
    for name in sorted(leading, key=lambda name: -abs(leading[name])):
        parts = (fixed(found.parts[name], unit, "+") for found in columns.values())
        table.append((name, values[name], *parts, ratio_text(leading[name])))
    total = fixed(explanation.score, unit)
    table.append((f"= {explanation.scale}", "", *[total] * len(columns), ""))
    width = 2 + len(columns) + bool(ratio)
    yield Grid([line[:width] for line in table], "<" + ">" * (width - 1))
    if isinstance(model.predictor, Additive):
        yield "A share is exact: the input's own rules, and half of each pair that it is in."
    elif explanation.shares:
        yield (
            "The base of the shares is the formula's value at the inputs' means. A share is what "
            "the input's terms add by differing from their means."
        )
    if explanation.shap:
        yield "SHAP starts from the mean at typical rows" + (
            ", and also credits an input for its part in choosing a rule."
            if isinstance(model.predictor, RuleBase)
            else "."
        )


def explanation_sections(model: Model, row: Floats, explanation: Explanation) -> list[Section]:
    """`explanation` is what `explain` gave for `row`."""
    predictor = model.predictor
    working: list[Block] = [Caution(f"{note}.") for note in explanation.notes]
    if isinstance(predictor, RuleBase):
        working += _rule_working(model, predictor, row, explanation)
    elif isinstance(predictor, Additive):
        working += _additive_working(model, predictor, row)
    if explanation.score != explanation.prediction:
        working.append(language(model).link)
    sections = [Section(headline(model, explanation), working)]
    if explanation.shares or explanation.shap:
        sections.append(Section("Each input's part", list(_parts(model, row, explanation))))
    return sections
