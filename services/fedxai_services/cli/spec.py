"""The options that describe a job, shared by `simulate`, `job submit` and `audit attack`."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from fedxai_core.spec import JobSpec
    from fedxai_core.tables import Table

Method = Annotated[
    Literal["tsk", "additive", "merge", "fedavg"] | None,
    typer.Option(
        help="Rules (tsk, the default), rules that add up, the published method, or a network."
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="What to predict from. [default: all that is usable]"),
]
OutcomeKind = Annotated[
    Literal["number", "binary", "classes", "amount"] | None,
    typer.Option(help="An amount is a count or a cost. [default: as the target's kind has it]"),
]
Exposure = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The time or size that an amount is proportional to."),
]
Rising = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="Inputs with which an additive model may only rise."),
]
Falling = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="Inputs with which an additive model may only fall."),
]
EachRow = Annotated[
    bool, typer.Option("--each-row-is-a-person", help="State that no person has two rows.")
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


def listed(options: list[str] | None, known: Iterable[str] = ()) -> list[str]:
    """Names from an option that is repeated, or has commas. A `known` name may hold a comma."""
    from fedxai_core.schema import fold

    whole = set(map(fold, known))
    parts = ([text] if fold(text) in whole else text.split(",") for text in options or ())
    return [name.strip() for names in parts for name in names if name.strip()]


def schema_document(
    tables: "Sequence[Table]", file: Path | None, target: str | None, person: str | None
) -> Any:
    """The schema file, or else a draft from the tables without noise, for work that stays here."""
    import msgspec

    from fedxai_core.errors import require
    from fedxai_core.tables import draft_schema
    from fedxai_services.config import read_yaml

    if file is not None:
        require(target is None, "the schema names the target, so leave out --target")
        return read_yaml(file)
    draft = draft_schema(tables, target, person=person)
    for note in (*(note for table in tables for note in table.notes), *draft.notes):
        say(f"  {note}")
    return msgspec.to_builtins(draft.schema)


def build_spec(
    document: Any,
    method: str | None,
    epsilon: float | None,
    exact: bool,
    holdout: float | None,
    settings: list[str] | None,
) -> "JobSpec":
    from fedxai_core.spec import JobSpec
    from fedxai_services.config import convert

    whole = job_document(document, method, epsilon, exact, holdout, settings)
    return convert(whole, JobSpec, Path("the job"))


def job_document(
    document: Any,
    method: str | None,
    epsilon: float | None,
    exact: bool,
    holdout: float | None,
    settings: list[str] | None,
) -> dict[str, Any]:
    """The options override what `document` says."""
    import yaml

    from fedxai_core.errors import FedxaiError, require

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
    return dict(document)
