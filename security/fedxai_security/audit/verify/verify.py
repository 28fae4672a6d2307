"""Checks a bundle offline. It trusts the auditor's rosters and the clients' heads, nothing else."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from fedxai_core.codec import digest
from fedxai_core.model.file import decode_model
from fedxai_security.audit.verify.bundle import Seal, date, read_bundle
from fedxai_security.audit.verify.charges import Book, Part, read_books
from fedxai_security.audit.verify.custody import read_custody
from fedxai_security.audit.verify.faults import blaming, expect
from fedxai_security.audit.verify.matching import OLD_BUNDLE, match
from fedxai_security.audit.verify.releases import Job, read_jobs, read_log
from fedxai_security.audit.verify.signers import Signers
from fedxai_security.audit.verify.verdict import ClientFinding, JobFinding, Round, Verdict
from fedxai_security.identity.roster import Roster
from fedxai_security.ledger.entries import Charge
from fedxai_security.privacy.accounting import Cost

UNRELEASED = "abandoned rounds"

# One job's parts of the ledgers, by client.
Parts = Mapping[str, Sequence[Part]]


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
        _finding(job, parts[job.digest], books, job.terms.job in custody.pruned) for job in jobs
    ]
    for job, finding in zip(jobs, findings, strict=True):
        _check_model(job, finding, parts[job.digest], contents.models.get(job.terms.job))
    strays = contents.models.keys() - {finding.name for finding in findings if finding.model}
    expect(not strays, "swapped", "the bundle holds a model that no job in the log made")
    # Last, because each check above says better what has changed.
    sealed = (count, contents.digest()) == (seal.entries, seal.contents)
    expect(sealed, "edited", "the bundle is not the one that the aggregator sealed")

    clients = [_client(list(own)) for _, own in groupby(books, lambda book: book.client)]
    return Verdict(
        federation=signers.today.federation,
        exported=seal.time,
        entries=count,
        jobs=tuple(findings),
        clients=tuple(clients),
        events=tuple(custody.events),
        served=custody.served,
        lost_models=_lost_models(findings, books, lost),
        warnings=(*signers.warnings, *losses, *_warnings(jobs, parts, books, signers.today)),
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


def _used(job: Job, parts: Sequence[Part]) -> Cost:
    sgd = job.terms.cost.sgd if job.terms.cost else None
    steps = sum(part.account.steps for part in parts)
    return Cost(sum(part.account.rho for part in parts), sgd and replace(sgd, steps=steps))


def _budget(job: Job, charges: Sequence[Charge], order: int) -> dict[str, float]:
    steps = {release.receipt: release.record.step for release in job.releases}
    prices = defaultdict[str, float](float)
    for charge in charges:
        prices[steps.get(charge.view, UNRELEASED)] += charge.cost.renyi(order)
    return {step: price / sum(prices.values()) for step, price in prices.items() if price}


def _finding(job: Job, parts: Parts, books: Sequence[Book], pruned: bool) -> JobFinding:
    terms, spec = job.terms, job.terms.spec
    unreleased = {answer for client, own in parts.items() for answer in match(job, client, own)}
    epsilon, budget = None, {}
    if terms.cost is not None:
        with blaming("overspent", str(job)):
            payers = {_used(job, own): client for client, own in parts.items()}
        epsilon, payer = max(
            ((cost.epsilon(spec.delta), client) for cost, client in payers.items()),
            default=(0.0, ""),
        )
        expect(
            epsilon <= spec.epsilon * (1 + 1e-9),
            "overspent",
            f"{job} claims epsilon {spec.epsilon:g}, and cost {payer} {epsilon:.4g}",
        )
        order = next((book.standing.budget.order for book in books if book.client == payer), 2)
        budget = _budget(job, [c for part in parts.get(payer, ()) for c in part.charges], order)
    rounds = (
        Round(view.round, r.step, r.query, len(r.cohort), time - r.seconds - job.started, r.seconds)
        for r, view, time in job.releases
    )
    return JobFinding(
        name=terms.job,
        phase=job.phase,
        method=spec.method,
        submitted_by=job.submitted_by,
        started=job.started,
        clients=terms.clients,
        unit=spec.unit,
        claimed_epsilon=None if spec.exact else spec.epsilon,
        epsilon=epsilon,
        delta=None if spec.exact else spec.delta,
        unreleased=len(unreleased),
        model=job.ended.model.hex() if job.ended and job.phase == "succeeded" else None,
        pruned=pruned,
        noise=None,
        budget=budget,
        rounds=tuple(rounds),
    )


def _check_model(job: Job, finding: JobFinding, parts: Parts, data: bytes | None) -> None:
    if finding.model is None:
        return
    what = f"the model of {job}"
    for client, own in parts.items():
        shown = {part.models[-1].hex() for part in own if part.models}
        expect(shown <= {finding.model}, "swapped", f"{what} is not the one {client} signed for")
    if data is None:
        expect(finding.pruned, "truncated", f"the bundle lacks {what}")
        return
    expect(digest(data).hex() == finding.model, "swapped", f"{what} is not the one in the log")
    with blaming("malformed", what):
        model = decode_model(data, "it")
    spec, privacy = job.terms.spec, model.privacy
    same = (model.schema, model.method) == (spec.schema, spec.method)
    expect(same, "swapped", f"{what} has another schema or method than the job")
    smallest = min((round.clients for round in finding.rounds), default=0)
    expect(
        privacy
        and (privacy.epsilon, privacy.delta, privacy.unit)
        == (finding.claimed_epsilon, finding.delta, finding.unit)
        and (privacy.colluders, privacy.smallest_cohort) == (job.terms.colluders, smallest),
        "overspent",
        f"{what} states another guarantee than the job's rounds give",
    )


def _client(books: Sequence[Book]) -> ClientFinding:
    """Ledgers of one client know nothing of each other, so their guarantees simply add up."""
    standings, newest = [book.standing for book in books], books[-1]
    epsilon = sum(standing.epsilon for standing in standings)
    exact = (p.account.job for book in books for p in book.parts.values() if p.account.exact)
    return ClientFinding(
        name=newest.client,
        unit="row" if any(standing.unit == "row" for standing in standings) else "person",
        epsilon=epsilon if math.isfinite(epsilon) else None,
        delta=sum(standing.budget.delta for standing in standings),
        budget_epsilon=newest.standing.budget.epsilon,
        share_used=newest.standing.share_used,
        jobs_left=newest.standing.jobs_left,
        first_exact_job=next(exact, ""),
        exact_sums=sum(standing.exact_sums for standing in standings),
        ledgers=len(books),
        confirmed=newest.confirmed,
    )


def _warnings(
    jobs: Sequence[Job], parts: Mapping[bytes, Parts], books: Sequence[Book], roster: Roster
) -> Iterator[str]:
    for client, own in groupby(books, lambda book: book.client):
        if client not in roster.clients:
            yield f"{client} is no longer on the roster."
        for place, book in enumerate(own):
            if place:
                yield (
                    f"{client} started its ledger anew at {date(book.began)}. Its budget forgot "
                    "what it had spent; the epsilon shown here adds up all its ledgers."
                )
            for time in book.restored:
                yield f"{client} restored its ledger from a backup at {date(time)}."
    for job in jobs:
        signed_for = any(part.models for own in parts[job.digest].values() for part in own)
        if job.phase == "succeeded" and not signed_for:
            yield f"No client signed for the model of {job}: only the aggregator vouches for it."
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
