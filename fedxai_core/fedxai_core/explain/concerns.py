"""The rows whose predictions deserve doubt, and why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Bools, Floats, Ints
from fedxai_core.explain.wording import filter_text, level_names, value_text
from fedxai_core.formats import runs
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase
from fedxai_core.schema import Column, sources_of
from fedxai_core.tables import Table
from fedxai_core.tables.passing import passing

_EXAMPLES = 3


class Concern(NamedTuple):
    """`text` holds for each of `rows`, which count from 0."""

    text: str
    rows: Ints

    def __str__(self) -> str:
        """It names every row, counting from 1."""
        stretches = runs(self.rows + 1)
        listed = ", ".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in stretches)
        return f"{self.text} (row{'s' * (len(self.rows) > 1)} {listed})"


def outside(model: Model, x: Floats) -> Bools:
    """Which of the values `x` are numbers beyond the model's range, or levels it does not list."""
    levels = np.array(model.schema.levels)
    unlisted: Bools = (levels > 0) & (x == levels)
    return model.predictor.features.outside(x) | unlisted


def _examples(table: Table | None, column: Column, rows: Ints) -> str:
    if table is None:
        return ""
    cells = table[column.sources[0].name][rows[:100]]
    texts = list(dict.fromkeys(text[:60] for text in cells.texts()))
    return f", such as {', '.join(map(repr, texts[:_EXAMPLES]))}"


def unreadable(model: Model, table: Table) -> Iterator[Concern]:
    """Cells that are not blank, not a missing marker of the model's, and cannot be parsed."""
    schema = model.schema
    for column in sources_of(filter(None, (*schema.inputs, schema.exposure))):
        if column.name not in table or column.levels:
            continue
        if len(rows := np.flatnonzero(table[column.name].unparsed(column))):
            examples = _examples(table, column, rows)
            yield Concern(f"{column.name} is not a {column.kind}{examples}", rows)


def excluded(model: Model, table: Table) -> Iterator[Concern]:
    """Rows that fail the training job's filter, as far as the table has its columns."""
    for test in model.filter:
        if test.column in table and not (passes := passing(table, [test], model.schema)).all():
            text = f"the model was trained only where {filter_text([test])}, which does not hold"
            yield Concern(text, np.flatnonzero(~passes))


def concerns(model: Model, x: Floats, table: Table | None = None) -> Iterator[Concern]:
    """Of rows laid out like `Rows.x`. With the `table` that they came from, cells are quoted."""
    predictor, beyond = model.predictor, outside(model, x)
    if table is not None:
        yield from excluded(model, table)
    for index in np.flatnonzero(beyond.any(axis=0)).tolist():
        column, rows = model.schema.inputs[index], np.flatnonzero(beyond[:, index])
        if column.levels:
            examples, other = _examples(table, column, rows), level_names(column)[-2]
            text = f'has an unlisted level{examples}, which counts as "{other}"'
        else:
            span = predictor.features.ranges[index]
            assert span
            low, high = (value_text(column, end) for end in (span.low, span.high))
            text = f"is outside the model's range of {low} to {high}"
            # A shared value at an end has terms of its own, which a value beyond it does not get.
            shared = predictor.features.extra(index, "shared")
            if not (shared and shared.value in (span.low, span.high)):
                text += ", and counts as the nearer end"
        yield Concern(f"{column.name} {text}", rows)
    if isinstance(predictor, RuleBase) and len(rows := np.flatnonzero(predictor.uncovered(x))):
        yield Concern("no rule holds, so the formula of the nearest rule is used", rows)
    if len(rows := np.flatnonzero(np.isnan(x).all(axis=1))):
        yield Concern("there is no input at all, as in a row of units", rows)
