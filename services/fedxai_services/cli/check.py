"""`fedxai data check`: how rows are read, and a first catalogue or schema for them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from fedxai_services.cli.options import reads_tables
from fedxai_services.cli.spec import EachRow

if TYPE_CHECKING:
    from fedxai_core.schema import Column, Schema
    from fedxai_core.tables import ReadOptions, Table
    from fedxai_core.tables.findings import Reading

File = Annotated[Path | None, typer.Argument(metavar="FILE", help="A file of rows.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read this client's file or database instead.")
]

PUBLIC = (
    "a job's schema is public: column names, and any levels, markers or bounds copied from "
    "private rows, reach the aggregator and every client without noise. Review them first"
)
OFFERED = (
    "the names, kinds and levels in a catalogue, and its slots, become public without noise. "
    "Read it, and delete each column or level that you do not wish to offer"
)
_UNSTATED = b"""\
# State what a person is. Either no person has two rows:
# eachRowIsAPerson: true
# or a column says whose each row is (take it out of `columns`):
# personColumn: "NAME"
# rowsPerPerson: 20
"""


def _read(file: Path | None, config: Path | None, read: "ReadOptions") -> tuple["Table", bool]:
    """The rows, and whether they come from a database."""
    from fedxai_core.errors import require
    from fedxai_core.tables import read_table
    from fedxai_services.client.source import with_causes
    from fedxai_services.config import load_data

    require(bool(file) != bool(config), "give either FILE or --config")
    if config and (data := load_data(config)).database:
        from fedxai_services.client.database import read_database

        with with_causes():
            return read_database(data.database, read), True
    file = file or data.file
    require(file, f"{config} names the sample, which needs no check")
    return read_table(str(file), read), False


def refuse_to_replace(source: str, *outputs: Path | None) -> None:
    from fedxai_core.errors import require

    for out in filter(None, outputs):
        same = out.exists() and Path(source).exists() and out.samefile(source)
        require(not same, f"{out} is the data file itself: choose another")


@reads_tables
def check(
    file: File = None,
    config: Config = None,
    catalogue_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a client's catalogue there.")
    ] = None,
    catalogue: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read the rows as a client with this catalogue does."),
    ] = None,
    person_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that says whose a row is.")
    ] = None,
    each_row_is_a_person: EachRow = False,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What to predict. [default: the last]")
    ] = None,
    schema_file: Annotated[
        Path | None, typer.Option("--schema", metavar="FILE", help="Check against this schema.")
    ] = None,
    schema_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a job's schema there.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    read: "ReadOptions",
) -> None:
    """Say how FILE is read, flag what needs a look, and draft a catalogue or a schema.

    Nothing is sent.
    """
    from fedxai_core.errors import require

    require(not (target and schema_file), "give --target or --schema: a schema names its target")
    require(
        not (person_column and each_row_is_a_person),
        "give --person-column or --each-row-is-a-person, not both",
    )
    for_job = target or schema_file or schema_out
    if catalogue:
        require(not (for_job or catalogue_out), "--catalogue only checks: leave out the rest")
        _check_under(catalogue, file, config, as_json)
        return
    table, from_database = _read(file, config, read)
    refuse_to_replace(table.source, schema_out, catalogue_out)
    if catalogue_out:
        checked = _draft_catalogue(
            table, from_database, person_column, each_row_is_a_person, catalogue_out
        )
    if for_job or not catalogue_out:
        if catalogue_out and not as_json:
            _print_checked(table, checked, as_json)
        checked = _check_for_job(table, target, person_column, schema_file, schema_out)
    _print_checked(table, checked, as_json)


class _Checked(NamedTuple):
    columns: Sequence["Column"]
    schema: "Schema | None"
    notes: list[str]
    warnings: list[str]
    last: tuple[str, str]


def _draft_catalogue(
    table: "Table", from_database: bool, person: str | None, each_row: bool, out: Path
) -> _Checked:
    from fedxai_core.errors import require
    from fedxai_core.tables.drafting.catalogue import catalogue_for_file, draft_catalogue
    from fedxai_core.tables.persons import find_person_column
    from fedxai_core.tables.write import dialect_of_copy
    from fedxai_services.config import catalogue_yaml

    warnings = [OFFERED]
    if not (person or each_row) and (person := find_person_column([table])):
        warnings.append(f"{person} repeats, so it is taken to name persons: check that it does")
    if from_database:
        catalogue, notes = draft_catalogue(table, person, dialect_of_copy(table))
    else:
        catalogue, notes = catalogue_for_file(table, person)
    content = catalogue_yaml(catalogue)
    whose = f"each {person} is a person" if person else "each row is another person"
    unstated = content.replace(b"eachRowIsAPerson: true\n", _UNSTATED, 1)
    if not (person or each_row):
        content = unstated
        whose = "no client starts with it until you state in it what a person is"
        warnings.append("--person-column or --each-row-is-a-person states what a person is")
    require(
        not out.exists() or out.read_bytes() in (b"", content, unstated),
        f"{out} exists, and may hold its owner's changes: choose another name, or delete it",
    )
    out.write_bytes(content)
    written = f"written to {out}, with {catalogue.slots:,} slots; {whose}"
    columns = [column.local for column in catalogue.columns]
    return _Checked(columns, None, notes, warnings, ("Catalogue", written))


def _check_for_job(
    table: "Table", target: str | None, person: str | None, file: Path | None, out: Path | None
) -> _Checked:
    from fedxai_core.codec import to_json
    from fedxai_core.schema import Schema, sources_of
    from fedxai_core.tables import Draft, draft_schema, findings
    from fedxai_services.config import load

    draft = Draft([], "", [], []) if file else draft_schema([table], target, person=person)
    schema = load(file, Schema) if file else draft.schema
    columns = sources_of(schema.columns)
    table.require_for_owner([column.name for column in columns])
    warnings = findings.warnings(table, schema, () if person else draft.ids)
    if out:
        out.write_bytes(to_json(schema))
    saved = "Save a client's catalogue with --catalogue-out, or a job's schema with --schema-out"
    last = ("Schema", f"written to {out}") if out else ("Next", "" if file else saved)
    notes = [*table.notes, *draft.notes]
    return _Checked(columns, schema, notes, warnings + [PUBLIC] * (not file), last)


def _check_under(
    catalogue_file: Path, file: Path | None, config: Path | None, as_json: bool
) -> None:
    from fedxai_core.codec import to_json
    from fedxai_core.errors import require
    from fedxai_core.formats import labelled, plural
    from fedxai_core.tables.findings import shortcomings
    from fedxai_services.client.source import load_rows, with_causes
    from fedxai_services.config import Data, load_catalogue, load_data

    require(bool(file) != bool(config), "give either FILE or --config")
    catalogue = load_catalogue(catalogue_file)
    with with_causes():
        loaded = load_rows(load_data(config) if config else Data(file), catalogue)
    rows, (faults, warnings) = int(loaded.slots.filled.sum()), shortcomings(catalogue, loaded)
    if as_json:
        sys.stdout.buffer.write(to_json({"rows": rows, "faults": faults, "warnings": warnings}))
    else:
        lines = labelled("Read", f"{plural(rows, 'row')} into {plural(catalogue.slots, 'slot')}")
        print(*lines, *(line for text in warnings for line in labelled("Warning", text)), sep="\n")
    require(not faults, "; ".join(faults))


def _print_checked(table: "Table", checked: _Checked, as_json: bool) -> None:
    from fedxai_core.codec import to_json
    from fedxai_core.formats import labelled, plural
    from fedxai_core.tables import findings

    readings = [findings.reading(table, column) for column in checked.columns]
    schema, warnings = checked.schema, checked.warnings
    if PUBLIC not in warnings and schema:
        warnings += [f"{r.complaint} ({plural(r.strange, 'row')})" for r in readings if r.strange]
    if as_json:
        fields = ("missing", "low", "mean", "high")
        report: dict[str, object] = {"read": table.dialect, "rows": len(table)}
        if schema:
            y = table.rows(schema)[0].y
            mean = float(y.mean()) if len(y) and schema.kind != "classes" else None
            report |= {"rowsWithTarget": len(y), "targetMean": mean, "schema": schema}
        report["columns"] = {r.column.name: {f: getattr(r, f) for f in fields} for r in readings}
        sys.stdout.buffer.write(to_json(report | {"notes": checked.notes, "warnings": warnings}))
        return
    dialect = ", ".join(f"{k} {v if v[0].isalnum() else repr(v)}" for k, v in table.dialect.items())
    size = f"{plural(len(table), 'row')} and {plural(len(table.columns), 'column')}"
    lines = [*labelled("Read", f"{size} from {table.source}"), *labelled("As", dialect), ""]
    lines += [*_column_lines(readings, schema.target if schema else None), ""]
    for label, texts in (("Note", checked.notes), ("Warning", warnings)):
        lines += [line for text in texts for line in labelled(label, text)]
    print(*lines, *labelled(*checked.last), sep="\n")


def _column_lines(readings: Sequence["Reading"], target: "Column | None") -> list[str]:
    import textwrap

    from fedxai_core.formats import aligned, figure
    from fedxai_core.tables.dates import spell_date

    rows = [("Column", "Use", "Missing", "Values")]
    for seen in readings:
        if levels := seen.column.levels:
            values = textwrap.shorten(
                ", ".join(levels), 50, placeholder=f" ... {len(levels)} levels"
            )
        elif seen.low is None or seen.high is None or seen.mean is None:
            values = "none"
        elif seen.column.date:
            values = f"{spell_date(seen.low)} to {spell_date(seen.high)}"
        else:
            values = f"{figure(seen.low, 6)} to {figure(seen.high, 6)}, mean {figure(seen.mean, 7)}"
        use = "target" if seen.column == target else seen.column.kind
        rows.append((seen.column.name, use, f"{seen.missing:,}", values))
    return aligned(rows, "<<><")
