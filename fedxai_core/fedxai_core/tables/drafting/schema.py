"""Proposes a job's schema from rows that are at hand. No bounds come from the rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import Column, Outcome, Schema, fold
from fedxai_core.tables.cells import Cells, joined
from fedxai_core.tables.drafting.kinds import Profile, Unusable
from fedxai_core.tables.drafting.levels import (
    FIXED_MARKERS,
    ColumnList,
    Threshold,
    common_levels,
    in_order,
    yes_no_levels,
)
from fedxai_core.tables.persons import persons_of
from fedxai_core.tables.table import Table


@dataclass(frozen=True)
class Draft:
    """The `columns` that a job can use, with the `target` unless it is derived. `notes` say what
    was left out or taken as missing, and `ids` name the columns left out as ids."""

    columns: list[Column]
    target: str
    notes: list[str]
    ids: list[str]

    @property
    def schema(self) -> Schema:
        """Every other column is an input."""
        (label,) = (column for column in self.columns if column.name == self.target)
        return Schema(label, tuple(column for column in self.columns if column is not label))


def column_for(name: str, cells: Cells, *, category: bool = False) -> Column:
    """How to read a column that the caller has chosen, perhaps as a `category`. Its name plays no
    part."""
    profile = Profile("", cells)
    if not category and profile.known and profile.is_date:
        return Column(name, missing=(*profile.markers, *profile.no_dates), date=True)
    column = Column(name, missing=profile.markers)
    words = cells.unparsed(column).any() and not profile.is_numeric
    category |= cells.kind == "category"
    if not (words or category or profile.is_padded or (profile.text.any() and profile.is_code)):
        return column
    levels = common_levels(profile.levels, np.arange(len(cells)), 1)[: limits.LEVELS]
    return Column(name, in_order(levels), missing=profile.markers)


def _last_usable(table: Table) -> str:
    """So that a last column of dates, remarks or blanks does not get the table refused."""
    for name in reversed(table.columns):
        with suppress(Unusable):
            kind = (profile := Profile(name, table[name])).kind(wanted=True)
            ColumnList(np.arange(len(table)), profile.few).add(profile, kind)
            if kind != "date":
                return name
    return table.columns[-1]


def _add_target(listing: ColumnList, profile: Profile, outcome: Outcome | None) -> tuple[str, ...]:
    """Returns its levels if they are a pair from the fixed list."""
    name, as_number = profile.name, Column(profile.name)
    require(profile.known, f"the target {name!r} is empty: name another with --target")
    require(not profile.is_date, f"the target {name!r} is a date: name another with --target")
    if outcome in ("number", "amount"):
        numbers = np.isfinite(profile.cells.read(as_number)).sum()
        require(numbers > profile.known / 2, f"the target {name!r} does not hold numbers")
    elif pair := yes_no_levels(profile):
        return pair
    numeric = len(profile.numbers) > profile.known / 2 and profile.cells.kind != "category"
    try:
        is_number = outcome in ("number", "amount") or (numeric and outcome is None)
        listing.add(profile, "number" if is_number else "category")
    except Unusable as reason:
        raise FedxaiError(f"the target {name!r} is not usable, as {reason}") from None
    if profile.is_constant:
        listing.notes.append(f"{name}: the target is constant")
    return ()


def draft_schema(
    tables: Sequence[Table],
    target: str | Column | None = None,
    *,
    inputs: Sequence[str] | None = None,
    also: Sequence[str] = (),
    outcome: Outcome | None = None,
    exposure: str | None = None,
    person: str | None = None,
    threshold: Threshold | None = None,
) -> Draft:
    """`target` is a name or a derived column, and defaults to the last usable column. `inputs`
    default to all other usable ones, and those under `also` are drafted in any case. `person` names
    the person column. A level needs `ROW_FLOOR` persons, or else to pass `threshold`."""
    target = _last_usable(tables[0]) if target is None else target
    require(sum(map(len, tables)), f"{tables[0].source} has no rows")
    plain = target if isinstance(target, str) else ""
    special = [name for name in (plain, exposure, person) if name]
    for table in tables:
        table.require_for_owner([*special, *(inputs or ()), *also])
    taken = [fold(name) for name in (*special, *(inputs or ()))]
    require(len(set(taken)) == len(taken), "a target, input, exposure or person is named twice")
    names = {fold(name): name for table in tables for name in table.columns}
    names |= {fold(name): name for name in tables[0].columns}
    plain, persons = names.get(fold(plain), ""), persons_of(tables, person)
    if isinstance(target, Column):
        kept = np.isfinite(np.concatenate([table.read(target) for table in tables]))
    else:
        kept = ~joined([table[plain] for table in tables]).absent
    kept &= persons >= 0

    def profile_of(name: str) -> Profile:
        if lacking := [table.source for table in tables if name not in table]:
            raise Unusable(f"{lacking[0]} does not have it")
        cells = joined([table[name] for table in tables])
        profile = Profile(names[fold(name)], cells[kept])
        if profile.known < profile.few <= (~cells.absent).sum() and name != plain:
            raise Unusable("it is blank wherever there is a target")
        return profile

    listing = ColumnList(persons[kept], limits.ROW_FLOOR, threshold)
    pair = _add_target(listing, aim := profile_of(plain), outcome) if plain else ()
    wanted = dict.fromkeys(map(fold, (*(inputs or ()), *also)))
    for key in names if inputs is None else wanted:
        if key not in map(fold, special):
            try:
                kind = (profile := profile_of(names[key])).kind(wanted=key in wanted)
                if profile.is_constant:
                    others = f", or differs in fewer than {profile.few} rows" * (profile.few > 1)
                    raise Unusable(f"it is constant{others}")
                listing.add(profile, kind)
            except Unusable as reason:
                require(key not in wanted, f"the input {names[key]!r} is not usable, as {reason}")
                listing.leave_out(names[key], reason)
    if exposure:
        cells = joined([table[exposure] for table in tables])
        listing.add(Profile(names[fold(exposure)], cells[kept]), "number")
    columns = listing.columns(limits.FEATURES + bool(exposure), plain)
    if pair and threshold:
        columns.append(Column(plain, pair, missing=FIXED_MARKERS))
    elif pair:
        spelt = {fold(level): level for level in common_levels(aim.levels, persons[kept], 1)}
        columns.append(Column(plain, tuple(spelt.get(p, p) for p in pair), missing=aim.markers))
    listed = not plain or any(c.name == plain and len(c.levels) != 1 for c in columns)
    require(listed, f"fewer than two levels of the target {plain!r} are common enough")
    width = sum(c.width for c in columns if fold(c.name) not in map(fold, special))
    require(width, f"no column besides the target is usable. {'; '.join(listing.notes)}")
    require(
        width <= limits.FEATURES,
        f"{width:,} inputs after encoding is over the limit of {limits.FEATURES}: name fewer "
        "with --inputs, or in a schema",
    )
    listing.note_markers(columns)
    return Draft(columns, plain, listing.notes, listing.ids)
