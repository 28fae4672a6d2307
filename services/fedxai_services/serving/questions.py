"""What a caller may ask of a model, what it is answered, and how the API describes both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
from fastapi import HTTPException

from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.explain.attribution import Explanation, explain
from fedxai_core.explain.concerns import concerns, unreadable
from fedxai_core.explain.effects import typical_row
from fedxai_core.explain.predictions import predict
from fedxai_core.explain.rules import overview
from fedxai_core.explain.wording import value_text
from fedxai_core.model.file import Model
from fedxai_core.model.network import Network
from fedxai_core.schema import Column, sources_of
from fedxai_core.tables import Table
from fedxai_core.tables.memory import as_table
from fedxai_services.serving.drift import Drift

REQUEST_ROWS = 10_000
EXPLAINED_ROWS = 1000
SHAP_ROWS = 10

Record = dict[str, int | float | str | bool | None]


class Question(Value, frozen=True):
    """Each row names every input. null is a missing value, and other names are ignored.

    `explain` adds each row's explanation, and `shap` adds it with SHAP values. `interval` adds the
    ends of a number's 90% prediction interval.
    """

    rows: Annotated[list[Record], msgspec.Meta(min_length=1)]
    explain: bool = False
    shap: bool = False
    interval: bool = False


class Prediction(Value, frozen=True, gc=False, omit_defaults=True):
    """`rule` counts from 1, and is null unless one rule that holds speaks for the row. Classes
    have `probabilities`. `expected` is an amount's prediction times the row's exposure."""

    prediction: float | str | None
    rule: int | None
    probabilities: dict[str, float] | None = None
    expected: float | None = None
    low: float | None = None
    high: float | None = None
    explanation: Explanation | None = None


class Answer(Value, frozen=True):
    """`model` is the SHA-256 of the model file. `rules` has the text of the rules that spoke, and
    `shared` the formulas that they refer to. `notes` name every row that they concern, from 1."""

    model: str
    predictions: list[Prediction]
    rules: dict[int, str]
    shared: list[str]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Served:
    model: Model
    sha256: str
    drift: Drift

    @cached_property
    def overview(self) -> dict[str, Any]:
        return overview(self.model)

    @cached_property
    def example(self) -> Record:
        """A row of typical values, made up from the model. It knows none for a column that only
        goes into derived ones."""
        inputs = self.model.schema.inputs
        pairs = zip(inputs, typical_row(self.model).tolist(), strict=True)
        typical = {c.name: v if c.kind == "number" else value_text(c, v) for c, v in pairs}
        return {column.name: typical.get(column.name) for column in sources_of(inputs)}

    def read(self, rows: list[Record]) -> tuple[Floats, Table]:
        """Unlike a file, a request is refused for a cell that cannot be read."""
        table = as_table(rows, self.model.schema)
        faults = "; ".join(map(str, unreadable(self.model, table)))
        require(not faults, f"{faults}. Leave a missing value empty, or give null")
        return table.inputs(self.model.schema), table

    def answer(self, question: Question) -> bytes:
        model, explained = self.model, question.explain or question.shap
        sampled = question.shap or (explained and isinstance(model.predictor, Network))
        most = SHAP_ROWS if sampled else EXPLAINED_ROWS if explained else REQUEST_ROWS
        if (count := len(question.rows)) > most:
            what = " with SHAP values" if sampled else " with explanations" * explained
            raise HTTPException(413, f"{count:,} rows is over the limit of {most:,}{what}")
        x, table = self.read(question.rows)
        found = predict(model, x)
        arrays = found.columns(table.exposure(model.schema), question.interval)
        # In JSON, NaN becomes null.
        columns = {name: values.tolist() for name, values in arrays.items()}
        rules = [rule or None for rule in found.rules.tolist()]
        nothing = [None] * count
        levels = model.schema.target.levels if model.schema.kind == "classes" else ()
        predictions = map(
            Prediction,
            columns["prediction"],
            rules,
            [dict(zip(levels, p, strict=True)) for p in found.means.tolist()]
            if levels
            else nothing,
            *(columns.get(name, nothing) for name in ("expected", "low", "high")),
            [explain(model, row, question.shap) for row in x] if explained else nothing,
        )
        spoke = sorted(filter(None, set(rules)))
        texts = {rule: self.overview["rules"][rule] for rule in spoke}
        notes = list(map(str, concerns(model, x, table)))
        self.drift.observe(x, found.means)
        answer = Answer(self.sha256, list(predictions), texts, self.overview["shared"], notes)
        return msgspec.json.encode(answer)


def range_text(model: Model, column: Column) -> str:
    """Empty if the model has none for that column, or could not measure it."""
    span = dict(zip(model.schema.inputs, model.predictor.features.ranges, strict=False)).get(column)
    if not span or span.low == span.high:
        return ""
    return f"{value_text(column, span.low)} to {value_text(column, span.high)}"


def _cell_schema(column: Column, span: str) -> dict[str, Any]:
    """Neither the levels nor the range is enforced: a value beyond them gets a note."""
    if column.levels:
        listed = 'One of the examples. Any other level counts as "other".'
        return {"type": ["string", "null"], "examples": column.levels, "description": listed}
    kind = {"type": ["string", "null"], "format": "date"} if column.date else {}
    described = {"description": f"The model's range is {span}."} if span else {}
    return {"type": ["number", "null"]} | kind | described


def components(served: Served | None) -> dict[str, Any]:
    """The JSON schemas of a question and an answer, with the served model's inputs by name."""
    shapes = [Question, Answer]
    found = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")[1]
    if served:
        model = served.model
        columns = sources_of(filter(None, (*model.schema.inputs, model.schema.exposure)))
        cells = {column.name: _cell_schema(column, range_text(model, column)) for column in columns}
        row = {"type": "object", "required": list(served.example), "examples": [served.example]}
        found["Question"]["properties"]["rows"]["items"] = row | {"properties": cells}
    return found
