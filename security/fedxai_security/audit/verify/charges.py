"""The clients' side of the story: each ledger, added up again from its mechanisms' parameters."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from fedxai_security.audit.verify.bundle import Head, read_head
from fedxai_security.audit.verify.faults import AuditError, blaming, expect
from fedxai_security.audit.verify.signers import Signers
from fedxai_security.identity.chain import Link, Sealed
from fedxai_security.ledger.entries import Account, Charge, Entry, Standing
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import Cost


@dataclass
class Part:
    """What one ledger says of one job. An exact entry is written only when a process first answers,
    and later entries bring the count of `exact_sums` up to date. The job was closed with `models`:
    more than one only if a restored aggregator ran its end again."""

    account: Account
    charges: list[Charge] = field(default_factory=list)
    exact_sums: int = 0
    exact_entries: int = 0
    closed: bool = False
    models: list[bytes] = field(default_factory=list)


@dataclass
class Book:
    """One ledger. `parts` are by the digest of the job's terms, in order. `confirmed` is the
    date of the newest head that ends where the ledger does."""

    client: str
    began: float
    standing: Standing
    parts: dict[bytes, Part] = field(default_factory=dict)
    restored: list[float] = field(default_factory=list)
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
    return sorted(books, key=lambda book: (book.client, book.began))


def _add_up(client: str, entries: list[Sealed[Entry]]) -> Book:
    first = entries[0].link
    expect(first.sequence == 1, "truncated", f"the ledger of {client} lacks its first entry")
    opening = replace(first.record.standing, spent=0.0, exact_sums=0)
    book, number, previous = Book(client, first.time, opening), 0, b""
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
        if link.record.kind == "restore":
            book.restored.append(link.time)
        number, previous = link.sequence, entry.digest
    return book


def _same(stated: float, recomputed: float) -> bool:
    return math.isclose(stated, recomputed, rel_tol=1e-9)


def _cost(charge: Charge, account: Account, what: str) -> Cost:
    """From the noise level, or DP-SGD's parameters: never from the cost that the entry states."""
    limit, sgd = account.limit, charge.cost.sgd
    if limit is None:
        raise AuditError("edited", f"{what} is a charge in an exact job")
    if sgd is not None:
        reserved = limit.sgd and replace(limit.sgd, steps=sgd.steps)
        expect(sgd == reserved, "overspent", f"{what} is DP-SGD that the job did not reserve")
        return Cost(sgd=sgd)
    usable = charge.sigma >= noise.SMALLEST_SHARE and charge.rows_per_unit > 0
    expect(usable, "overspent", f"{what} is a sum without noise")
    return Cost(noise.rho_for(charge.sigma, charge.rows_per_unit))


def _enter(book: Book, entry: Entry, what: str, skipped: bool) -> None:
    before, after, account = book.standing, entry.standing, entry.account
    budget, spent = after.budget, before.spent
    expect(
        replace(budget, epsilon=before.budget.epsilon) == before.budget,
        "overspent",
        f"{what} changes the order or the delta of the budget",
    )
    exact_sums = after.exact_sums - before.exact_sums
    expect(exact_sums >= (entry.kind == "exact"), "overspent", f"{what} forgets an exact sum")
    if account is not None:
        fresh = Part(Account(account.job, account.terms, account.limit))
        part = book.parts.setdefault(account.terms, fresh)
        used, cost = part.account, Cost()
        if entry.charge is not None:
            cost = _cost(entry.charge, account, what)
            part.charges.append(replace(entry.charge, cost=cost))
        rho, steps = used.rho + cost.rho, used.steps + (cost.sgd.steps if cost.sgd else 0)
        expect(
            (_same(account.rho, rho) or (skipped and rho < account.rho < math.inf))
            and (account.steps == steps or (skipped and steps < account.steps <= 10**9))
            and account.exact >= (used.exact or entry.kind == "exact")
            and account.limit == used.limit,
            "overspent",
            f"{what} misstates what the job {account.job!r} has used",
        )
        spent += cost.renyi(budget.order)
        part.account, part.closed = account, entry.kind == "close"
        part.models += [entry.model] if entry.model else []
        part.exact_sums += 0 if skipped else exact_sums
        part.exact_entries += entry.kind == "exact"
    expect(
        _same(after.spent, spent) or (skipped and spent < after.spent < math.inf),
        "overspent",
        f"{what} states {after.spent:.6g} as spent, and its charges add up to {spent:.6g}",
    )
    if entry.charge is not None:
        expect(after.spent <= budget.capacity, "overspent", f"{what} goes beyond the budget")
    book.standing = after
