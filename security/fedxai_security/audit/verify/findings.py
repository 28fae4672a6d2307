"""What each job cost and what each client has spent, from the ledgers once they have added up."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fedxai_security.audit.verify.charges import Book, Part
from fedxai_security.audit.verify.controls import controls_of, measure
from fedxai_security.audit.verify.faults import blaming, expect
from fedxai_security.audit.verify.history import Lifetime
from fedxai_security.audit.verify.matching import match
from fedxai_security.audit.verify.releases import Job
from fedxai_security.audit.verify.verdict import ClientFinding, JobFinding, Round
from fedxai_security.privacy.accounting import SET_ASIDE, Cost, schema_budget, timing_delta

UNRELEASED, FLOORS, DRAFTING = "abandoned rounds", "timing floors", "drafting the schema"

# One job's parts of the ledgers, by client.
Parts = Mapping[str, Sequence[Part]]


def _used(job: Job, parts: Sequence[Part]) -> Cost:
    """With what the job states that drafting its schema took, which no ledger saw."""
    sgd = job.terms.cost.sgd if job.terms.cost else None
    steps = sum(part.account.steps for part in parts)
    rho = sum(part.account.rho for part in parts) + schema_budget(job.terms.spec)[0]
    return Cost(rho, sgd and replace(sgd, steps=steps))


def _budget(job: Job, parts: Sequence[Part], order: int) -> dict[str, float]:
    steps = {release.receipt: release.record.step for release in job.releases}
    prices = defaultdict[str, float](float, {DRAFTING: schema_budget(job.terms.spec)[0] * order})
    floors = 0.0
    for part in parts:
        for charge in part.charges:
            noise = replace(charge.cost, rho=charge.cost.rho - charge.floor)
            prices[steps.get(charge.view, UNRELEASED)] += noise.renyi(order)
        floors += sum(charge.floor for charge in (*part.charges, *part.floors))
    prices[FLOORS] = floors * order
    return {step: price / sum(prices.values()) for step, price in prices.items() if price}


def _costliest(job: Job, parts: Parts) -> tuple[float, str]:
    """The largest epsilon of any client, and that client. Raises if it is more than is claimed."""
    spec = job.terms.spec
    delta = spec.delta if job.terms.version == 1 else spec.delta * (1 - SET_ASIDE)
    with blaming("overspent", str(job)):
        payers = {_used(job, own): client for client, own in parts.items()}
    epsilon, payer = max(
        ((cost.epsilon(delta), client) for cost, client in payers.items()), default=(0.0, "")
    )
    expect(
        epsilon <= spec.epsilon * (1 + 1e-9),
        "overspent",
        f"{job} claims epsilon {spec.epsilon:g}, and cost {payer} {epsilon:.4g}",
    )
    for client, own in parts.items():
        within = sum(part.account.delta for part in own) <= timing_delta(spec.delta)
        expect(within, "overspent", f"{job} cost {client} more delta than it sets aside")
    return epsilon, payer


def _unit(job: Job, parts: Parts) -> str:
    """A site that is charged per row has stated that each of its rows is another person."""
    if job.terms.version == 1:
        return "row" if job.terms.spec.rows_per_person is None else "person"
    by_person = any(part.unit == "person" for own in parts.values() for part in own)
    return "person" if by_person else "row"


def job_finding(job: Job, parts: Parts, books: Sequence[Book], pruned: bool) -> JobFinding:
    """Raises unless the job's sums and its `parts` of the clients' `books` match."""
    terms, spec = job.terms, job.terms.spec
    unreleased = {answer for client, own in parts.items() for answer in match(job, client, own)}
    epsilon, budget = None, {}
    if terms.cost is not None:
        epsilon, payer = _costliest(job, parts)
        order = next((book.standing.budget.order for book in books if book.client == payer), 2)
        budget = _budget(job, parts.get(payer, ()), order)
    rounds = (
        Round(view.round, r.step, r.query, len(r.cohort), time - r.seconds - job.started, r.seconds)
        for r, view, time in job.releases
    )
    return JobFinding(
        name=terms.job,
        phase=job.phase,
        method=spec.task,
        submitted_by=job.submitted_by,
        started=job.started,
        clients=terms.clients,
        unit=_unit(job, parts),
        claimed_epsilon=None if spec.exact else spec.epsilon,
        epsilon=epsilon,
        delta=None if spec.exact else spec.delta,
        unreleased=len(unreleased),
        model=job.ended.model.hex() if job.ended and job.phase == "succeeded" else None,
        pruned=pruned,
        noise=measure(controls_of(job)),
        budget=budget,
        rounds=tuple(rounds),
    )


def client_finding(books: Sequence[Book], lifetime: Lifetime) -> ClientFinding:
    """`books` are one client's ledgers, oldest first."""
    standings, newest = [book.standing for book in books], books[-1]
    epsilon = lifetime.epsilon
    exact = (p.account.job for book in books for p in book.parts.values() if p.account.exact)
    charged = [s for s in standings if s.spent or s.exact_sums] or standings[-1:]
    by_person = lifetime.ledgers == len(books) and all(
        standing.unit == "person" and not standing.spent_before_change for standing in charged
    )
    return ClientFinding(
        name=newest.client,
        unit="person" if by_person else "row",
        epsilon=epsilon if math.isfinite(epsilon) else None,
        delta=lifetime.ledgers * max(standing.budget.delta for standing in standings),
        budget_epsilon=newest.standing.budget.epsilon,
        share_used=newest.standing.share_used,
        jobs_left=newest.standing.jobs_left,
        first_exact_job=next(exact, ""),
        exact_sums=max(
            sum(s.exact_sums for s in standings),
            *(s.exact_sums + s.lost_exact_sums for s in standings),
        ),
        ledgers=lifetime.ledgers,
        confirmed=newest.confirmed,
    )
