"""`fedxai audit`: export the log, verify it offline, report on a job, and attack real gates."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli.attack import attack
from fedxai_services.cli.job import AsJson
from fedxai_services.cli.run import ConfigFile

if TYPE_CHECKING:
    from fedxai_security.audit.verify.verdict import Verdict

app = typer.Typer(help="Check what was released, and what it leaks.", no_args_is_help=True)

_MOST_EVENTS = 20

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
            f"{job.noise.ratio:.2f}" if job.noise else "-",
            (job.model or "-")[:16] + " (pruned)" * job.pruned,
        )
        for job in verdict.jobs
    ]
    header = "JOB", "PHASE", "METHOD", "EPSILON", "SUMS", "UNFINISHED", "NOISE", "MODEL SHA-256"
    yield from [*aligned([header, *jobs], "<<<<>>><"), ""]
    clients = [
        (
            client.name,
            f"{client.share_used:.0%}",
            str(client.jobs_left),
            f"unbounded ({plural(client.exact_sums, 'exact sum')})"
            if client.epsilon is None
            else f"{client.epsilon:.3g} of {client.budget_epsilon:g} per {client.unit}",
            date(client.confirmed) if client.confirmed else "no",
        )
        for client in verdict.clients
    ]
    titles = "CLIENT", "BUDGET USED", "JOBS LEFT", "LIFETIME EPSILON", "CONFIRMED BY ITS HEAD"
    yield from [*aligned([titles, *clients], "<>><<"), ""]
    yield from labelled(
        "Verified",
        f"The log of {verdict.federation!r} as of {date(verdict.exported)}: signatures, order, "
        "each sum against its clients' receipts, every epsilon, and the models.",
        13,
    )
    if noise := verdict.noise:
        yield from labelled(
            "Noise",
            f"{noise.ratio:.3f} times what was charged for (95% interval {noise.low:.3f} to "
            f"{noise.high:.3f}), on {noise.values:,} values whose true sum is known. That shows "
            "nothing of clipping or DP-SGD, and trusts the aggregator to log what it received.",
            13,
        )
    served = [f"{name!r} is the model of the job {job!r}." for name, job in verdict.served.items()]
    events = [
        f"{date(event.time)}: {event.text}"
        for event in verdict.events
        if event.text not in verdict.warnings
    ]
    if len(events) > _MOST_EVENTS:
        earlier = f"{plural(len(events) - _MOST_EVENTS, 'earlier event')}, which --json lists."
        events = [earlier, *events[-_MOST_EVENTS:]]
    for label, lines in (
        ("Served", served),
        ("Event", events),
        ("Warning", verdict.warnings),
        ("Not checked", verdict.unchecked),
    ):
        for line in lines:
            yield from labelled(label, line, 13)


@app.command()
def export(config: ConfigFile, out: Out = Path("log.bundle")) -> None:
    """Fetch the signed log, the clients' receipts and the models. Collect the heads first."""
    import fedxai

    save(fedxai.Federation(config).audit_bundle(), out)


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
        print(*labelled("Model", f"{model} is the result of {whose}.", 13), sep="\n")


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


app.command()(attack)
