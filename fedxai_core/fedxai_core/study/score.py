"""A model's error and calibration on rows that are at hand, exactly.

A client that lies can spoil a model and mend the reported error, since both come from sums that it
is part of. It has no part in this.
"""

import math

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.explain.blocks import Block, Grid, Section
from fedxai_core.explain.summary import measure_text
from fedxai_core.explain.wording import filter_text
from fedxai_core.filters import Comparison
from fedxai_core.formats import figure, percent, plural
from fedxai_core.learning.steps.evaluation import headline
from fedxai_core.learning.steps.leakage import Z
from fedxai_core.learning.steps.measures import Figure, Sampling
from fedxai_core.model.file import Estimate, Model
from fedxai_core.model.intervals import COVERAGE
from fedxai_core.model.quality import Measure
from fedxai_core.schema import Rows, sources_of
from fedxai_core.study.document import Document, Record, cells_of, estimate, estimate_text
from fedxai_core.tables.findings import inputs_to_predict
from fedxai_core.tables.table import Table

_MOST_BANDS, _ROWS_PER_BAND = 10, 50
# A mean deviance this many times the reported one is flagged, if the margins of both allow it.
_WORSE = 1.5


class Band(Value, frozen=True):
    """Rows of like predictions, or for classes all rows: what was predicted and what happened."""

    name: str
    rows: int
    predicted: float
    observed: Estimate


class Score(Document, frozen=True, kw_only=True):
    """The `baseline` of each of `measures` is for these rows' own mean. `reported` are the model's
    holdout measures. `coverage` is the share of rows within their 90% prediction intervals."""

    rows: int
    measures: tuple[Measure, ...]
    reported: tuple[Measure, ...]
    calibration: tuple[Band, ...]
    coverage: Estimate | None
    flags: tuple[str, ...]
    filter: tuple[Comparison, ...] = ()
    exposure: str = ""

    def records(self) -> list[Record]:
        ends = (
            (m, Estimate(m.value, m.value - m.margin, m.value + m.margin)) for m in self.measures
        )
        lines: list[tuple[str, str, int, float | None, Estimate]]
        lines = [(m.label, "", self.rows, None, found) for m, found in ends]
        lines += [("coverage", "", self.rows, COVERAGE, self.coverage)] if self.coverage else []
        bands = [("observed", b.name, b.rows, b.predicted, b.observed) for b in self.calibration]
        return [
            {
                "statistic": name,
                "band": band,
                "rows": rows,
                "predicted": predicted,
                **cells_of(found),
            }
            for name, band, rows, predicted, found in (*lines, *bands)
        ]

    def sections(self) -> list[Section]:
        def text(measure: Measure | None) -> str:
            return measure_text(measure).removeprefix(f"{measure.label} ") if measure else "-"

        reported = {measure.name: measure for measure in self.reported}
        errors = [("", "here", "reported", "own mean")]
        errors += [
            (m.label, text(m), text(reported.get(m.name)), figure(m.baseline, 3))
            for m in self.measures
        ]
        bands = [("", "rows", "predicted", "observed")]
        bands += [
            (b.name, f"{b.rows:,}", figure(b.predicted, 3), estimate_text(b.observed))
            for b in self.calibration
        ]
        calibration: list[Block] = [Grid(bands, "<>>>")]
        if self.exposure:
            calibration.append(
                f"The bands are of the rate per unit of {self.exposure}. What was predicted and "
                f"observed is the mean amount in a row, over its whole {self.exposure}."
            )
        if self.coverage:
            within = percent(self.coverage.value)
            calibration.append(f"{within} of the rows lie within their 90% prediction intervals.")
        usual = "The model does about as well here as its job reported, or better."
        found = self.flags or [usual if self.reported else "The model has no reported error."]
        margins = (
            "Margins are 95%, for the sampling of rows. Rows that it was trained on count too."
        )
        if self.filter:
            margins += f" As in training, only rows count where {filter_text(self.filter)}."
        return [
            Section(f"Error on {plural(self.rows, 'row')}", [Grid(errors, "<>>>"), margins]),
            Section("Calibration", calibration),
            Section("Findings", found),
        ]


def score_rows(table: Table, model: Model, repeats: float = 1.0) -> Score:
    """`table` has the model's inputs and its target. A person has `repeats` of its rows."""
    schema, loss = model.schema, model.predictor.loss
    table.require_for_owner([column.name for column in sources_of(schema.columns)])
    strange = inputs_to_predict(table, schema)[1]
    rows = table.rows(schema)[0]
    require(len(rows) > 1, f"{table.source} has too few rows with a usable {schema.target.name!r}")

    def mean(values: Floats) -> Figure:
        return Figure(float(values.mean()), float(values.var()) * repeats / max(len(values) - 1, 1))

    scores, observed = model.predictor.scores(rows.x), loss.observed(rows)
    usual = observed.sum(axis=0) / (len(rows) if rows.exposure is None else rows.exposure.sum())
    constant = loss.values(np.broadcast_to(loss.link(usual[None]), scores.shape), rows)
    deviances, predicted = loss.values(scores, rows), loss.predict(scores)
    measures = [headline(loss, mean(deviances), float(constant.mean()))]
    if schema.kind == "binary" and math.isfinite((auc := _auc(predicted, rows, repeats)).margin):
        measures.append(Measure("auc", auc.value, auc.margin, 0.5))
    if loss.categorical:
        right = mean(rows.y == (predicted.argmax(axis=1) if loss.outputs > 1 else predicted > 0.5))
        commonest = np.bincount(rows.y.astype(int)).max() / len(rows)
        measures.append(Measure("accuracy", right.value, right.margin, float(commonest)))

    def found(values: Floats) -> Estimate:
        value, variance = mean(values)
        if values.dtype == bool or loss.categorical:
            return _share(value, len(values) / repeats)
        return estimate(value, math.sqrt(variance))

    expected = loss.expected(scores, rows)
    if schema.kind == "classes":
        parts = list(zip(schema.target.levels, expected.T, observed.T, strict=True))
    else:
        count = min(_MOST_BANDS, max(1, len(rows) // _ROWS_PER_BAND))
        cuts = np.unique(np.quantile(predicted, np.arange(1, count) / count))
        band = np.searchsorted(cuts, predicted)
        chosen = [("all", band >= 0)]
        chosen += [(_span(predicted[band == b]), band == b) for b in np.unique(band) if count > 1]
        parts = [(name, expected[which, 0], observed[which, 0]) for name, which in chosen]
    bands = tuple(Band(name, len(y), float(means.mean()), found(y)) for name, means, y in parts)
    coverage = None
    if model.intervals:
        low, high = model.interval_around(predicted).T
        coverage = found((low <= rows.y) & (rows.y <= high))
    flags = [f"{seen.complaint} ({plural(seen.strange, 'row')})." for seen in strange]
    flags += _flags(measures[0], model.headline, mean(deviances - constant))
    reported = model.quality.measures if model.quality else ()
    return Score(
        rows=len(rows),
        measures=tuple(measures),
        reported=reported,
        calibration=bands,
        coverage=coverage,
        flags=tuple(flags),
        filter=model.filter,
        exposure=schema.exposure.name if schema.exposure else "",
    )


def _share(share: float, rows: float) -> Estimate:
    """With Wilson's interval, which a band without any event still has."""
    pull = Z**2 / rows
    middle, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return Estimate(
        share, max(0, (middle - half) / (1 + pull)), min(1, (middle + half) / (1 + pull))
    )


def _span(predictions: Floats) -> str:
    return f"{figure(predictions.min(), 3)} to {figure(predictions.max(), 3)}"


def _auc(risks: Floats, rows: Rows, repeats: float) -> Figure:
    """Each risk is a band of its own."""
    band = np.unique(risks, return_inverse=True)[1]
    counts = np.column_stack([np.bincount(band, rows.y), np.bincount(band, 1 - rows.y)])
    return Sampling(None, repeats).auc(np.stack([counts, counts]), 0.0)


def _flags(own: Measure, reported: Measure | None, over_constant: Figure) -> list[str]:
    flags, most = [], math.sqrt(_WORSE) if own.name == "rmse" else _WORSE
    if reported and own.value - own.margin > most * (reported.value + reported.margin):
        flags.append(
            f"The {own.label} here is far above the reported one: {figure(own.value, 3)} against "
            f"{figure(reported.value, 3)}. These rows may be unlike the others or in other units "
            "(`fedxai data compare` tells), or a client may have spoilt the model."
        )
    if over_constant.value > over_constant.margin:
        flags.append("Here the model is worse than predicting these rows' own mean.")
    return flags
