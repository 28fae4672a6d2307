"""`fedxai job`: submit jobs to a running aggregator, follow them, and fetch their models."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedxai_services.cli import spec as options
from fedxai_services.cli.progress import follow
from fedxai_services.cli.run import ConfigFile

if TYPE_CHECKING:
    from fedxai_proto.v1 import fedxai_pb2 as pb
    from fedxai_services.network.remote import Remote

app = typer.Typer(help="Submit and follow jobs, and fetch their models.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The job's name.")]
NameOrNewest = Annotated[str, typer.Argument(help="The job's name. [default: the newest job]")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connect(config: Path) -> "Remote":
    from fedxai_services.config import CallerConfig, load
    from fedxai_services.network.remote import Remote

    return Remote(load(config, CallerConfig))


def _plain(message: Any) -> Any:
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(message, always_print_fields_with_no_presence=True)


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from fedxai_core.formats import safe

    lines = [header, *([safe(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _print_jobs(jobs: "Sequence[pb.Job]") -> None:
    from fedxai_core.formats import figure

    header = "NAME", "PHASE", "METHOD", "EPSILON", "ROUNDS", "HOLDOUT RMSE", "SUBMITTED", "DETAIL"
    rows = (
        (
            job.name,
            job.phase,
            job.method,
            f"{job.epsilon:g} per {job.unit}" if job.HasField("epsilon") else "exact",
            str(job.rounds),
            figure(job.holdout_rmse) if job.HasField("holdout_rmse") else "-",
            f"{datetime.fromtimestamp(job.submitted_at, UTC):%F %R} UTC",
            job.error or job.step,
        )
        for job in jobs
    )
    _print_table(header, rows)


def _print_clients(clients: "Iterable[pb.Member]") -> None:
    def row(client: "pb.Member") -> list[str]:
        budget = client.budget
        standing = [
            f"{budget.share_used:.0%}",
            str(budget.default_jobs_left),
            f"{budget.epsilon_spent:.3g} of {budget.epsilon:g} per {budget.unit}",
        ]
        state = "refuses" if client.refusal else "connected" if client.connected else "away"
        return [client.name, state, *(standing if client.HasField("budget") else "---")]

    header = "CLIENT", "STATE", "BUDGET USED", "DEFAULT JOBS LEFT", "EPSILON SPENT"
    _print_table(header, map(row, clients))


def _print_plan(plan: "pb.JobPlan") -> None:
    _print_clients(plan.clients)
    if plan.steps:
        print()
        _print_table(("STEP", "SHARE OF THE JOB"), ((s.name, f"{s.share:.0%}") for s in plan.steps))
    if plan.fits:
        print(f"\nThe job fits, with c = {plan.colluders}. Nothing has been spent.")


def _newest(remote: "Remote") -> str:
    from fedxai_core.errors import require

    jobs = remote.jobs()
    require(jobs, "no job has been submitted yet")
    return jobs[-1].name


@app.command()
def submit(
    config: ConfigFile,
    file: Annotated[Path | None, typer.Argument(help="The job, as YAML or JSON.")] = None,
    schema: options.SchemaFile = None,
    name: Annotated[str, typer.Option(help="Submitting a name again spends nothing.")] = "",
    method: options.Method = None,
    epsilon: options.Epsilon = None,
    exact: options.Exact = False,
    holdout: options.Holdout = None,
    settings: options.Settings = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Say for free whether it fits, and how it would spend."),
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job to its end.")] = False,
    as_json: AsJson = False,
) -> None:
    """Submit a job. Without a schema it takes that of the newest job."""
    from fedxai_core.errors import require
    from fedxai_core.formats import safe
    from fedxai_services.config import read_yaml

    document = read_yaml(file) if file else {}
    with connect(config) as remote:
        if isinstance(document, dict) and (schema or "schema" not in document):
            newest = "" if schema else remote.describe().schema
            require(schema or newest, "the job needs --schema; `fedxai data check` drafts one")
            document["schema"] = read_yaml(schema) if schema else json.loads(newest)
        spec = options.build_spec(document, method, epsilon, exact, holdout, settings)
        if dry_run:
            plan = remote.plan(spec)
            print(json.dumps(_plain(plan), indent=1)) if as_json else _print_plan(plan)
            require(plan.fits, f"the job does not fit: {safe(plan.problem)}")
            return
        job = remote.submit(spec, name)
        if not as_json:
            print(job.name, flush=True)
        if wait:
            job = follow(remote.watch(job.name))
        if as_json:
            print(json.dumps(_plain(job), indent=1))


@app.command("list")
def list_jobs(config: ConfigFile, as_json: AsJson = False) -> None:
    """List the jobs, oldest first."""
    with connect(config) as remote:
        jobs = remote.jobs()
    print(json.dumps(list(map(_plain, jobs)), indent=1)) if as_json else _print_jobs(jobs)


@app.command()
def clients(config: ConfigFile, as_json: AsJson = False) -> None:
    """List the clients, and what is left of their budgets."""
    with connect(config) as remote:
        members = remote.describe().clients
    print(json.dumps(list(map(_plain, members)), indent=1)) if as_json else _print_clients(members)


@app.command()
def status(config: ConfigFile, name: NameOrNewest = "", as_json: AsJson = False) -> None:
    """Show one job."""
    with connect(config) as remote:
        job = remote.get(name or _newest(remote))
    print(json.dumps(_plain(job), indent=1)) if as_json else _print_jobs([job])


@app.command()
def watch(config: ConfigFile, name: NameOrNewest = "") -> None:
    """Follow a job to its end. The exit status is 0 if it succeeds."""
    with connect(config) as remote:
        _print_jobs([follow(remote.watch(name or _newest(remote)))])


@app.command()
def cancel(config: ConfigFile, name: Name) -> None:
    """Cancel a job. What it has spent stays spent; the rest of its reservation is freed."""
    with connect(config) as remote:
        _print_jobs([remote.cancel(name)])


@app.command()
def model(
    config: ConfigFile,
    name: Annotated[str, typer.Argument(help="[default: the job that succeeded last]")] = "",
    out: Annotated[Path | None, typer.Option(help="Write it here, not to standard output.")] = None,
    rules: Annotated[bool, typer.Option("--rules", help="Print it for people to read.")] = False,
) -> None:
    """Fetch a job's model file."""
    from fedxai_security.durable.files import write_durably

    with connect(config) as remote:
        data = remote.model(name)
    if out:
        write_durably(out, data, 0o644)
    if rules:
        from fedxai_core.explain.rules import rule_lines
        from fedxai_core.explain.summary import summary
        from fedxai_core.model.file import decode_model

        fetched = decode_model(data)
        print(*rule_lines(fetched), "", summary(fetched), sep="\n")
    elif not out:
        sys.stdout.buffer.write(data)
