"""`fedxai simulate`: a whole federation on this machine."""

import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli import spec as options
from fedxai_services.cli.options import reads_tables
from fedxai_services.cli.progress import follow

if TYPE_CHECKING:
    from fedxai_core.tables import ReadOptions
    from fedxai_services.simulation.local import LocalFederation


def _finish(federation: "LocalFederation", job: str, out: Path) -> None:
    from fedxai_core.explain.rules import rule_lines
    from fedxai_core.explain.summary import summary
    from fedxai_core.model.file import decode_model
    from fedxai_security.durable.files import write_durably
    from fedxai_services.report.evidence import leave_evidence

    with federation.remote() as remote:
        data = remote.model(job)
    model = decode_model(data)
    files = {"model.json": data, "metrics.prom": federation.metrics().encode()}
    for name, content in files.items():
        write_durably(out / name, content, 0o644)
    print("", *rule_lines(model), "", summary(model), "", sep="\n", flush=True)
    check = leave_evidence(federation, out)
    options.say(f"Wrote {', '.join(str(out / name) for name in (*files, 'report.html', 'audit'))}")
    options.say(f"Check the signed log with: {check}")


@reads_tables
def simulate(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="One file to deal out, or one per client. [default: a sample]"),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="What to predict. [default: the last column]")
    ] = None,
    inputs: options.Inputs = None,
    outcome: options.OutcomeKind = None,
    exposure: options.Exposure = None,
    rising: options.Rising = None,
    falling: options.Falling = None,
    clients: Annotated[int | None, typer.Option(help="How many clients. [default: 5]")] = None,
    method: options.Method = None,
    epsilon: options.Epsilon = None,
    exact: options.Exact = False,
    holdout: options.Holdout = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("out"),
    schema: options.SchemaFile = None,
    person_column: Annotated[
        str | None, typer.Option(help="Whose each row is. [default: a repeated person id, if any]")
    ] = None,
    each_row_is_a_person: options.EachRow = False,
    rows_per_person: Annotated[
        int | None, typer.Option(help="The most rows of a person in a private job. [default: 100]")
    ] = None,
    settings: options.Settings = None,
    *,
    read: "ReadOptions",
) -> None:
    """Run a whole federation on this machine.

    It uses the real aggregator and clients, as processes that talk over mTLS on loopback.
    """
    from fedxai_services.config import read_yaml
    from fedxai_services.simulation.local import LocalFederation
    from fedxai_services.simulation.setup import prepare

    document = {"schema": read_yaml(schema)} if schema else {}
    document = options.job_document(document, method, epsilon, exact, holdout, settings)

    # Unwinding removes the folder, which holds copies of the rows.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="fedxai-") as scratch:
        spec, members = prepare(
            files or [],
            Path(scratch),
            document,
            clients=clients,
            target=target,
            inputs=options.listed(inputs),
            outcome=outcome,
            exposure=exposure,
            rising=options.listed(rising),
            falling=options.listed(falling),
            person_column=person_column,
            each_row_is_a_person=each_row_is_a_person,
            rows_per_person=rows_per_person,
            read=read,
            say=options.say,
        )
        out.mkdir(parents=True, exist_ok=True)
        # A process that dies here does not come back.
        patience = {"graceSeconds": 5, "patienceSeconds": 5}
        with LocalFederation(Path(scratch), members, patience) as federation:
            options.say(
                f"Starting an aggregator and {len(members)} clients. CA and ledgers are throwaway."
            )
            federation.start_all()
            with federation.remote() as remote:
                job = follow(remote.watch(remote.submit(spec, "simulation").name))
            _finish(federation, job.name, out)
