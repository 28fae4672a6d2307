"""The options that describe a job, shared by `simulate`, `job submit` and `audit attack`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from fedxai_core.spec import JobSpec
    from fedxai_core.tables import Table

Method = Annotated[
    Literal["tsk", "merge", "fedavg"] | None,
    typer.Option(help="Fuzzy rules (tsk, the default), the published method, or a network."),
]
Epsilon = Annotated[float | None, typer.Option(help="The job's privacy loss. [default: 3]")]
Exact = Annotated[bool, typer.Option("--exact", help="No noise, and no formal guarantee.")]
Holdout = Annotated[
    float | None, typer.Option(help="The part of the rows kept for evaluation. [default: 0.1]")
]
SchemaFile = Annotated[
    Path | None, typer.Option("--schema", help="A schema, as `fedxai data check` drafts it.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any other setting of the job, such as rules.maxRules=10.",
    ),
]


def say(text: str) -> None:
    from fedxai_core.formats import safe

    print(safe(text), file=sys.stderr)


def schema_document(
    tables: "Sequence[Table]", file: Path | None, target: str | None, person: str | None
) -> Any:
    """The schema file, or else a draft from the tables, or else the sample's."""
    import msgspec

    from fedxai_core.errors import require
    from fedxai_core.schema import fold
    from fedxai_core.tables import draft_schema
    from fedxai_core.tables.sample import sample_schema
    from fedxai_services.config import read_yaml

    if file is not None:
        require(target is None, "the schema names the target, so leave out --target")
        return read_yaml(file)
    if not tables:
        require(target is None, "--target needs a file")
        say("The data is a generated sample, and describes nobody.")
        return msgspec.to_builtins(sample_schema())
    draft = draft_schema(tables, target)
    say("The schema is drafted from the rows. In a real federation the members agree on one.")
    for note in (*(note for table in tables for note in table.notes), *draft.notes):
        say(f"  {note}")
    inputs = [column for column in draft.schema.inputs if fold(column.name) != fold(person or "")]
    return msgspec.to_builtins({"target": draft.schema.target, "inputs": inputs})


def build_spec(
    document: Any,
    method: str | None,
    epsilon: float | None,
    exact: bool,
    holdout: float | None,
    settings: list[str] | None,
) -> "JobSpec":
    """The options override what `document` says."""
    import yaml

    from fedxai_core.errors import FedxaiError, require
    from fedxai_core.spec import JobSpec
    from fedxai_services.config import convert

    require(not exact or epsilon is None, "give --epsilon or --exact, not both")
    require(isinstance(document, dict), "a job's file must hold keys and values")
    given = {"method": method, "epsilon": epsilon, "holdout": holdout}
    if exact or epsilon is not None:
        given["exact"] = exact
    document = document | {key: value for key, value in given.items() if value is not None}
    for setting in settings or ():
        path, equals, text = setting.partition("=")
        require(equals, f"--set needs KEY=VALUE, not {setting!r}")
        *parents, key = path.split(".")
        place = document
        try:
            for parent in parents:
                place = place.setdefault(parent, {})
            place[key] = yaml.safe_load(text)
        except (yaml.YAMLError, AttributeError, TypeError):
            raise FedxaiError(f"cannot apply --set {setting!r}") from None
    return convert(document, JobSpec, Path("the job"))
