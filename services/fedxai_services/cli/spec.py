"""The options that describe a job, shared by `simulate`, `job submit` and `audit attack`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fedxai_services.cli.options import expands

if TYPE_CHECKING:
    from fedxai_services.job_options import JobOptions

Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="What to predict.")]
Filter = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CONDITION",
        help="Use only some rows, such as 'age >= 18 and ward is east, north'. It needs noise.",
    ),
]
Derive = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FORMULA",
        help="A new column: log(a), a / b, a - b, days(start, end), year(d), month(d), "
        "weekday(d) or group(c, {name: [level, ...]}).",
    ),
]
Clients = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="The clients that take part. [default: all]"),
]
MinClients = Annotated[
    int | None,
    typer.Option(metavar="N", help="Go ahead with any N or more clients that accept the job."),
]
RowsPerPerson = Annotated[
    int | None,
    typer.Option(metavar="N", help="Use fewer of a person's rows than the catalogues allow."),
]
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


def _job_options(
    target: Target = None,
    inputs: Inputs = None,
    outcome: OutcomeKind = None,
    exposure: Exposure = None,
    derive: Derive = None,
    filter: Filter = None,
    method: Method = None,
    rising: Rising = None,
    falling: Falling = None,
    epsilon: Epsilon = None,
    exact: Exact = False,
    holdout: Holdout = None,
    schema: SchemaFile = None,
    min_clients: MinClients = None,
    rows_per_person: RowsPerPerson = None,
    settings: Settings = None,
) -> Any:
    given = locals() | {"settings": _settings(settings)}
    return {name: value for name, value in given.items() if value is not None}


# Replaces a command's keyword parameter `job`, its `JobOptions`, by one option a key.
describes_job = expands("job", _job_options)


def _settings(settings: list[str] | None) -> dict[str, Any]:
    import yaml

    from fedxai_core.errors import FedxaiError, require
    from fedxai_services.job_options import overlaid

    document: dict[str, Any] = {}
    for setting in settings or ():
        path, equals, text = setting.partition("=")
        require(equals, f"--set needs KEY=VALUE, not {setting!r}")
        try:
            value = yaml.safe_load(text)
        except yaml.YAMLError:
            raise FedxaiError(f"cannot apply --set {setting!r}") from None
        for key in reversed(path.split(".")):
            value = {key: value}
        document = overlaid(document, value)
    return document


def with_file(job: "JobOptions", file: Path | None) -> "JobOptions":
    """The options, over the settings in a job's `file`."""
    from fedxai_core.errors import require
    from fedxai_services.config import read_yaml
    from fedxai_services.job_options import overlaid

    document = read_yaml(file) if file else {}
    require(isinstance(document, dict), "a job's file must hold keys and values")
    if job.get("schema") or job.get("target"):
        document.pop("schema", None)
    return {**job, "settings": overlaid(document, job.get("settings") or {})}


def say(text: str) -> None:
    from fedxai_core.formats import safe

    print(safe(text), file=sys.stderr)
