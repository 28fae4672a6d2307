"""Each client's life across its ledgers: all that it has spent, and what its owner has changed.

The verifier and the aggregator's metrics both read it from the receipts, so that they agree.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec

from fedxai_security.audit.verify.bundle import date
from fedxai_security.audit.verify.verdict import Event
from fedxai_security.identity.chain import Link, Sealed
from fedxai_security.ledger.entries import Entry, Standing
from fedxai_security.policy import Policy

_DEEDS = {
    "restore": "restored its ledger from a backup at {}.",
    "anchor": "accepted the loss of its anchor at {}. If its ledger was then an old copy, it has "
    "forgotten charges.",
    "unit": "changed what it counts as one person at {}. Its earlier charges are no guarantee for "
    "the new unit.",
}
_ANEW = (
    "started its ledger anew at {}. Its budget forgot what it had spent; the epsilon shown here "
    "adds up all its ledgers."
)


@dataclass
class _Ledger:
    """As of entry `sequence`. Ledgers of version 1 state neither `policy` nor `catalogue`."""

    standing: Standing
    sequence: int
    policy: Policy | None = None
    catalogue: bytes = b""


def _carries(newer: Standing, older: Standing) -> bool:
    """Whether a new ledger learnt from the anchor all that the one before it had spent."""
    return (
        newer.lost_ledgers > older.lost_ledgers
        and newer.budget.order == older.budget.order
        and newer.lost_spent >= older.spent + older.lost_spent
        and bool(newer.lost_exact_sums) >= bool(older.exact_sums + older.lost_exact_sums)
    )


def _differences(ledger: _Ledger, entry: Entry) -> str:
    """In the names of the client's configuration."""
    before, after = (
        {**msgspec.to_builtins(policy or {}), "epsilon": standing.budget.epsilon}
        for policy, standing in ((ledger.policy, ledger.standing), (entry.policy, entry.standing))
    )
    return ", ".join(
        f"{name} from {_shown(before[name])} to {_shown(value)}"
        for name, value in after.items()
        if before.get(name, value) != value
    )


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else msgspec.json.encode(value).decode()


@dataclass
class Lifetime:
    """One client. `changes` counts its events by kind, and `changed_at` dates the last of each."""

    client: str
    changes: Counter[str] = field(default_factory=Counter)
    changed_at: dict[str, float] = field(default_factory=dict)
    _ledgers: dict[bytes, _Ledger] = field(default_factory=dict)

    @property
    def standings(self) -> list[Standing]:
        """Where each of its ledgers ended, oldest first."""
        return [ledger.standing for ledger in self._ledgers.values()]

    @property
    def ledgers(self) -> int:
        return max(len(self._ledgers), self.standings[-1].lost_ledgers + 1)

    @property
    def epsilon(self) -> float:
        """Over all its ledgers; infinite after an exact sum. Where a ledger knows nothing of the
        one before it, their epsilons simply add up."""
        standings = self.standings
        apart = [older for older, newer in pairwise(standings) if not _carries(newer, older)]
        return sum(standing.total_epsilon for standing in (*apart, standings[-1]))

    def add(self, link: Link[Entry]) -> list[Event]:
        """Takes the next entry of one of its ledgers, and returns what that tells of."""
        entry = link.record
        ledger = self._ledgers.setdefault(link.chain, _Ledger(entry.standing, 0))
        if link.sequence <= ledger.sequence:
            return []
        job = entry.account.job if entry.approval and entry.account else ""
        events = [
            Event(link.time, self.client, kind, f"{self.client} {text}", job)
            for kind, text in self._news(ledger, link)
        ]
        ledger.standing, ledger.sequence = entry.standing, link.sequence
        ledger.policy = entry.policy or ledger.policy
        ledger.catalogue = entry.catalogue or ledger.catalogue
        for event in events:
            self.changes[event.kind] += 1
            self.changed_at[event.kind] = event.time
        return events

    def _news(self, ledger: _Ledger, link: Link[Entry]) -> Iterator[tuple[str, str]]:
        entry, when = link.record, date(min(max(0, link.time), 2**37))
        if not ledger.sequence and (len(self._ledgers) > 1 or entry.standing.lost_ledgers):
            yield "anew", _ANEW.format(when)
        if entry.kind in _DEEDS:
            yield entry.kind, _DEEDS[entry.kind].format(when)
        if differences := _differences(ledger, entry):
            yield "policy", f"changed its policy at {when}: {differences}."
        if ledger.catalogue and entry.catalogue not in (b"", ledger.catalogue):
            digests = f"from {ledger.catalogue.hex()[:12]} to {entry.catalogue.hex()[:12]}"
            yield "catalogue", f"changed its catalogue at {when}: its digest went {digests}."
        own = entry.kind in ("policy", "anchor", "unit")
        if (unseen := entry.standing.changes - ledger.standing.changes - own) > 0:
            text = f"changed its settings {unseen} more times before {when}, in entries now lost."
            yield "policy", text
        if entry.approval and entry.account:
            job = entry.account.job[:80]
            yield "approval", f"opened the job {job!r} with its owner's approval."


class Lifetimes:
    """Every client's `Lifetime`. Give it each client's ledgers oldest first, entry by entry."""

    def __init__(self) -> None:
        self.clients: dict[str, Lifetime] = {}

    def add(self, client: str, receipt: Sealed[Entry]) -> list[Event]:
        return self.clients.setdefault(client, Lifetime(client)).add(receipt.link)
