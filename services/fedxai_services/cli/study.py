"""`job describe`, `job evaluate`, `data compare` and `data score`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedxai_services.cli import spec
from fedxai_services.cli.check import Config, File, refuse_to_replace
from fedxai_services.cli.options import ModelFile, expands, reads_tables
from fedxai_services.cli.run import ConfigFile

if TYPE_CHECKING:
    from fedxai_core.study.document import Document
    from fedxai_core.tables import ReadOptions
    from fedxai_services.study.jobs import StudyOptions

Out = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Also save it as FILE.json, .csv or .html. May be repeated."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Name = Annotated[str, typer.Option(help="The same name and options again spend nothing.")]
Catalogue = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read FILE as a client with this one does.")
]


def _study_options(
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A category of subgroups. It needs noise.")
    ] = None,
    filter: spec.Filter = None,
    derive: spec.Derive = None,
    epsilon: Annotated[
        float | None,
        typer.Option(help="The job's privacy loss. [default: 0.85 to describe, 1 to evaluate]"),
    ] = None,
    exact: spec.Exact = False,
    clients: spec.Clients = None,
    min_clients: spec.MinClients = None,
) -> Any:
    return dict(locals())


_studies = expands("study", _study_options)


def _writable(out: Sequence[Path] | None, *sources: Path | None) -> Sequence[Path]:
    """Checked before anything is spent."""
    from fedxai_core.errors import require
    from fedxai_core.study.document import checked_suffix

    for path in out or ():
        checked_suffix(path)
        require(path.parent.is_dir(), f"cannot write {path}: there is no folder {path.parent}")
    for source in filter(None, sources):
        refuse_to_replace(str(source), *(out or ()))
    return out or ()


def _show(document: "Document", out: Sequence[Path], as_json: bool) -> None:
    from fedxai_core.codec import to_json

    sys.stdout.buffer.write(to_json(document)) if as_json else print(document)
    for path in out:
        document.save(path)


@_studies
def describe(
    config: ConfigFile,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--columns",
            "--inputs",
            metavar="A,B,...",
            help="Fewer are more precise. [default: all]",
        ),
    ] = None,
    name: Name = "",
    out: Out = None,
    as_json: AsJson = False,
    *,
    study: "StudyOptions",
) -> None:
    """Release a Table 1: rows, blanks, means, deviations, quartiles and shares, with margins."""
    from fedxai import Federation

    paths = _writable(out)
    _show(Federation(config).describe(columns, name=name, **study), paths, as_json)


@_studies
def evaluate(
    config: ConfigFile,
    jobs: Annotated[list[str], typer.Argument(metavar="JOB [JOB]", help="Whose models to score.")],
    name: Name = "",
    out: Out = None,
    as_json: AsJson = False,
    *,
    study: "StudyOptions",
) -> None:
    """Score one model on the holdout, or two with their paired difference."""
    from fedxai import Federation

    paths = _writable(out)
    _show(Federation(config).evaluate(*jobs, name=name, **study), paths, as_json)


@reads_tables
def compare(
    summary: Annotated[Path, typer.Argument(metavar="SUMMARY", help="JSON from `job describe`.")],
    file: File = None,
    catalogue: Catalogue = None,
    config: Config = None,
    out: Out = None,
    as_json: AsJson = False,
    *,
    read: "ReadOptions",
) -> None:
    """Hold this site's rows against a summary, and flag other units or spellings.

    The exit status is 1 if a column is flagged. Nothing is sent.
    """
    from fedxai_services.study import local

    paths = _writable(out, file, summary)
    found = local.compare(summary, file, catalogue=catalogue, config=config, read=read)
    _show(found, paths, as_json)
    raise typer.Exit(bool(found.flags) * 1)


@reads_tables
def score(
    model: ModelFile,
    file: File = None,
    catalogue: Catalogue = None,
    config: Config = None,
    out: Out = None,
    as_json: AsJson = False,
    *,
    read: "ReadOptions",
) -> None:
    """Give a model's error and calibration on this site's rows. Nothing is sent."""
    from fedxai_services.study import local

    paths = _writable(out, file, model)
    _show(local.score(model, file, catalogue=catalogue, config=config, read=read), paths, as_json)
