"""Proposes a site's catalogue from its table, for the owner to read and edit."""

import shlex
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from fedxai_core import limits
from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import fold
from fedxai_core.tables.catalogue import Catalogue, CatalogueColumn, Dialect, round_figure
from fedxai_core.tables.drafting.kinds import Profile, Unusable
from fedxai_core.tables.drafting.levels import ColumnList, yes_no_levels
from fedxai_core.tables.findings import duplicates, repeated_ids
from fedxai_core.tables.load import Loaded, load_blocks, load_file
from fedxai_core.tables.persons import persons_of
from fedxai_core.tables.table import Table

# The fewest persons behind a level that a drafted catalogue makes public.
OFFER_FLOOR = 20


def draft_catalogue(table: Table, person: str | None, read: Dialect) -> tuple[Catalogue, list[str]]:
    """With notes. A `person` of None states that each row is another person."""
    table.require_for_owner([person] if person else [])
    persons = persons_of([table], person)
    kept = persons >= 0
    require(kept.any(), f"{table.source} has no rows" + " with a person" * bool(person))
    listing = ColumnList(persons[kept], OFFER_FLOOR)
    for name in table.columns:
        if fold(name) != fold(person or ""):
            try:
                kind = (profile := Profile(name, table[name][kept])).kind()
                # As a category, 0 and 1 make a yes-or-no target at every site.
                if kind == "number" and yes_no_levels(profile):
                    kind = "category"
                listing.add(profile, kind)
            except Unusable as reason:
                listing.leave_out(name, reason)
    columns = listing.columns()
    require(columns, f"no column is usable. {'; '.join(listing.notes)}")
    listing.note_markers(columns)
    usual = np.quantile(np.bincount(persons[kept]), 0.95)
    catalogue = Catalogue(
        version=1,
        person_column=person,
        rows_per_person=min(round_figure(max(10, 2 * usual)), 1000) if person else None,
        each_row_is_a_person=not person,
        slots=min(round_figure(max(100, 1.25 * kept.sum())), limits.ROWS),
        read=read,
        columns=tuple(map(CatalogueColumn.of, columns)),
    )
    notes = [*table.notes, *listing.notes]
    if not person:
        notes += [*repeated_ids(table, listing.ids), *duplicates(table)]
    return catalogue, notes


def dialect_of(table: Table) -> Dialect:
    """How `table` was read. Raises `msgspec.ValidationError` if a client cannot read it so."""
    found = {key: table.dialect[key] for key in table.dialect.keys() & Dialect.__struct_fields__}
    width = {"width": len(table.columns)} if found.get("header") == "0" else {}
    return msgspec.convert(found | width, Dialect, strict=False)


def catalogue_for_file(table: Table, person: str | None) -> tuple[Catalogue, list[str]]:
    """`draft_catalogue` for what `read_table` gave, provided that a client reads the file alike."""
    file, why = shlex.quote(table.source), "".join(f" ({note})" for note in table.notes[:3])
    refusal = FedxaiError(
        f"a client reads Parquet, or text with one row on each line, and {table.source} needs more "
        f"than that{why}. Run `fedxai data convert {file} --out rows.csv`, with any options that "
        "you gave here to read it, and draft the catalogue of rows.csv"
    )
    try:
        read = dialect_of(table)
    except msgspec.ValidationError:
        raise refusal from None
    catalogue, notes = draft_catalogue(table, person, read)
    meant = _digests(load_blocks(catalogue, [[table[name] for name in catalogue.sources]]))
    with suppress(FedxaiError):
        if _digests(load_file(Path(table.source), catalogue)) == meant:
            return catalogue, notes
    raise refusal


def _digests(loaded: Loaded) -> list[bytes]:
    """Two tables can be compared by these, with only one in memory."""
    return [digest(np.nan_to_num(line + 0.0, nan=np.inf).tobytes()) for line in loaded.slots.values]
