"""`fedxai data`: commands that read or write files on this machine, and send nothing."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli.options import reads_tables

if TYPE_CHECKING:
    from fedxai_core.tables import ReadOptions
    from fedxai_core.tables.review import Reading

app = typer.Typer(help="Check a file of rows, or write a sample.", no_args_is_help=True)

PUBLIC = (
    "a job's schema is public: column names, and any levels, markers or bounds copied from "
    "private rows, reach the aggregator and every client without noise. Review them first"
)


@app.command()
@reads_tables
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows: CSV, Excel or Parquet.")],
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What to predict. [default: the last]")
    ] = None,
    schema_file: Annotated[
        Path | None, typer.Option("--schema", metavar="FILE", help="Check against this schema.")
    ] = None,
    schema_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the schema there.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    read: "ReadOptions",
) -> None:
    """Say how FILE is read, draft its schema and flag what needs a look. Nothing is sent."""
    from fedxai_core.codec import from_json, to_json
    from fedxai_core.errors import require
    from fedxai_core.formats import labelled, plural
    from fedxai_core.schema import Schema
    from fedxai_core.tables import Draft, draft_schema, read_table, review

    require(not (target and schema_file), "give --target or --schema: a schema names its target")
    overwrites = schema_out and schema_out.exists() and file.exists() and schema_out.samefile(file)
    require(not overwrites, "--schema-out names the data file itself: choose another")
    table = read_table(file, read)
    if schema_file:
        given = from_json(schema_file.read_bytes(), Schema, f"the schema {schema_file}")
        draft = Draft(given, (), ())
    else:
        draft = draft_schema([table], target)
    schema, notes = draft.schema, [*table.notes, *draft.notes]
    columns = (*schema.inputs, schema.target)
    table.require_for_owner([column.name for column in columns])
    readings = [review.reading(table, column) for column in columns]
    warnings = review.warnings(table, schema, draft.ids)
    if schema_file:
        warnings += [f"{r.complaint} ({plural(r.strange, 'row')})" for r in readings if r.strange]
    else:
        warnings.append(PUBLIC)
    if schema_out:
        schema_out.write_bytes(to_json(schema))
    if as_json:
        fields = ("missing", "low", "mean", "high")
        report = {
            "read": table.dialect,
            "rows": len(table),
            "rowsWithTarget": len(table) - readings[-1].missing,
            "targetMean": readings[-1].mean,
            "schema": schema,
            "columns": {r.column.name: {f: getattr(r, f) for f in fields} for r in readings},
            "notes": notes,
            "warnings": warnings,
        }
        sys.stdout.buffer.write(to_json(report))
        return
    dialect = ", ".join(f"{k} {v if v[0].isalnum() else repr(v)}" for k, v in table.dialect.items())
    size = f"{plural(len(table), 'row')} and {plural(len(table.columns), 'column')}"
    lines = [*labelled("Read", f"{size} from {file}"), *labelled("As", dialect), ""]
    lines += [*_column_lines(readings), ""]
    for label, texts in (("Note", notes), ("Warning", warnings)):
        lines += [line for text in texts for line in labelled(label, text)]
    if not schema_file:
        where = f"written to {schema_out}" if schema_out else "save it with --schema-out FILE"
        lines += labelled("Schema", where)
    print(*lines, sep="\n")


def _column_lines(readings: Sequence["Reading"]) -> list[str]:
    import textwrap

    from fedxai_core.formats import aligned, figure

    rows = [("Column", "Use", "Missing", "Values")]
    for seen in readings:
        if levels := seen.column.levels:
            values = textwrap.shorten(
                ", ".join(levels), 50, placeholder=f" ... {len(levels)} levels"
            )
        elif seen.low is None or seen.high is None or seen.mean is None:
            values = "none"
        else:
            values = f"{figure(seen.low, 6)} to {figure(seen.high, 6)}, mean {figure(seen.mean, 7)}"
        use = "target" if seen is readings[-1] else "category" if levels else "number"
        rows.append((seen.column.name, use, f"{seen.missing:,}", values))
    return aligned(rows, "<<><")


@app.command()
def sample(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    sites: Annotated[int, typer.Option(metavar="N", min=1, help="How many hospitals.")] = 5,
) -> None:
    """Write a generated sample: one CSV file a hospital, and schema.json."""
    from fedxai_core.codec import to_json
    from fedxai_core.errors import require
    from fedxai_core.tables.sample import DESCRIPTION, sample_csv, sample_schema

    files = {folder / f"hospital-{n + 1}.csv": sample_csv(n, sites).encode() for n in range(sites)}
    files[folder / "schema.json"] = to_json(sample_schema())
    for path, content in files.items():
        same = not path.exists() or path.read_bytes() == content
        require(same, f"{path} exists and holds something else: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    print(f"Wrote {DESCRIPTION}:", *files, sep="\n  ")
