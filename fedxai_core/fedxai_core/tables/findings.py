"""What a table's owner should know before using it. None of this may leave the owner."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.formats import figure, plural
from fedxai_core.schema import Column, Rows, Schema, sources_of
from fedxai_core.tables.catalogue import Catalogue
from fedxai_core.tables.dates import DAY_COUNTS
from fedxai_core.tables.load import Loaded
from fedxai_core.tables.numbers import is_number
from fedxai_core.tables.persons import repeats
from fedxai_core.tables.table import Table

# Correlations are taken on at most this many rows, evenly spaced.
_SAMPLE_ROWS = 20_000
_GIVES_AWAY = 0.995
_TAKE_OUT = "Take it out of the inputs unless it is known before the target is"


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
        kind = "a date" if self.column.date else "a number"
        what = "not a listed level" if self.column.levels else f"not {kind}"
        why = f". {DAY_COUNTS}" if self.column.date and is_number(self.example or "") else ""
        return f"{self.column.name}: {self.example!r} in row {self.row} is {what}{why}"


def reading(table: Table, column: Column) -> Reading:
    cells = table[column.name]
    values = cells.read(column)
    missing = np.isnan(values)
    strange, known = cells.strange(column, values), values[~missing]
    low = mean = high = None
    if len(known) and not column.levels:
        low, mean, high = float(known.min()), float((known / len(known)).sum()), float(known.max())
    row = int(strange.argmax()) + 1 if strange.any() else None
    example = cells.text(row - 1)[:60] if row else None
    return Reading(column, int(missing.sum()), int(strange.sum()), example, row, low, mean, high)


def inputs_to_predict(table: Table, schema: Schema) -> tuple[Floats, list[Reading]]:
    """`Table.inputs`, and the inputs that have strange cells.

    Outside a job a cell may be refused. Where most of a column of numbers is text, filling in
    the mean would hide a mistake behind plausible predictions.
    """
    sources = sources_of(schema.inputs)
    x = table.inputs(schema)
    doubtful = (c for c in sources if table[c.name].unparsed(c).any() or c.levels)
    found = [seen for column in doubtful if (seen := reading(table, column)).strange]
    for seen in found:
        require(seen.column.levels or seen.strange <= len(table) - seen.missing, seen.complaint)
    return x, found


def warnings(table: Table, schema: Schema, ids: Sequence[str] = ()) -> list[str]:
    """`ids` are columns that may name persons, where each row is taken to be another person."""
    rows, kept = table.rows(schema)
    found = [*repeated_ids(table, ids), *duplicates(table)]
    if not kept.all():
        needed = "a target and a positive exposure" if schema.exposure else "a target"
        found.append(f"{plural((~kept).sum(), 'row')} without {needed} will be left out")
    for column, values in zip(schema.inputs, rows.x.T, strict=True):
        if len(rows) and np.isnan(values).all():
            found.append(f"{column.name}: it has no value wherever there is a target")
    if len(rows) >= 20:
        found += _wild_values(rows, schema)
        with np.errstate(all="ignore"):
            some = rows[:: len(rows) // _SAMPLE_ROWS + 1]
            found += [*_twins(some, schema), *_recodings(some, schema)]
    return found


def repeated_ids(table: Table, ids: Sequence[str]) -> Iterator[str]:
    for name in ids:
        if repeats(cells := table[name]):
            counts = np.unique(cells.labels()[~cells.absent], return_counts=True)[1]
            yield (
                f"{name}: {len(counts):,} ids have {counts.min():,} to {counts.max():,} rows each. "
                "If they are people, give it as --person-column: otherwise the guarantee covers "
                "a row, and not a person"
            )


def duplicates(table: Table) -> Iterator[str]:
    """Rows that are equal in every column, if far more than independent columns would give."""
    hashes, chance = np.zeros(len(table), np.uint64), 1.0
    random = np.random.default_rng(0)
    for name in table.columns:
        _, which, counts = np.unique(table[name].labels(), return_inverse=True, return_counts=True)
        hashes += random.integers(2**64, size=len(counts), dtype=np.uint64)[which]
        chance *= float(((counts / max(len(table), 1)) ** 2).sum())
    copies = len(table) - len(np.unique_counts(hashes).counts)
    if copies > max(1, len(table) / 200, 10 * chance * len(table) ** 2 / 2):
        yield (
            f"{plural(copies, 'row')} of {len(table):,} are duplicates of an earlier row. Where "
            "they are one person twice, remove them or name the person column"
        )


def _recodings(rows: Rows, schema: Schema) -> Iterator[str]:
    """Inputs whose few values each go with one value of the target."""
    for column, values in zip(schema.inputs, rows.x.T, strict=True):
        known = ~np.isnan(values)
        distinct, groups = np.unique(values[known], return_inverse=True)
        if column.levels and len(distinct) > 1 and known.sum() >= 10 * len(distinct):
            ranks = _ranks(rows.y[known])
            means = np.bincount(groups, ranks) / np.bincount(groups)
            if np.std(means[groups]) > _GIVES_AWAY * np.std(ranks) > 0:
                yield f"{column.name}: it seems to give the target away. {_TAKE_OUT}"


def _wild_values(rows: Rows, schema: Schema) -> Iterator[str]:
    for column, values in zip((*schema.inputs, schema.target), (*rows.x.T, rows.y), strict=True):
        sample = values[:: len(values) // _SAMPLE_ROWS + 1]
        if column.levels or column.date or np.isnan(sample).all():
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
                    f"{_TAKE_OUT}"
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


def shortcomings(catalogue: Catalogue, loaded: Loaded) -> tuple[list[str], list[str]]:
    """Why the site would add nothing to a job, and lesser warnings. All are for its owner alone."""
    slots, faults, warnings = loaded.slots, [], []
    rows = int(slots.filled.sum())
    if loaded.unparsed:
        warnings.append(f"left out {plural(loaded.unparsed, 'line')} that cannot be parsed")
    if loaded.anonymous:
        warnings.append(f"left out {plural(loaded.anonymous, 'row')} with no person")
    if not rows:
        return ["it has no rows"], warnings
    if loaded.nearly_full:
        warnings.append(f"{rows:,} of {catalogue.slots:,} slots are taken: raise `slots`")
    for column, values, strange in zip(
        catalogue.columns, slots.values, loaded.strange, strict=True
    ):
        good = int((values < len(column.levels) if column.levels else np.isfinite(values)).sum())
        what = "a listed level" if column.levels else f"a {column.kind}"
        if not good or (strange > good and not column.levels):
            faults.append(
                f"{column.name!r} is {what} in {good:,} of {plural(rows, 'row')}: mend the data, "
                "give the column `spellings` or `missing`, or take it off the catalogue"
            )
        elif strange:
            warnings.append(f"{column.name!r} is not {what} in {plural(strange, 'row')}")
    if slots.persons is not None:
        counts = np.unique(slots.persons[:rows], return_counts=True)[1]
        if (beyond := (counts - slots.offer.rows_per_person).clip(0).sum()) > rows / 10:
            warnings.append(
                f"{plural(beyond, 'row')} lie past `rowsPerPerson`: raise it to use them"
            )
    return faults, warnings
