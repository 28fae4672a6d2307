"""The words for a model's inputs and its outcome, and the digits that its numbers deserve."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.filters import Comparison
from fedxai_core.formats import decimal, figure, fixed, percent, rounded_to
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase
from fedxai_core.schema import Column, fold
from fedxai_core.tables.dates import spell_date

# Of a log odds or a log rate: a tenth of a percent in the odds or the rate.
_LOG_UNIT = 0.001


def level_names(column: Column) -> tuple[str, ...]:
    """The levels, then the name for all unlisted ones, then the name for a missing value."""
    taken = set(map(fold, column.levels))
    other = "(unlisted)" if "other" in taken else "other"
    return (*column.levels, other, "(blank)" if "missing" in taken else "missing")


def value_text(column: Column, value: float) -> str:
    """One value of `Rows.x`, as the data would spell it."""
    if math.isnan(value):
        return level_names(column)[-1]
    if column.levels:
        return level_names(column)[int(value)]
    return spell_date(value) if column.date else figure(value, 15)


def exact_text(column: Column, value: float) -> str:
    """A value to calculate with: a date comes with its number."""
    text = value_text(column, value)
    return f"{text} (day {decimal(value, 0)})" if column.date and not math.isnan(value) else text


def filter_text(tests: Iterable[Comparison]) -> str:
    """As `--filter` takes it."""

    def operand(test: Comparison) -> str:
        if test.value is None:
            return ", ".join(test.levels)
        return spell_date(test.value) if test.date else figure(test.value, 15)

    return " and ".join(f"{test.column} {test.relation} {operand(test)}" for test in tests)


def counted(model: Model, total: bool = False) -> str:
    """What a model's counts are of. A private job counts all the rows of a person as one, and an
    exact job does so in its `total`. Version 1, which has no ranges, always counted rows."""
    privacy = model.privacy if model.predictor.features.ranges else None
    return privacy.unit if privacy and (privacy.epsilon or total) else "row"


def tidy(number: float, step: float) -> float:
    """The number itself if it was stored rounded, and otherwise rounded to `step`."""
    return float(number) if float(f"{number:.9g}") == number else rounded_to(number, step)


def signed(number: float) -> str:
    """As a term of a sum."""
    return f"{'-' if number < 0 else '+'} {decimal(abs(number), 0)}"


def ratio_text(log_ratio: float) -> str:
    return figure(math.exp(min(log_ratio, 700)), 3)


def precision(model: Model) -> float:
    """The last digit worth showing of a score: about a thousandth of the target's spread."""
    if model.schema.kind != "number":
        return _LOG_UNIT
    predictor = model.predictor
    at_centres = predictor.predict(model.centres) if len(model.centres) else np.zeros(1)
    size, (low, high) = float(np.abs(at_centres).max()), predictor.loss.bounds
    spreads = [float(at_centres.std()), (high - low) / 6]
    if model.headline:
        spreads.append(model.headline.baseline)
    if isinstance(predictor, RuleBase):
        spans = np.array([p.high - p.low if p else 1.0 for p in predictor.partitions])
        moves = predictor.consequents[1][0] * spans[predictor.features.owner] / 4
        spreads.append(float(np.linalg.norm(moves, axis=1).max()))
    spread = min((s for s in spreads if size * 1e-12 < s < math.inf), default=size or 1)
    return float(10.0 ** math.floor(math.log10(spread / 300)))


class Language(NamedTuple):
    """How one outcome is spoken of.

    `prediction` names what is predicted, and `scores` what the model adds up, one per output.
    `ratio` is what the exponential of a coefficient is called, if it means anything. `link` says
    how the scores become the prediction. `baseline` is the model that ignores the inputs.
    """

    prediction: str
    scores: tuple[str, ...]
    ratio: str
    link: str
    baseline: str


def language(model: Model) -> Language:
    schema, loss = model.schema, model.predictor.loss
    target, levels = schema.target.name, schema.target.levels
    ends = zip(("below", "above"), (loss.low, loss.high), strict=True)
    limits = [f"{side} {figure(end, 9)}" for side, end in ends if end is not None]
    kept = f" It is never {' or '.join(limits)}." if limits else ""
    match schema.kind:
        case "number":
            return Language(target, (target,), "", f"That is the prediction.{kept}", "the mean")
        case "binary":
            risk = f"risk that {target} is {levels[1]}"
            link = f"The {risk} is 1 / (1 + exp(-log odds))."
            return Language(risk, ("log odds",), "odds ratio", link, "the overall risk")
        case "amount":
            rate = f"{target} per unit of {schema.exposure.name}" if schema.exposure else target
            link = f"The prediction of {rate} is exp(log rate).{kept}"
            return Language(rate, ("log rate",), "rate ratio", link, "the mean")
        case "classes":
            link = (
                "A class's probability is exp(its score), divided by the sum of that over all "
                "classes. The likeliest class is the prediction."
            )
            scores = tuple(f"score of {level}" for level in levels)
            return Language(target, scores, "", link, "the overall shares")


def outcome_text(model: Model, mean: float | Floats, unit: float) -> str:
    """A prediction or a mean outcome: a number, a risk, or each class's share, largest first."""
    values = np.atleast_1d(mean)
    match model.schema.kind:
        case "number":
            return fixed(values[0], unit)
        case "amount":
            return figure(values[0])
        case "binary":
            return percent(values[0])
        case "classes":
            levels = model.schema.target.levels
            order = np.argsort(-values, kind="stable")
            return ", ".join(f"{levels[k]} {percent(values[k])}" for k in order)
