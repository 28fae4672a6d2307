"""The clients' side of the story: each ledger, added up again from its mechanisms' parameters."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from fedxai_security.audit.verify.bundle import Head, read_head
from fedxai_security.audit.verify.faults import AuditError, blaming, expect
from fedxai_security.audit.verify.signers import Signers
from fedxai_security.identity.chain import Link, Sealed
from fedxai_security.ledger.entries import Account, Charge, Entry, Standing
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import Cost

# Entries of version 1 state the noise's deviation, at this sensitivity for each of a unit's rows.
_FIRST_SENSITIVITY, _FIRST_LEAST_SIGMA = 2**30, 16


@dataclass
class Part:
    """What one ledger says of one job. `floors` are the charges that paid for timing alone.

    An exact entry is written only when a process first answers, and later entries bring the count
    of `exact_sums` up to date. The job was closed with `models`: more than one only if a restored
    aggregator ran its end again.
    """

    account: Account
    unit: str
    charges: list[Charge] = field(default_factory=list)
    floors: list[Charge] = field(default_factory=list)
    exact_sums: int = 0
    exact_entries: int = 0
    closed: bool = False
    models: list[bytes] = field(default_factory=list)


@dataclass
class Book:
    """One ledger. `parts` are by the digest of the job's terms, in order. `confirmed` is the
    date of the newest head that ends where the ledger does."""

    client: str
    entries: Sequence[Sealed[Entry]]
    standing: Standing
    parts: dict[bytes, Part] = field(default_factory=dict)
    confirmed: float | None = None


def read_books(
    receipts: Iterable[bytes], heads: Mapping[str, bytes], signers: Signers
) -> list[Book]:
    """Every ledger that the bundle or a head tells of, by client and then by age."""
    chains = defaultdict[tuple[str, bytes], dict[int, Sealed[Entry]]](dict)
    known: dict[bytes, tuple[str, Sealed[Entry]]] = {}

    def add(data: bytes, what: str) -> tuple[str, Sealed[Entry]]:
        if data not in known:
            client, entry = known[data] = signers.link(data, Link[Entry], "ledger", what)
            number = entry.link.sequence
            same = chains[client, entry.link.chain].setdefault(number, entry).digest == entry.digest
            expect(same, "forged", f"the ledger of {client} has two entries numbered {number}")
        return known[data]

    for place, data in enumerate(receipts, 1):
        add(data, f"receipt {place}")
    dates: dict[bytes, float] = {}
    for label, data in heads.items():
        what = f"the head {label}"
        with blaming("malformed", what):
            signed = read_head(data)
        client, head = signers.dated(signed, Head, "client", what)
        entries = [add(entry, f"an entry of {what}") for entry in head.entries]
        expect(all(name == client for name, _ in entries), "forged", f"{what} is another's ledger")
        newest = entries[-1][1].digest
        dates[newest] = max(head.time, dates.get(newest, 0))

    books = []
    for (client, _), chain in chains.items():
        ordered = [chain[number] for number in sorted(chain)]
        books.append(book := _add_up(client, ordered))
        book.confirmed = dates.get(ordered[-1].digest)
    return sorted(books, key=lambda book: (book.client, book.entries[0].link.time))


def _add_up(client: str, entries: list[Sealed[Entry]]) -> Book:
    first = entries[0].link
    expect(first.sequence == 1, "truncated", f"the ledger of {client} lacks its first entry")
    opening = replace(
        first.record.standing, spent=0.0, exact_sums=0, delta_spent=0.0, spent_before_change=0.0
    )
    book, number, previous = Book(client, entries, opening), 0, b""
    for entry, following in zip(entries, [*entries[1:], None], strict=True):
        link = entry.link
        what = f"entry {link.sequence} of the ledger of {client}"
        # A ledger restored from a backup skips to its anchor, and takes on all that it had spent.
        skipped = link.sequence > number + 1
        if skipped:
            restored = following and following.link.record.kind == "restore"
            expect(restored, "truncated", f"the ledger of {client} lacks entry {number + 1}")
        else:
            expect(link.previous == previous, "edited", f"{what} does not follow the one before")
        _enter(book, link.record, what, skipped)
        number, previous = link.sequence, entry.digest
    return book


def _cost(charge: Charge, account: Account, what: str) -> Cost:
    """From the mechanism's parameters: never from the cost that the entry states."""
    limit, sgd = account.limit, charge.cost.sgd
    if limit is None:
        raise AuditError("edited", f"{what} is a charge in an exact job")
    sane = 0 <= charge.floor < 1e9 and 0 <= charge.delta < 1
    expect(
        sane and bool(charge.floor) == bool(charge.delta), "overspent", f"{what} has a bad floor"
    )
    if sgd is not None:
        reserved = limit.sgd and replace(limit.sgd, steps=sgd.steps)
        expect(sgd == reserved, "overspent", f"{what} is DP-SGD that the job did not reserve")
        return Cost(charge.floor, sgd)
    if charge.sigma >= _FIRST_LEAST_SIGMA and charge.rows_per_unit > 0:
        return Cost((charge.rows_per_unit * _FIRST_SENSITIVITY / charge.sigma) ** 2 / 2)
    if charge.sensitivity > 0 and charge.honest > 0:
        return Cost(charge.floor + noise.rho_for(charge.sensitivity, charge.honest))
    alone = charge.floor and not (charge.sensitivity or charge.sigma)
    expect(alone, "overspent", f"{what} is a sum without noise")
    return Cost(charge.floor)


def _adds_up(stated: float, recomputed: float, skipped: bool) -> bool:
    """After entries that were `skipped`, more may have been spent than the others show."""
    return math.isclose(stated, recomputed, rel_tol=1e-9) or (
        skipped and recomputed < stated < math.inf
    )


def _check_settings(before: Standing, entry: Entry, what: str, skipped: bool) -> None:
    after = entry.standing
    expect(
        (after.budget.order, after.budget.delta) == (before.budget.order, before.budget.delta),
        "overspent",
        f"{what} changes the order or the delta of the budget",
    )
    lost = {(s.lost_ledgers, s.lost_spent, s.lost_exact_sums) for s in (before, after)}
    expect(len(lost) == 1, "overspent", f"{what} changes what earlier ledgers spent")
    apart = before.spent if entry.kind == "unit" else before.spent_before_change
    widened = (before.unit, after.unit) == ("row", "person") and before.spent > apart
    expect(
        skipped or (after.spent_before_change == apart and not widened),
        "overspent",
        f"{what} counts earlier charges under another unit than they were made for",
    )


def _enter_part(part: Part, entry: Entry, account: Account, what: str, skipped: bool) -> Cost:
    used, cost, charge = part.account, Cost(), entry.charge
    if charge is not None:
        cost = _cost(charge, account, what)
        answered = charge.sensitivity or charge.sigma or cost.sgd
        (part.charges if answered else part.floors).append(replace(charge, cost=cost))
    steps = used.steps + (cost.sgd.steps if cost.sgd else 0)
    expect(
        _adds_up(account.rho, used.rho + cost.rho, skipped)
        and _adds_up(account.delta, used.delta + (charge.delta if charge else 0), skipped)
        and (account.steps == steps or (skipped and steps < account.steps <= 10**9))
        and account.exact >= (used.exact or entry.kind == "exact")
        and account.limit == used.limit,
        "overspent",
        f"{what} misstates what the job {account.job!r} has used",
    )
    part.account, part.closed = account, entry.kind == "close"
    part.models += [entry.model] if entry.model else []
    part.exact_entries += entry.kind == "exact"
    return cost


def _enter(book: Book, entry: Entry, what: str, skipped: bool) -> None:
    before, after, account = book.standing, entry.standing, entry.account
    budget, spent, delta = after.budget, before.spent, before.delta_spent
    _check_settings(before, entry, what, skipped)
    exact_sums = after.exact_sums - before.exact_sums
    expect(exact_sums >= (entry.kind == "exact"), "overspent", f"{what} forgets an exact sum")
    if account is not None:
        fresh = Part(Account(account.job, account.terms, account.limit), after.unit)
        part = book.parts.setdefault(account.terms, fresh)
        spent += _enter_part(part, entry, account, what, skipped).renyi(budget.order)
        delta += entry.charge.delta if entry.charge else 0
        part.exact_sums += 0 if skipped else exact_sums
    expect(
        _adds_up(after.spent, spent, skipped),
        "overspent",
        f"{what} states {after.spent:.6g} as spent, and its charges add up to {spent:.6g}",
    )
    expect(_adds_up(after.delta_spent, delta, skipped), "overspent", f"{what} misstates its delta")
    within = not entry.charge or after.spent <= budget.capacity
    expect(
        within and after.delta_spent <= budget.set_aside,
        "overspent",
        f"{what} goes beyond the budget",
    )
    book.standing = after
