"""The first step of every method: how many rows there are, and where each column's values lie."""

import math
from dataclasses import dataclass

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Context, Learner
from fedxai_core.learning.steps.locate import STEP as STEP
from fedxai_core.learning.steps.locate import Locator
from fedxai_core.model.features import Frame
from fedxai_core.model.rules import Partition
from fedxai_core.queries.base import Query
from fedxai_core.queries.columns import Axis, Histograms, Moments
from fedxai_core.queries.count import Count
from fedxai_core.schema import Schema
from fedxai_core.spec import JobSpec

# A column's body is all but its outer 0.25% (at least 3 rows) on each side. The fence stands this
# many bodies beyond it.
FENCE = 10
_SIDE_BINS = 1024


@dataclass(frozen=True)
class Scale:
    """`low` and `high` span the bulk of each input and then the target: its declared bounds, if it
    has them. `rows` counts the rows within the frame's fence, and `row_limit` is for `Ask.rows`.
    `spent` is the share of the budget that was used, which is less than allowed on large tables.
    """

    frame: Frame
    low: Floats
    high: Floats
    rows: float
    row_limit: int = limits.ROWS
    spent: float = 0.0
    notes: tuple[str, ...] = ()

    def partitions(self, sets: int) -> tuple[Partition | None, ...]:
        spans = zip(self.frame.features.levels, self.low, self.high, strict=False)
        return tuple(None if n else Partition(float(a), float(b), sets) for n, a, b in spans)

    def ask(self, query: Query, step: str, share: float = 0.0) -> Ask:
        return Ask(query, step, share, self.row_limit)


def _readable(low: float, high: float) -> tuple[float, float]:
    """A span within about 1% of this one, whose peaks have few digits for any number of sets."""
    digits = 3 - math.floor(math.log10(high - low))
    start, step = round(low, digits), round((high - low) / 24, digits)
    return start, round(start + 24 * step, digits)


def find_scale(spec: JobSpec, context: Context, share: float) -> Learner[Scale]:
    """Spends at most `share` of the budget. An exact job fails below `spec.row_floor` rows."""
    if not context.noise:
        return (yield from _measure(spec))
    locator = Locator(spec.schema, context.noise, share)
    frame, spans = yield from locator.run()
    low, high = _spans(spec.schema, *spans.T)
    return Scale(frame, low, high, locator.rows, spent=locator.spent, notes=tuple(locator.notes))


def _spans(schema: Schema, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Declared bounds come first, and a constant still gets a span for its partition."""
    margin = np.where(high > low, 0, np.where(low == 0, 1, np.abs(low) / 2))
    spans = np.c_[low - margin, high + margin]
    for span, column in zip(spans, (*schema.inputs, schema.target), strict=True):
        span[:] = column.bounds or _readable(*span.tolist())
    return spans[:, 0], spans[:, 1]


def _measure(spec: JobSpec) -> Learner[Scale]:
    schema = spec.schema
    count = round((yield Ask(Count(), STEP)).values[0].item())
    _require_rows(count, spec)
    body_low, low, high, body_high = yield from _percentiles(schema, count, spec.row_floor)

    levels = np.array([*schema.levels, 0])
    body = body_high - body_low
    fenced = (levels == 0) & (body > 0)
    largest = np.finfo(float).max
    fence = (
        np.where(fenced, body_low - FENCE * body, -largest),
        np.where(fenced, body_high + FENCE * body, largest),
    )
    owner = np.repeat(np.arange(len(levels)), np.maximum(levels, 1))
    centre = np.where(levels, 0, (low + high) / 2)[owner]
    unit = np.where(levels, 1, body)[owner]
    query = Moments(Frame.of(schema.levels, centre, unit, *fence), (FENCE + 2) ** 2)
    present, total, squares = (yield Ask(query, STEP, rows=count)).values[0][0]

    rows = round(present[-1])
    _require_rows(rows, spec)
    present = np.maximum(present.round(), 1)
    shift = total / present
    # Missing values take the mean, so they count as rows that do not deviate.
    variance = (squares - shift * total) / rows
    # The coefficient of a level with few rows would give those rows away.
    rare = (levels[owner] > 0) & (total.round() < spec.row_floor)
    deviation = np.sqrt(np.where(rare | (variance < 1e-13), 0, variance))
    # Rounded, so that a missing value falls on the same side of a set's edge whoever holds it.
    frame = Frame.of(schema.levels, centre + unit * shift.round(10), unit * deviation, *fence)
    notes = []
    if rows < count:
        notes.append(
            f"{count - rows:,} of {count:,} rows were left out: each has a value more than "
            f"{FENCE} times its column's usual range away from the rest."
        )
    return Scale(frame, *_spans(schema, low, high), rows, count, notes=tuple(notes))


def _require_rows(count: int, spec: JobSpec) -> None:
    floor = max(1, spec.row_floor)
    require(
        count >= floor,
        f"there are fewer than {floor} training rows in all, and an exact job publishes nothing "
        "with fewer behind it: add rows or clients",
    )


def _percentiles(schema: Schema, count: int, floor: int) -> Learner[Floats]:
    """The ends of each column's body and of its bulk (2.5% to 97.5%), in rising order.

    Histograms close in on the body until it fills one. They hold whole numbers, so the result is
    the same to the last digit whoever holds the rows. A column with fewer than `floor` values is
    left at 0, as a constant.
    """
    columns = (*schema.inputs, schema.target)
    marks = np.zeros((4, len(columns)))
    axes = [
        Axis(index, 0.0, 1e-60, 1e60, _SIDE_BINS)
        for index, column in enumerate(columns)
        if not column.levels
    ]
    while axes:
        sums = yield Ask(Histograms(tuple(axes)), STEP, rows=count)
        closer = []
        for axis, counts in zip(axes, sums.values, strict=True):
            below = np.cumsum(counts.ravel()[:-1].round())
            if below[-1] < max(1, floor):
                continue
            first, bulk_first, median, bulk_last, last = np.searchsorted(below, _ranks(below[-1]))
            edges = axis.edges
            middles = (edges[:-1] + edges[1:]) / 2
            name = columns[axis.column].name
            require(max(-edges[first], edges[last + 1]) < 1e60, f"{name!r} has values beyond 1e60")
            centre = float(middles[median])
            reach = float(max(centre - edges[first], edges[last + 1] - centre))
            if reach <= max(abs(centre) * 2e-15, 1e-60):
                marks[:, axis.column] = float(f"{centre:.14g}")
            elif reach < axis.reach / 4:
                closer.append(Axis(axis.column, centre, reach / 30, reach, _SIDE_BINS))
            else:
                if bulk_first == bulk_last:
                    bulk_first, bulk_last = first, last
                marks[:, axis.column] = middles[[first, bulk_first, bulk_last, last]]
        axes = closer
    return marks


def _ranks(count: float) -> list[float]:
    """Of the body's ends, the bulk's ends and the median, counted from 1."""
    body = max(min(3, math.ceil(count / 8)), math.ceil(count / 400))
    bulk = max(body, math.ceil(count / 40))
    return [body, bulk, math.ceil(count / 2), count + 1 - bulk, count + 1 - body]
