"""`fedxai job`: the methods of `fedxai.Federation`, with their results as text."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedxai
from fedxai_services.cli import study
from fedxai_services.cli.run import ConfigFile
from fedxai_services.cli.spec import Clients, describes_job, with_file

if TYPE_CHECKING:
    from fedxai.status import Status
    from fedxai_services.job_options import JobOptions

app = typer.Typer(help="Submit and follow jobs, and fetch their models.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The job's name.")]
NameOrNewest = Annotated[str, typer.Argument(help="The job's name. [default: the newest job]")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_json(status: "Status | Sequence[Status]") -> None:
    plain = [s.to_dict() for s in status] if isinstance(status, Sequence) else status.to_dict()
    # JSON has no number for the epsilon that exact jobs have spent.
    print(json.dumps(json.loads(json.dumps(plain), parse_constant=str), indent=1))


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from fedxai_core.formats import aligned

    print(*aligned([header, *rows], "<" * len(header)), sep="\n")


def _print_jobs(jobs: "Sequence[fedxai.Job]") -> None:
    from fedxai_core.formats import figure

    def row(job: fedxai.Job) -> list[str]:
        error = "-"
        if measure := job.holdout:
            margin = f" +- {figure(measure.margin, 2)}" if measure.margin else ""
            error = f"{measure.name} {figure(measure.value, 3)}{margin}"
        served = job.served_as and f"served as {', '.join(job.served_as)}"
        return [
            job.name,
            job.phase,
            job.method,
            "exact" if job.epsilon is None else f"{job.epsilon:g} per {job.unit}",
            str(job.rounds),
            error,
            f"{datetime.fromtimestamp(job.submitted_at, UTC):%F %R} UTC",
            job.error or job.step or served or job.not_promoted,
        ]

    header = "NAME", "PHASE", "METHOD", "EPSILON", "ROUNDS", "HOLDOUT", "SUBMITTED", "DETAIL"
    _print_table(header, map(row, jobs))


def _print_clients(clients: "Iterable[fedxai.Client]") -> None:
    def row(client: fedxai.Client) -> list[str]:
        state = "refuses" if client.refusal else "connected" if client.connected else "away"
        if not (budget := client.budget):
            return [client.name, state, *"---"]
        whole = f"epsilon {budget.epsilon:g} per {budget.unit}"
        if math.isinf(budget.epsilon_spent):
            whole += ", but no guarantee after exact jobs"
        left = str(budget.default_jobs_left)
        return [client.name, state, f"{budget.share_used:.0%}", left, whole]

    header = "CLIENT", "STATE", "BUDGET USED", "DEFAULT JOBS LEFT", "BUDGET"
    _print_table(header, map(row, clients))


def _print_plan(plan: "fedxai.Plan") -> None:
    _print_clients(plan.clients)
    if plan.steps:
        print()
        _print_table(("STEP", "SHARE OF THE JOB"), ((s.name, f"{s.share:.0%}") for s in plan.steps))
    if plan.fits:
        print(f"\nThe job fits, with c = {plan.colluders}. Nothing has been spent.")


def _print_served(served: "fedxai.Served") -> None:
    model = f"The model of {served.job}" if served.job else "No model"
    print(f"{model} is now served as {served.model_name}.")


def print_model(model: "fedxai.Model") -> None:
    from fedxai_core.explain.rules import rule_lines
    from fedxai_core.explain.summary import summary

    print(*rule_lines(model), "", summary(model), sep="\n")


@app.command()
def columns(config: ConfigFile, as_json: AsJson = False) -> None:
    """Show what the clients offer, and where they disagree. It is free."""
    from fedxai_core.codec import to_json

    found = fedxai.Federation(config).columns()
    sys.stdout.buffer.write(to_json(found)) if as_json else print(*found.lines(), sep="\n")


app.command()(study.describe)


@app.command()
@describes_job
def submit(
    config: ConfigFile,
    file: Annotated[Path | None, typer.Argument(help="The job, as YAML or JSON.")] = None,
    name: Annotated[str, typer.Option(help="Submitting a name again spends nothing.")] = "",
    clients: Clients = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Say for free whether it fits, and how it would spend."),
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job to its end.")] = False,
    as_json: AsJson = False,
    *,
    job: "JobOptions",
) -> None:
    """Submit a job. Without --target or a schema, it takes the schema of the newest job."""
    from fedxai_core.errors import require

    federation, options = fedxai.Federation(config), with_file(job, file)
    if dry_run:
        plan = federation.plan(clients=clients or (), **options)
        _print_json(plan) if as_json else _print_plan(plan)
        require(plan.fits, f"the job does not fit: {plan.problem}")
        return
    status = federation.submit(name, clients=clients or (), **options)
    if not as_json:
        print(status.name, flush=True)
    if wait:
        status = federation.wait(status.name)
    if as_json:
        _print_json(status)


app.command()(study.evaluate)


@app.command("list")
def list_jobs(config: ConfigFile, as_json: AsJson = False) -> None:
    """List the jobs, oldest first."""
    jobs = fedxai.Federation(config).jobs()
    _print_json(jobs) if as_json else _print_jobs(jobs)


@app.command()
def clients(
    config: ConfigFile,
    wait: Annotated[
        bool, typer.Option("--wait", help="First wait, for two minutes at most, until all connect.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the clients, and what is left of their budgets."""
    federation = fedxai.Federation(config)
    members = federation.wait_for_clients() if wait else federation.clients()
    _print_json(members) if as_json else _print_clients(members)


@app.command()
def status(config: ConfigFile, name: NameOrNewest = "", as_json: AsJson = False) -> None:
    """Show one job, and which clients took part."""
    from fedxai_core.formats import labelled

    job = fedxai.Federation(config).job(name)
    if as_json:
        _print_json(job)
        return
    _print_jobs([job])
    for label, names in (("Clients", job.clients), ("Absent", job.absent)):
        for line in labelled(label, ", ".join(names)):
            print(line)


@app.command()
def watch(config: ConfigFile, name: NameOrNewest = "") -> None:
    """Follow a job to its end. The exit status is 0 if it succeeds."""
    _print_jobs([fedxai.Federation(config).wait(name)])


@app.command()
def cancel(config: ConfigFile, name: Name) -> None:
    """Cancel a job. What it has spent stays spent; the rest of its reservation is freed."""
    _print_jobs([fedxai.Federation(config).cancel(name)])


@app.command()
def model(
    config: ConfigFile,
    name: Annotated[str, typer.Argument(help="[default: the job that succeeded last]")] = "",
    out: Annotated[Path | None, typer.Option(help="Write it here, not to standard output.")] = None,
    rules: Annotated[bool, typer.Option("--rules", help="Print it for people to read.")] = False,
) -> None:
    """Fetch a job's model file."""
    from fedxai_core.model.file import decode_model
    from fedxai_security.durable.files import write_durably

    data = fedxai.Federation(config).result(name)
    if out:
        write_durably(out, data, 0o644)
    if rules:
        print_model(decode_model(data))
    elif not out:
        sys.stdout.buffer.write(data)


@app.command()
def promote(
    config: ConfigFile,
    job: Annotated[str, typer.Argument(help="A job that has succeeded.")],
    name: Annotated[
        str, typer.Option("--as", help="The name to serve it under. [default: the job's own]")
    ] = "",
) -> None:
    """Serve a job's model in place of the present one."""
    _print_served(fedxai.Federation(config).promote(job, name))


@app.command()
def withdraw(
    config: ConfigFile,
    job: Annotated[
        str, typer.Argument(help="Refuse unless it is this job's model that is served.")
    ] = "",
    name: Annotated[str, typer.Option("--as", help="The name it is served under.")] = "default",
) -> None:
    """Stop serving the present model, and go back to the one before it."""
    _print_served(fedxai.Federation(config).withdraw(job, name))


@app.command()
def prune(
    config: ConfigFile,
    keep: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the newest stay.")],
) -> None:
    """Delete old model files. Each served model stays, and so does the one before it."""
    pruned = fedxai.Federation(config).prune(keep)
    print(f"Deleted the models of {', '.join(pruned)}." if pruned else "No model was deleted.")
