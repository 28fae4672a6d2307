"""`fedxai audit`: export the log, verify it offline, report on a job, and attack the pipeline."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli import spec as options
from fedxai_services.cli.job import AsJson, connect
from fedxai_services.cli.options import reads_tables
from fedxai_services.cli.run import ConfigFile

if TYPE_CHECKING:
    from fedxai_core.spec import JobSpec
    from fedxai_core.tables import ReadOptions
    from fedxai_security.audit.attacks.suite import Attacks
    from fedxai_security.audit.verify.verdict import Verdict

app = typer.Typer(help="Check what was released, and what it leaks.", no_args_is_help=True)

BundleFile = Annotated[Path, typer.Argument(help="A bundle from `fedxai audit export`.")]
Rosters = Annotated[
    list[Path],
    typer.Option("--roster", help="Your own copy of today's roster. Repeat it for earlier ones."),
]
Heads = Annotated[
    list[Path] | None,
    typer.Option("--head", help="A file from `fedxai ledger export`, or a folder of *.head files."),
]
Lost = Annotated[
    list[str] | None,
    typer.Option(metavar="JOB", help="Accept that the log lacks this job, as after a restore."),
]
Out = Annotated[Path, typer.Option(help="The file to write; - for standard output.")]


def save(data: bytes, out: Path) -> None:
    from fedxai_core.errors import require
    from fedxai_security.durable.files import write_durably

    if out == Path("-"):
        sys.stdout.buffer.write(data)
        return
    require(out.parent.is_dir() and not out.is_dir(), f"--out {out} must name a file in a folder")
    write_durably(out, data, 0o644)
    print(f"Wrote {out}", file=sys.stderr)


def _verified(
    bundle: bytes, rosters: list[Path], heads: list[Path] | None, lost: list[str] | None
) -> "Verdict":
    from fedxai_core.errors import require
    from fedxai_security.audit.verify.verify import verify
    from fedxai_services.network.trust import load_roster

    files: dict[str, bytes] = {}
    for path in heads or ():
        found = sorted(path.glob("*.head")) if path.is_dir() else [path]
        require(found, f"the folder {path} holds no *.head file")
        files |= {str(file): file.read_bytes() for file in found}
    return verify(bundle, [load_roster(path) for path in rosters], files, lost or ())


def _verdict_lines(verdict: "Verdict") -> Iterator[str]:
    from fedxai_core.formats import aligned, labelled, plural
    from fedxai_security.audit.verify.bundle import date

    jobs = [
        (
            job.name,
            job.phase,
            job.method,
            "exact"
            if job.epsilon is None
            else f"{job.epsilon:.3g} of {job.claimed_epsilon:g} per {job.unit}",
            str(len(job.rounds)),
            str(job.unreleased),
            (job.model or "-")[:16],
        )
        for job in verdict.jobs
    ]
    header = "JOB", "PHASE", "METHOD", "EPSILON", "SUMS", "UNFINISHED", "MODEL SHA-256"
    yield from [*aligned([header, *jobs], "<<<<>><"), ""]
    clients = [
        (
            client.name,
            f"{client.share_used:.0%}",
            f"unbounded ({plural(client.exact_sums, 'exact sum')})"
            if client.epsilon is None
            else f"{client.epsilon:.3g} of {client.budget_epsilon:g} per {client.unit}",
            date(client.confirmed) if client.confirmed else "no",
        )
        for client in verdict.clients
    ]
    titles = "CLIENT", "BUDGET USED", "LIFETIME EPSILON", "CONFIRMED BY ITS HEAD"
    yield from [*aligned([titles, *clients], "<><<"), ""]
    yield from labelled(
        "Verified",
        f"The log of {verdict.federation!r} as of {date(verdict.exported)}: signatures, order, "
        "each sum against its clients' receipts, every epsilon, and the models.",
        13,
    )
    for label, lines in (("Warning", verdict.warnings), ("Not checked", verdict.unchecked)):
        for line in lines:
            yield from labelled(label, line, 13)


@app.command()
def export(config: ConfigFile, out: Out = Path("log.bundle")) -> None:
    """Fetch the signed log, the clients' receipts and the models. Collect the heads first."""
    with connect(config) as remote:
        data = remote.audit_bundle()
    save(data, out)


@app.command()
def verify(
    bundle: BundleFile,
    rosters: Rosters,
    heads: Heads = None,
    lost: Lost = None,
    model: Annotated[
        Path | None, typer.Option(help="Also check that a job in the log made this model file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Verify a bundle offline. The exit status is 1 if it fails, and the error names the fault."""
    from fedxai_core.codec import to_json
    from fedxai_core.formats import labelled
    from fedxai_security.audit.verify.faults import AuditError
    from fedxai_security.audit.verify.verify import job_behind

    try:
        verdict = _verified(bundle.read_bytes(), rosters, heads, lost)
        job, is_lost = job_behind(model.read_bytes(), verdict) if model else (None, False)
    except AuditError as error:
        if as_json:
            sys.stdout.buffer.write(to_json({"fault": error.fault, "detail": error.detail}))
        raise
    if as_json:
        answer = {"fault": None, "modelOf": job, "modelLost": is_lost, "verdict": verdict}
        sys.stdout.buffer.write(to_json(answer))
        return
    print(*_verdict_lines(verdict), sep="\n")
    if job:
        whose = f"the lost job {job!r}, as its clients signed" if is_lost else f"the job {job!r}"
        print(*labelled("Model", f"{model} is the model of {whose}.", 13), sep="\n")


@app.command()
def report(
    bundle: BundleFile,
    rosters: Rosters,
    heads: Heads = None,
    lost: Lost = None,
    job: Annotated[str, typer.Option(help="[default: the job that succeeded last]")] = "",
    out: Out = Path("report.html"),
) -> None:
    """Verify a bundle, and write one self-contained page about one of its jobs."""
    from fedxai_services.report.page import render_report

    try:
        data = bundle.read_bytes()
        verdict = _verified(data, rosters, heads, lost)
    except Exception:
        # The older page says "Verified". It is kept, since it shows that the log once passed.
        if out != Path("-") and out.is_file():
            aside = out.replace(out.with_name(f"{out.name}.superseded"))
            print(f"Moved the older {out} to {aside}", file=sys.stderr)
        raise
    save(render_report(data, verdict, job).encode(), out)


def _attack_lines(found: "Attacks", spec: "JobSpec") -> Iterator[str]:
    from fedxai_core.explain.rules import level_names
    from fedxai_core.formats import aligned, figure, labelled, plural

    canaries, auc, row = found.canaries, found.membership.auc, found.reconstruction
    job = "an exact job" if spec.exact else f"a job at epsilon {spec.epsilon:g}"
    yield f"Attacked {job} on {plural(found.rows, 'row')}.\n"
    if canaries is None:
        audit = "Not run: an exact job claims no epsilon."
    else:
        audit = (
            f"{'REFUTED' if canaries.refuted else 'Not refuted'}: epsilon is at least "
            f"{canaries.lower_bound:.2f} (95% confidence), and {canaries.claimed:g} is claimed. "
            f"{canaries.right} of {canaries.guesses} guesses were right; all of them would show "
            f"{canaries.reach:.2f}. An audit can refute a claim, never prove it."
        )
    yield from labelled("Canaries", audit, 16)
    level = "CLEARLY ABOVE" if auc.low > 0.55 else "Near" if auc.low > 0.5 else "Not above"
    yield from labelled(
        "Membership",
        f"{level} chance: AUC {auc.value:.3f} "
        f"(95% interval {auc.low:.3f} to {auc.high:.3f}), over {found.membership.models} models "
        f"and {plural(found.membership.targets, 'row')}. Guessing gives 0.5.",
        16,
    )
    yield from labelled(
        "Reconstruction",
        f"{'RECOVERED' if row.recovered else 'Not recovered'}: from the sums and all other rows, "
        f"it found {row.found} of a row's {len(row.truth)} values.",
        16,
    )
    table = [("", "COLUMN", "TRUE", "GUESSED")]
    columns = (*spec.schema.inputs, spec.schema.target)
    for column, *values in zip(columns, row.truth, row.guess, strict=True):
        truth, guess = (
            "missing" if v != v else level_names(column)[int(v)] if column.levels else figure(v, 6)
            for v in values
        )
        table.append((" " * 14, column.name, truth, guess))
    yield from aligned(table, "<<>>")


@app.command()
@reads_tables
def attack(
    file: Annotated[Path, typer.Argument(help="A table of your own. It stays on this machine.")],
    target: Annotated[
        str | None, typer.Option(help="What to predict. [default: the last column]")
    ] = None,
    schema: options.SchemaFile = None,
    clients: Annotated[int, typer.Option(help="How many clients share the noise.")] = 5,
    epsilon: options.Epsilon = None,
    exact: options.Exact = False,
    settings: options.Settings = None,
    as_json: AsJson = False,
    *,
    read: "ReadOptions",
) -> None:
    """Attack the real training pipeline. The exit status is 1 if its epsilon is refuted."""
    import numpy as np

    from fedxai_core.codec import to_json
    from fedxai_core.errors import require
    from fedxai_core.tables import read_table
    from fedxai_security.audit.attacks.adversary import Pipeline
    from fedxai_security.audit.attacks.suite import attack

    table = read_table(file, read)
    document = {"schema": options.schema_document([table], schema, target, None)}
    spec = options.build_spec(document, None, epsilon, exact, 0.0, settings)
    table.require_for_owner([column.name for column in (*spec.schema.inputs, spec.schema.target)])
    found = attack(Pipeline(spec, clients), table.rows(spec.schema)[0], np.random.default_rng())
    if as_json:
        sys.stdout.buffer.write(to_json(found))
    else:
        print(*_attack_lines(found, spec), sep="\n")
    require(not (found.canaries and found.canaries.refuted), "the claimed epsilon is refuted")
