"""Holds one job's releases against one client's charges, in both directions."""

import math
from collections import Counter
from collections.abc import Sequence

from fedxai_security.audit.verify.charges import Part
from fedxai_security.audit.verify.faults import expect
from fedxai_security.audit.verify.releases import Job, Release
from fedxai_security.ledger.entries import Charge

OLD_BUNDLE = "if the bundle is older than the heads, export it again"


def match(job: Job, client: str, parts: Sequence[Part]) -> set[bytes | int]:
    """Returns the rounds that the client answered, and that were abandoned or are still under way.

    There is more than one part only if the client's ledger was started anew during the job.
    """
    terms = job.terms
    expect(client in terms.clients, "edited", f"{client} took part in {job}, which leaves it out")
    for part in parts:
        expect(
            (part.account.job, part.account.limit) == (terms.job, terms.cost)
            and not (part.account.exact and terms.cost),
            "edited",
            f"{client} answered {job} on other terms than the log states",
        )
    expect(
        job.ended or not (parts and parts[-1].closed),
        "truncated",
        f"{client} saw {job} end, and the log stops before that; {OLD_BUNDLE}",
    )
    if terms.cost is None:
        _match_exact(job, client, parts)
        return set(range(len(job.releases), sum(part.exact_sums for part in parts)))
    charges = [charge for part in parts for charge in part.charges]
    _match_releases(job, client, charges)
    _match_floors(job, client, charges, [floor for part in parts for floor in part.floors])
    return {charge.view for charge in _unreleased(job, client, charges)}


def _match_exact(job: Job, client: str, parts: Sequence[Part]) -> None:
    expect(
        not job.releases or any(part.account.exact for part in parts),
        "uncharged",
        f"{job} released exact sums, and no receipt of {client} admits to them",
    )
    # Each answer is to a round with a higher number, and a finished job's last one is logged.
    last = max((release.view.round for release in job.releases), default=0)
    # Only a first answer can be to a number that was used before, and lost in a power cut.
    later = sum(part.exact_sums - part.exact_entries for part in parts)
    expect(
        job.phase != "succeeded" or later < max(last, 1),
        "truncated",
        f"{client} answered more rounds of {job} than the {last} in the log",
    )


def _match_releases(job: Job, client: str, charges: Sequence[Charge]) -> None:
    paid = {charge.view: charge for charge in charges}
    sgd = job.terms.cost and job.terms.cost.sgd
    steps = sum(charge.cost.sgd.steps for charge in charges if charge.cost.sgd)
    # A client that has no steps of DP-SGD left stays in the cohort, and sends zeros.
    spent = sgd and sgd.steps - steps < job.terms.spec.network.local_steps
    for release in job.releases:
        charge, view, cohort = paid.get(release.receipt), release.view, release.record.cohort
        what, noised = f"round {view.round} of {job}", release.noised
        if client not in cohort:
            expect(not (charge and noised), "edited", f"{client} answered {what}, which omits it")
        elif charge is None:
            expect(spent and not noised, "uncharged", f"no receipt of {client} pays for {what}")
        else:
            unit = (view.sigma and job.terms.spec.rows_per_person) or 1
            honest = len(cohort) - job.terms.colluders if view.sensitivity else 0
            expect(
                (
                    charge.query,
                    charge.sigma,
                    charge.rows_per_unit,
                    charge.sensitivity,
                    charge.honest,
                )
                == (release.record.query, view.sigma, unit, view.sensitivity, honest),
                "edited",
                f"the log and the ledger of {client} disagree on the query or noise of {what}",
            )


def _match_floors(
    job: Job, client: str, charges: Sequence[Charge], floors: Sequence[Charge]
) -> None:
    """Opening the job pays a floor. So does each sum: with its noise, or when it was prepared."""
    floor, paid = job.terms.floor, {charge.view: charge for charge in charges}
    expect(
        all(math.isclose(c.floor, floor) for c in (*charges, *floors) if c.floor),
        "overspent",
        f"{client} paid another floor than that of {job}",
    )
    ahead = Counter(charge.view for charge in floors)
    for release in job.releases if floor else ():
        if charge := paid.get(release.receipt):
            ahead[release.view.query] -= not charge.floor
            expect(
                ahead[b""] and ahead[release.view.query] >= 0,
                "uncharged",
                f"{client} computed round {release.view.round} of {job} without paying its floors",
            )


def _unreleased(job: Job, client: str, charges: Sequence[Charge]) -> list[Charge]:
    """An abandoned round is run again, so its query comes up later, unless the job broke off."""
    releases: Sequence[Release] = job.releases
    places = {release.receipt: place for place, release in enumerate(releases)}
    unreleased, last = [], -1
    for charge in charges:
        place = places.get(charge.view)
        if place is None:
            retried = any(later.record.query == charge.query for later in releases[last + 1 :])
            expect(
                retried or job.phase != "succeeded",
                "truncated",
                f"{client} paid for a round of {job} that the log neither holds nor runs again",
            )
            unreleased.append(charge)
        elif not charge.cost.sgd:
            expect(place > last, "reordered", f"{client} answered {job} in another order")
            last = place
    return unreleased
