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
    clients: Annotated[int | None, typer.Option(help="How many clients. [default: 5]")] = None,
    method: options.Method = None,
    epsilon: options.Epsilon = None,
    exact: options.Exact = False,
    holdout: options.Holdout = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("out"),
    schema: options.SchemaFile = None,
    person_column: Annotated[
        str | None, typer.Option(help="Protect persons, named in this column, instead of rows.")
    ] = None,
    rows_per_person: Annotated[
        int | None, typer.Option(help="How many of each person's rows a private job uses.")
    ] = None,
    settings: options.Settings = None,
    *,
    read: "ReadOptions",
) -> None:
    """Run a whole federation on this machine.

    It uses the real aggregator and clients, as processes that talk over mTLS on loopback.
    """
    from fedxai_core.errors import require
    from fedxai_core.tables import read_table
    from fedxai_services.simulation import sites
    from fedxai_services.simulation.local import LocalFederation

    files = files or []
    count = sites.count_clients(len(files), clients)
    require(
        (person_column is None) == (rows_per_person is None) and (files or not person_column),
        "--person-column and --rows-per-person go together, and need a file",
    )
    tables = [read_table(file, read) for file in files]
    document = {"schema": options.schema_document(tables, schema, target, person_column)}
    document["rowsPerPerson"] = rows_per_person
    if count == 2:
        document["colluders"] = 0
        options.say("Each of two clients can work out the other's part of a sum, so c is 0.")
    spec = options.build_spec(document, method, epsilon, exact, holdout, settings)
    needed = [column.name for column in (*spec.schema.inputs, spec.schema.target)]
    for table in tables:
        table.require_for_owner(needed + ([person_column] if person_column else []))
    out.mkdir(parents=True, exist_ok=True)

    # Unwinding removes the folder, which holds copies of the rows.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="fedxai-") as scratch:
        if tables:
            data = sites.table_data(tables, files, count, person_column, Path(scratch))
        else:
            data = sites.sample_data(count)
        policy = sites.policy_for(spec, person_column)
        members = {name: {"data": part, "policy": policy} for name, part in data.items()}
        # A process that dies here does not come back.
        patience = {"graceSeconds": 5, "patienceSeconds": 5}
        with LocalFederation(Path(scratch), members, patience) as federation:
            options.say(
                f"Starting an aggregator and {count} clients. CA and ledgers are throwaway."
            )
            federation.start_all()
            with federation.remote() as remote:
                job = follow(remote.watch(remote.submit(spec, "simulation").name))
            _finish(federation, job.name, out)
