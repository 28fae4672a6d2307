"""Rules that add up, in words: all that is needed to work out a prediction by hand."""

from collections.abc import Iterator

from fedxai_core.explain.blocks import Block, Formula, Grid, Section, Steps
from fedxai_core.explain.wording import (
    counted,
    exact_text,
    language,
    level_names,
    precision,
    ratio_text,
    tidy,
)
from fedxai_core.formats import decimal
from fedxai_core.model.additive import Additive, Axis, Term
from fedxai_core.model.file import Model


def _set_names(model: Model, axis: Axis, prefix: str = "") -> list[str]:
    column = model.schema.inputs[axis.input]
    if axis.levels:
        return list(level_names(column))
    return [*(f"{prefix}{exact_text(column, peak)}" for peak in axis.peaks), "missing"]


def _axis_name(model: Model, axis: Axis) -> str:
    return model.schema.inputs[axis.input].name + " (log scale)" * axis.log


def added(number: float, unit: float) -> str:
    """What a rule adds, with its sign."""
    return f"{'+' * bool(number > 0)}{decimal(tidy(number, unit / 100), 0)}"


def _curve(model: Model, term: Term, unit: float) -> Grid:
    words, (axis,) = language(model), term.axes
    header = [f"IF {_axis_name(model, axis)} is", *(f"THEN {name}" for name in words.scores)]
    rows = [[*header, *[words.ratio] * bool(words.ratio), f"{counted(model)}s"]]
    names = _set_names(model, axis, "about ")
    for name, values, count in zip(names, term.values, term.rows, strict=True):
        ratio = [ratio_text(values[0])] if words.ratio else []
        behind = f"{count:,.0f}" if count >= 1 else "few"
        rows.append([name, *(added(value, unit) for value in values), *ratio, behind])
    return Grid(rows, "<" + ">" * (len(rows[0]) - 1))


def _tables(model: Model, term: Term, unit: float) -> Iterator[Grid]:
    """The input with more sets runs down, since a page has more room that way."""
    turned = term.axes[1].sets > term.axes[0].sets
    down, across = term.axes[:: -1 if turned else 1]
    values = term.values.swapaxes(0, 1) if turned else term.values
    for output, score in enumerate(language(model).scores):
        rows = [["", *_set_names(model, across)]]
        for name, line in zip(_set_names(model, down), values[..., output], strict=True):
            rows.append([name, *(added(value, unit) for value in line)])
        title = (
            f"IF {_axis_name(model, down)} is as on the left AND {_axis_name(model, across)} is "
            f"as on top THEN {score}"
        )
        yield Grid(rows, "<" + ">" * across.sets, title)


def additive_sections(model: Model, additive: Additive) -> list[Section]:
    unit, words = precision(model), language(model)
    start: list[Block] = [
        Formula(name, (decimal(tidy(value, unit / 100), 0),))
        for name, value in zip(words.scores, additive.intercept, strict=True)
    ]
    if words.ratio:
        start.append(f"Each {words.ratio} below is against this starting point.")
    axes = [axis for term in additive.terms for axis in term.axes]
    steps = [
        'Find how far each rule holds. "About" a value holds fully (1) at that value and falls in '
        "a line to 0 at the next one listed; the first and the last stay at 1 beyond theirs. A "
        "level, or missing, holds fully or not at all."
        + " On a log scale, the line is straight in the logarithm." * any(a.log for a in axes)
        + " AND multiplies." * bool(additive.pairs),
        "To the starting point, add each rule's number times how far it holds.",
        words.link,
    ]
    curves = sorted(additive.curves, key=lambda term: -term.importance)
    pairs = sorted(additive.pairs, key=lambda term: -term.importance)
    sections = [
        Section("Starting point", start),
        Section("Rules for one input", [_curve(model, term, unit) for term in curves]),
        Section("Rules for a pair", [g for term in pairs for g in _tables(model, term, unit)]),
        Section("How to work out a prediction", [Steps(steps)]),
    ]
    return [section for section in sections if section.blocks]
