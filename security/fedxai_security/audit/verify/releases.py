"""The aggregator's side of the story: its log, checked for order and sorted into jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from fedxai_core.codec import digest, unpack
from fedxai_security.audit.log import Ended, Handled, Record, Released, Started
from fedxai_security.audit.verify.faults import AuditError, blaming, expect
from fedxai_security.audit.verify.signers import Signers
from fedxai_security.identity.chain import Link
from fedxai_security.secure_sum.views import Terms, View


class Release(NamedTuple):
    record: Released
    view: View
    time: float

    @property
    def noised(self) -> bool:
        return bool(self.view.sensitivity or self.view.sigma)

    @property
    def receipt(self) -> bytes:
        """How a client's charge names it. DP-SGD is charged before there is a view."""
        return digest(self.record.view) if self.noised else self.view.query


@dataclass
class Job:
    """`digest` is that of the terms, by which ledgers know the job. Entry `end` ends it."""

    terms: Terms
    digest: bytes
    submitted_by: str
    started: float
    releases: list[Release] = field(default_factory=list)
    ended: Ended | None = None
    end: int = 0

    @property
    def result(self) -> str:
        """What it releases: "model", "description" or "evaluation"."""
        names = {"describe": "description", "evaluate": "evaluation"}
        return names.get(self.terms.spec.task, "model")

    @property
    def phase(self) -> str:
        return self.ended.phase if self.ended else "running"

    def __str__(self) -> str:
        return f"the job {self.terms.job!r}"


def read_log(log: Sequence[bytes], signers: Signers) -> list[Link[Record]]:
    """The links of one whole chain, which the aggregator signed."""
    sealed = [
        signers.link(data, Link[Record], "log", f"entry {place} of the log")[1]
        for place, data in enumerate(log, 1)
    ]
    chains, numbers = {s.link.chain for s in sealed}, {s.link.sequence for s in sealed}
    expect(len(chains) <= 1, "forged", "the log holds entries of another log")
    previous = b""
    for place, entry in enumerate(sealed, 1):
        link, what = entry.link, f"entry {place} of the log"
        expect(place in numbers or link.sequence < place, "truncated", f"{what} is missing")
        expect(
            link.sequence == place, "reordered", f"entry {link.sequence} stands in place of {what}"
        )
        expect(link.previous == previous, "edited", f"{what} does not follow the one before it")
        previous = entry.digest
    return [entry.link for entry in sealed]


def read_jobs(links: Sequence[Link[Record]], signers: Signers) -> list[Job]:
    """The jobs that started, in order."""
    jobs: list[Job] = []
    names = set[str]()
    for link in links:
        record, what = link.record, f"entry {link.sequence} of the log"
        if isinstance(record, Handled):
            continue
        running = jobs[-1] if jobs and not jobs[-1].ended else None
        if running and running.terms.job == record.job and not isinstance(record, Started):
            if isinstance(record, Ended):
                running.ended, running.end = record, link.sequence
            else:
                running.releases.append(_release(record, link.time, running, what))
            continue
        expect(record.job not in names, "reordered", f"{what} returns to the job {record.job!r}")
        names.add(record.job)
        if isinstance(record, Started):
            expect(not running, "truncated", f"{what} starts a job, and {running} has no end")
            jobs.append(_job(record, link.time, signers, what))
        elif isinstance(record, Released) or record.model or record.phase == "succeeded":
            raise AuditError("truncated", f"the log lacks the start of the job {record.job!r}")
    for job in jobs:
        _check_rounds(job)
    return jobs


def _job(record: Started, time: float, signers: Signers, what: str) -> Job:
    with blaming("malformed", what):
        terms = unpack(record.terms, Terms, "its job")
    named = terms.federation, terms.job
    expect(named == (signers.ever.federation, record.job), "edited", f"{what} is of another job")
    strangers = ", ".join(sorted(set(terms.clients) - set(signers.ever.clients)))
    expect(
        not strangers,
        "forged",
        f"{what} names {strangers[:200]!r}, not on the roster "
        "(for a member that has left, give the earlier roster too)",
    )
    return Job(terms, digest(record.terms), record.submitted_by, time)


def _release(record: Released, time: float, job: Job, what: str) -> Release:
    with blaming("malformed", what):
        view = unpack(record.view, View, "its view")
    terms, cohort = job.terms, record.cohort
    same = (view.terms, view.version) == (job.digest, terms.version)
    expect(same, "edited", f"{what} has the view of another job")
    expect(0 <= record.seconds < 2**32, "malformed", f"{what} has no real duration")
    expect(
        list(cohort) == sorted(set(cohort) & set(terms.clients))
        and len(cohort) >= (terms.colluders + 2 if terms.cost else len(terms.clients)),
        "edited",
        f"{what} has a cohort that the clients of {job} would have refused",
    )
    return Release(record, view, time)


def _check_rounds(job: Job) -> None:
    """A client signs its key anew whenever it connects. So between two rounds that show the same
    keys of all the job's clients, nobody dropped out, and no round can have been abandoned."""
    views = {release.record.view for release in job.releases}
    expect(len(views) == len(job.releases), "edited", f"{job} has one round twice")
    steady = [
        (before.view.round, after.view.round)
        for before, after in pairwise(job.releases)
        if before.view.cohort == after.view.cohort and after.record.cohort == job.terms.clients
    ]
    for before, after in steady:
        expect(before < after, "reordered", f"in {job}, round {after} follows round {before}")
    for before, after in steady:
        expect(after == before + 1, "truncated", f"the log lacks round {before + 1} of {job}")
