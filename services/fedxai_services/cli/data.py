"""`fedxai data`: commands that read or write files on this machine, and send nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli import study
from fedxai_services.cli.check import check, refuse_to_replace
from fedxai_services.cli.options import reads_tables

if TYPE_CHECKING:
    from fedxai_core.tables import ReadOptions

app = typer.Typer(
    help="Check or convert a file of rows, draft its catalogue, or write a sample.",
    no_args_is_help=True,
)

app.command()(check)
app.command()(study.compare)
app.command()(study.score)


@app.command()
@reads_tables
def convert(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows in any format.")],
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    read: "ReadOptions",
) -> None:
    """Write FILE as text that a client can read: UTF-8, a header, and one line a row."""
    import io

    from fedxai_core.formats import plural, safe
    from fedxai_core.tables import read_table
    from fedxai_core.tables.write import write_text
    from fedxai_security.durable.files import write_durably

    table = read_table(file, read)
    refuse_to_replace(table.source, out)
    write_text(table, text := io.TextIOWrapper(content := io.BytesIO(), "utf-8", newline=""))
    text.flush()
    # In one step, since a running client may be reading the file. Whoever could read it still can.
    like = out if out.exists() else Path(table.source)
    write_durably(out, content.getvalue(), like.stat().st_mode & 0o666 | 0o600)
    print(*map(safe, table.notes), f"Wrote {plural(len(table), 'row')} to {out}.", sep="\n")


@app.command()
def sample(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    sites: Annotated[int, typer.Option(metavar="N", min=1, help="How many hospitals.")] = 5,
) -> None:
    """Write a generated sample: a CSV file and a catalogue for each hospital, and schema.json."""
    from fedxai_core.codec import to_json
    from fedxai_core.errors import require
    from fedxai_core.tables.sample import DESCRIPTION, sample_catalogue, sample_csv, sample_schema
    from fedxai_services.config import catalogue_yaml

    files = {folder / f"hospital-{n + 1}.csv": sample_csv(n, sites).encode() for n in range(sites)}
    for n in range(sites):
        catalogue = sample_catalogue(n, sites, of_csv=True)
        files[folder / f"hospital-{n + 1}.catalogue.yaml"] = catalogue_yaml(catalogue)
    files[folder / "schema.json"] = to_json(sample_schema())
    for path, content in files.items():
        same = not path.exists() or path.read_bytes() == content
        require(same, f"{path} exists and holds something else: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    print(f"Wrote {DESCRIPTION}:", *files, sep="\n  ")
