"""What a table's owner should know before using it. None of this may leave the owner."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.formats import figure, plural
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.tables.cells import key
from fedxai_core.tables.draft import MISSING_WORDS
from fedxai_core.tables.table import Table

# Correlations are taken on at most this many rows, evenly spaced.
_SAMPLE_ROWS = 20_000
_GIVES_AWAY = 0.995


class Reading(Value, frozen=True):
    """How a column reads under a schema.

    `strange` counts text in a column of numbers, which is missing, or unlisted levels, which are
    "other". `example` is the first such cell, in row `row` (from 1).
    """

    column: Column
    missing: int
    strange: int
    example: str | None
    row: int | None
    low: float | None
    mean: float | None
    high: float | None

    @property
    def complaint(self) -> str:
        what = "not a listed level" if self.column.levels else "not a number"
        return f"{self.column.name}: {self.example!r} in row {self.row} is {what}"


def reading(table: Table, column: Column) -> Reading:
    cells = table[column.name]
    values = cells.read(column)
    missing = np.isnan(values)
    low = mean = high = None
    if column.levels:
        strange = values == len(column.levels)
    else:
        markers = set(map(key, ("", *column.missing)))
        odd = [word not in markers and not MISSING_WORDS.fullmatch(word) for word in cells.keys]
        strange = missing & np.array(odd)[cells.codes]
        if not missing.all():
            known = values[~missing] if missing.any() else values
            low, mean, high = (
                float(known.min()),
                float((known / len(known)).sum()),
                float(known.max()),
            )
    row = int(strange.argmax()) + 1 if strange.any() else None
    example = cells.text(row - 1)[:60] if row else None
    return Reading(column, int(missing.sum()), int(strange.sum()), example, row, low, mean, high)


def inputs_to_predict(table: Table, schema: Schema) -> tuple[Floats, list[Reading]]:
    """`Table.inputs`, and the inputs that have strange cells.

    Outside a job a cell may be refused. Where most of a column of numbers is text, filling in
    the mean would hide a mistake behind plausible predictions.
    """
    table.require_for_owner([column.name for column in schema.inputs])
    doubtful = (c for c in schema.inputs if c.levels or len(table[c.name].words) > 1)
    found = [seen for column in doubtful if (seen := reading(table, column)).strange]
    for seen in found:
        require(seen.column.levels or seen.strange <= len(table) - seen.missing, seen.complaint)
    return table.inputs(schema), found


def warnings(table: Table, schema: Schema, ids: Sequence[str]) -> list[str]:
    rows, kept = table.rows(schema)
    found = []
    if not kept.all():
        found.append(f"{plural((~kept).sum(), 'row')} without a target will be left out")
    for name in ids:
        counts = np.unique(table.labels(name)[~table[name].blank], return_counts=True)[1]
        if counts.max() > 1 and counts.mean() > 1.05:
            found.append(
                f"{name}: {len(counts):,} ids have {counts.min():,} to {counts.max():,} rows each. "
                "If they are people, set personColumn and maxRowsPerPerson in the client's "
                "policy: otherwise the guarantee covers a row, and not a person"
            )
    if len(rows) >= 20:
        found += _wild_values(rows, schema)
        with np.errstate(all="ignore"):
            found += _twins(rows[:: len(rows) // _SAMPLE_ROWS + 1], schema)
    return found


def _wild_values(rows: Rows, schema: Schema) -> Iterator[str]:
    for column, values in zip((*schema.inputs, schema.target), (*rows.x.T, rows.y), strict=True):
        sample = values[:: len(values) // _SAMPLE_ROWS + 1]
        if column.levels or np.isnan(sample).all():
            continue
        low, high = np.nanquantile(sample, [0.02, 0.98], method="nearest")
        for extreme in (np.nanmin(values), np.nanmax(values)):
            if max(low - extreme, extreme - high) / 50 > high - low > 0:
                yield (
                    f"{column.name}: {figure(extreme, 7)} is far from the usual {figure(low)} to "
                    f"{figure(high)}. If it means no value, list it under missing"
                )


def _ranks(values: Floats) -> Floats:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _twins(rows: Rows, schema: Schema) -> Iterator[str]:
    """Inputs that repeat the target, alone or as a sum, and inputs that repeat each other."""
    numeric = {c.name: x for c, x in zip(schema.inputs, rows.x.T, strict=True) if not c.levels}
    seen: dict[bytes, str] = {}
    alone = False
    for name, values in numeric.items():
        if (first := seen.setdefault(values.tobytes(), name)) != name:
            yield f"{name}: it repeats {first}"
        if (known := ~np.isnan(values)).sum() >= 20:
            match = abs(np.corrcoef(_ranks(values[known]), _ranks(rows.y[known]))[0, 1])
            if match > _GIVES_AWAY:
                alone = True
                yield (
                    f"{name}: it seems to give the target away (rank correlation {match:.3f}). "
                    "Take it out of the schema unless it is known before the target is"
                )
    table = np.column_stack([*numeric.values(), rows.y])
    table = table[~np.isnan(table).any(axis=1)]
    if alone or not numeric or len(table) < 5 * table.shape[1]:
        return
    table = np.nan_to_num((table - table.mean(axis=0)) / table.std(axis=0), posinf=0, neginf=0)
    weights = np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    names = [name for name, weight in zip(numeric, weights, strict=True) if abs(weight) > 0.01]
    if names and np.std(table[:, :-1] @ weights - table[:, -1]) < 1e-3:
        yield f"{', '.join(names)}: together they give the target away exactly"
