"""Checks a bundle offline. It trusts the auditor's rosters and the clients' heads, nothing else."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby

from fedxai_core.codec import digest
from fedxai_core.model.file import Model
from fedxai_core.study.results import decode_result
from fedxai_security.audit.verify.bundle import Seal, read_bundle
from fedxai_security.audit.verify.charges import Book, Part, read_books
from fedxai_security.audit.verify.controls import check_noise
from fedxai_security.audit.verify.custody import read_custody
from fedxai_security.audit.verify.faults import blaming, expect
from fedxai_security.audit.verify.findings import Parts, client_finding, job_finding
from fedxai_security.audit.verify.history import Lifetimes
from fedxai_security.audit.verify.matching import OLD_BUNDLE
from fedxai_security.audit.verify.releases import Job, read_jobs, read_log
from fedxai_security.audit.verify.signers import Signers
from fedxai_security.audit.verify.verdict import ClientFinding, JobFinding, Verdict
from fedxai_security.identity.roster import Roster


def verify(
    data: bytes, rosters: Sequence[Roster], heads: Mapping[str, bytes], lost: Collection[str] = ()
) -> Verdict:
    """Raises an `AuditError` at the first fault. Today's roster comes first in `rosters`, and the
    keys of `heads` name those files in messages. `lost` names jobs that the log may lack."""
    signers = Signers(rosters)
    with blaming("malformed", "the bundle"):
        bundle = read_bundle(data)
    contents = bundle.contents
    _, seal = signers.dated(bundle.seal, Seal, "aggregator", "the bundle's seal")
    links = read_log(contents.log, signers)
    jobs = read_jobs(links, signers)
    count = len(contents.log)
    expect(count >= seal.entries, "truncated", f"the log has {count} of {seal.entries} entries")
    books = read_books(contents.receipts, heads, signers)
    losses, parts = _lost_jobs(jobs, books, lost), _parts_by_job(jobs, books)
    custody = read_custody(links, jobs)
    findings = [
        job_finding(job, parts[job.digest], books, job.terms.job in custody.pruned) for job in jobs
    ]
    for job, finding in zip(jobs, findings, strict=True):
        _check_model(job, finding, parts[job.digest], contents.models.get(job.terms.job))
    strays = contents.models.keys() - {finding.name for finding in findings if finding.model}
    expect(not strays, "swapped", "the bundle holds a model that no job in the log made")
    # Last, because each check above says better what has changed.
    sealed = (count, contents.digest()) == (seal.entries, seal.contents)
    expect(sealed, "edited", "the bundle is not the one that the aggregator sealed")

    noise, lifetimes = check_noise(jobs), Lifetimes()
    changes = [e for book in books for r in book.entries for e in lifetimes.add(book.client, r)]
    clients = [
        client_finding(list(own), lifetimes.clients[name])
        for name, own in groupby(books, lambda book: book.client)
    ]
    return Verdict(
        federation=signers.today.federation,
        exported=seal.time,
        entries=count,
        jobs=tuple(findings),
        clients=tuple(clients),
        noise=noise,
        events=tuple(sorted([*changes, *custody.events], key=lambda event: event.time)),
        served=custody.served,
        lost_models=_lost_models(findings, books, lost),
        warnings=(
            *signers.warnings,
            *losses,
            *(event.text for event in changes if event.kind != "approval"),
            *_warnings(jobs, parts, lifetimes.clients, signers.today),
        ),
        unchecked=tuple(_unchecked(clients, signers.today)),
    )


def job_behind(model: bytes, verdict: Verdict) -> tuple[str, bool]:
    """The job that made this model file, and whether it is a lost one. Raises if none did."""
    name = digest(model).hex()
    for job in verdict.jobs:
        if job.model == name:
            return job.name, False
    expect(
        name in verdict.lost_models,
        "swapped",
        f"no job in the log made the model with SHA-256 {name}",
    )
    return verdict.lost_models[name], True


def _lost_models(
    jobs: Sequence[JobFinding], books: Sequence[Book], lost: Collection[str]
) -> dict[str, str]:
    logged = {job.model for job in jobs}
    return {
        model.hex(): part.account.job
        for book in books
        for part in book.parts.values()
        for model in part.models
        if part.account.job in lost and model.hex() not in logged
    }


def _lost_jobs(jobs: Sequence[Job], books: Sequence[Book], lost: Collection[str]) -> list[str]:
    """A warning for each job that only the ledgers know. Raises for one that is not in `lost`.

    A job is known by its terms, so another job that took a lost one's name does not stand for it.
    """
    reused = {job.terms.job for job in jobs}
    logged, names = {job.digest for job in jobs}, set()
    for book in books:
        for name in (part.account.job for terms, part in book.parts.items() if terms not in logged):
            expect(
                name in lost,
                "truncated",
                f"{book.client} took part in a job {name[:80]!r} that the log lacks"
                f"{' (another has its name)' * (name in reused)}; {OLD_BUNDLE}, and if the "
                "aggregator was restored from a backup, accept the loss with --lost",
            )
            names.add(name)
    return [
        f"The log lacks {'an earlier job named' if name in reused else 'the job'} {name!r}, which "
        "you accept as lost. Its charges still count."
        for name in sorted(names)
    ]


def _parts_by_job(jobs: Sequence[Job], books: Sequence[Book]) -> Mapping[bytes, Parts]:
    places = {job.digest: place for place, job in enumerate(jobs)}
    parts: dict[bytes, dict[str, list[Part]]] = {
        job.digest: {client: [] for client in job.terms.clients} for job in jobs
    }
    for book in books:
        logged = [terms for terms in book.parts if terms in places]
        for terms in logged:
            parts[terms].setdefault(book.client, []).append(book.parts[terms])
        in_order = logged == sorted(logged, key=lambda terms: places[terms])
        expect(in_order, "reordered", f"{book.client} ran the jobs in another order")
    return parts


def _check_model(job: Job, finding: JobFinding, parts: Parts, data: bytes | None) -> None:
    if finding.model is None:
        return
    what = f"the {job.result} of {job}"
    for client, own in parts.items():
        shown = {part.models[-1].hex() for part in own if part.models}
        expect(shown <= {finding.model}, "swapped", f"{what} is not the one {client} signed for")
    if data is None:
        expect(finding.pruned, "truncated", f"the bundle lacks {what}")
        return
    expect(digest(data).hex() == finding.model, "swapped", f"{what} is not the one in the log")
    with blaming("malformed", what):
        model = decode_result(data, "it")
    spec, privacy = job.terms.spec, model.privacy
    task = model.method if isinstance(model, Model) else model.task
    same = (model.schema, task) == (spec.schema, spec.task)
    expect(same, "swapped", f"{what} has another schema or method than the job")
    smallest = min((round.clients for round in finding.rounds), default=0)
    expect(
        privacy
        and (privacy.epsilon, privacy.delta) == (finding.claimed_epsilon, finding.delta)
        and privacy.unit in ("row", finding.unit)
        and (privacy.colluders, privacy.smallest_cohort) == (job.terms.colluders, smallest),
        "overspent",
        f"{what} states another guarantee than the job's rounds give",
    )


def _warnings(
    jobs: Sequence[Job], parts: Mapping[bytes, Parts], clients: Collection[str], roster: Roster
) -> Iterator[str]:
    for client in clients:
        if client not in roster.clients:
            yield f"{client} is no longer on the roster."
    for job in jobs:
        signed_for = any(part.models for own in parts[job.digest].values() for part in own)
        if job.phase == "succeeded" and not signed_for:
            what = f"the {job.result} of {job}"
            yield f"No client signed for {what}: only the aggregator vouches for it."
        elif job.phase != "succeeded" and signed_for:
            yield f"Clients were told of a model of {job}, which the log shows as {job.phase}."


def _unchecked(clients: Sequence[ClientFinding], roster: Roster) -> Iterator[str]:
    names = {*roster.clients, *(client.name for client in clients)}
    unheard = sorted(names - {client.name for client in clients if client.confirmed})
    risk = "the aggregator could have left out its newest jobs or rounds, with their receipts"
    if len(unheard) == len(names):
        yield (
            f"Whether the log is complete. With no up-to-date head from any client, {risk}. "
            "Ask each client's owner for `fedxai ledger export`."
        )
    elif unheard:
        yield (
            f"Whether all is shown of {', '.join(unheard)}. With no up-to-date head from there, "
            f"{risk}, where no other client took part."
        )
