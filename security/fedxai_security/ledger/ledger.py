"""A client's durable record of what it has released, and the filter that stops it in time.

Every entry is on disk, and copied to an anchor outside the ledger's volume, before the answer that
it pays for exists. So neither a crash nor an old backup can make the client forget a charge.
"""

import hmac
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from fedxai_core.codec import digest, pack
from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import fold
from fedxai_security.durable.database import Database, NeedsOwner
from fedxai_security.identity.chain import Sealed, seal
from fedxai_security.identity.roster import Credentials
from fedxai_security.ledger.anchor import Anchor
from fedxai_security.ledger.approvals import Approvals, approval_name
from fedxai_security.ledger.entries import Account, Charge, Entry, Standing, read_entry
from fedxai_security.policy import Policy, Refusal, insist
from fedxai_security.privacy.accounting import SET_ASIDE, Cost, Filter
from fedxai_security.secure_sum.views import Terms

FILE = "ledger.db"
_MIGRATIONS = (
    """CREATE TABLE entries (sequence INTEGER PRIMARY KEY, terms BLOB, data BLOB NOT NULL);
    CREATE INDEX entries_by_job ON entries (terms);
    CREATE TABLE secrets (name BLOB PRIMARY KEY, value BLOB NOT NULL)""",
    # Version 2 has the same tables, and entries that version 1 cannot read.
    "SELECT 1",
)


def read_ledger(folder: Path) -> list[Sealed[Entry]]:
    """Every entry, without taking the ledger from the client that may be running on it."""
    try:
        with closing(
            sqlite3.connect(f"{(folder / FILE).resolve().as_uri()}?mode=ro", uri=True)
        ) as db:
            rows = db.execute("SELECT data FROM entries ORDER BY sequence").fetchall()
    except sqlite3.Error as error:
        raise FedxaiError(f"cannot read the ledger in {folder}: {error}") from None
    require(rows, f"the ledger in {folder} is empty")
    return [read_entry(data) for (data,) in rows]


class Ledger:
    """`anew` starts a new ledger where the anchor tells of one that is lost. `without_anchor`
    accepts, on the record, that the anchor is lost. A client calls `adopt` before any job."""

    def __init__(
        self,
        folder: Path,
        anchor: Anchor,
        policy: Policy,
        credentials: Callable[[], Credentials],
        *,
        anew: bool = False,
        without_anchor: bool = False,
    ) -> None:
        self._db = Database(folder / FILE, _MIGRATIONS)
        self._anchor, self._policy, self._credentials = anchor, policy, credentials
        self._approvals = Approvals(folder)
        self._unwritten_sums = 0
        self._anchored = False
        try:
            newest = self._db.execute("SELECT data FROM entries ORDER BY sequence DESC").fetchone()
            if newest is None:
                self._begin(anew)
            else:
                require(not anew, "this client has a ledger; only a lost one can be started anew")
                self.head = read_entry(newest[0])
                self._resume(without_anchor)
            self.keep(b"anchored")
        except BaseException:
            self.close()
            raise

    def _begin(self, anew: bool) -> None:
        standing = Standing(Filter.of(self._policy.epsilon, self._policy.delta), "row")
        if anchored := self._anchor.read():
            if not anew:
                raise NeedsOwner(
                    "this client's ledger has gone, but its anchor shows that there was one: "
                    "restore it from a backup, or accept the loss with `fedxai ledger start-anew`"
                )
            standing = replace(standing, lost_ledgers=1)
            with suppress(FedxaiError):  # a damaged anchor tells only that there was a ledger
                lost = read_entry(anchored).link.record.standing
                standing = replace(
                    standing,
                    budget=replace(standing.budget, order=lost.budget.order),
                    lost_ledgers=lost.lost_ledgers + 1,
                    lost_spent=lost.lost_spent + lost.spent,
                    lost_exact_sums=lost.lost_exact_sums + lost.exact_sums,
                )
        self._append(Entry("policy", standing, policy=self._policy), None)

    def _resume(self, without_anchor: bool) -> None:
        if self._anchor.read():
            require(not without_anchor, "this ledger has its anchor, so there is no loss to accept")
            self._catch_up()
        elif without_anchor:
            self._append(Entry("anchor", self._changed(self.standing), self.account), self.head)
        elif self.head.link.sequence > 1 or self._kept(b"anchored"):
            raise NeedsOwner(
                "this ledger's anchor has gone, so it may be an old copy that has forgotten "
                "charges: bring the anchor back or, if this is the newest copy, say so with "
                "`fedxai ledger accept-lost-anchor`"
            )
        else:
            self._anchor.write(self.head.data)  # the first start ended between the two writes

    @staticmethod
    def _changed(standing: Standing) -> Standing:
        return replace(standing, changes=standing.changes + 1)

    def _concealed(self, catalogue: bytes) -> bytes:
        """A catalogue has private parts, which could be guessed from its plain digest."""
        return hmac.digest(self.keep(b"catalogue"), catalogue, "sha256")

    def adopt(
        self, catalogue: bytes, person_column: str | None, policy: Policy | None = None
    ) -> None:
        """Records the digest of the `catalogue` and the `policy`, if either has changed. By default
        the policy is the one that the ledger was opened with."""
        self._catch_up()
        catalogue = self._concealed(catalogue)
        old, policy = self.standing, policy or self._policy
        require(policy.delta == old.budget.delta, f"policy.delta must stay {old.budget.delta:g}")
        unit: Literal["row", "person"] = "row" if person_column is None else "person"
        column = fold(person_column or "").encode()
        if old.spent == old.spent_before_change:
            with self._db:
                self._db.execute("REPLACE INTO secrets VALUES (?, ?)", (b"person", column))
        # What was spent per row, or per visit, is no bound per patient.
        elif unit != old.unit or (column and self.keep(b"person", column) != column):
            was = "row" if old.unit == "row" else repr(self.keep(b"person").decode(errors="ignore"))
            raise NeedsOwner(
                f"this ledger has been charged per {was}, and the catalogue has another unit: "
                "`fedxai ledger change-unit` moves it, and keeps the earlier charges apart"
            )
        budget = replace(old.budget, epsilon=policy.epsilon, set_aside=policy.delta * SET_ASIDE)
        settings = digest(pack([policy, catalogue]))
        new = replace(old, budget=budget, unit=unit, settings=settings)
        if new != old:
            new = (
                self._changed(new) if old.settings or policy.epsilon != old.budget.epsilon else new
            )
            entry = Entry("policy", new, self.account, policy=policy, catalogue=catalogue)
            self._append(entry, self.head)

    def change_unit(self) -> None:
        """Lets the next `adopt` choose the unit. The charges so far still count against the
        budget, but never as charges of the new unit."""
        self.release()
        standing = replace(self.standing, spent_before_change=self.standing.spent)
        self._append(Entry("unit", self._changed(standing)), self.head)

    def require_approval(self, terms: Terms, job: bytes, catalogue: bytes) -> tuple[str, bytes]:
        """The approval's name and grant. Raises, and tells the owner, unless there is one that no
        other job than the one of digest `job` has used."""
        name = approval_name(terms, self._concealed(catalogue))
        grant = self._approvals.grant(name)
        if grant is None or self._kept(grant) not in (None, job):
            self._approvals.request(name, terms)
            raise Refusal("approval", f"its owner must run `fedxai ledger approve {name}`")
        return name, grant

    def use_approval(self, terms: Terms, job: bytes, catalogue: bytes) -> str:
        name, grant = self.require_approval(terms, job, catalogue)
        self.keep(grant, job)
        return name

    @property
    def standing(self) -> Standing:
        standing = self.head.link.record.standing
        return replace(standing, exact_sums=standing.exact_sums + self._unwritten_sums)

    @property
    def account(self) -> Account | None:
        """The open job's."""
        entry = self.head.link.record
        return None if entry.kind == "close" else entry.account

    def _insert(self, sealed: Sealed[Entry]) -> None:
        account = sealed.link.record.account
        row = sealed.link.sequence, account and account.terms, sealed.data
        self._db.execute("INSERT INTO entries VALUES (?, ?, ?)", row)

    def _append(self, entry: Entry, after: Sealed[Entry] | None) -> None:
        sealed = seal(entry, after, self._credentials(), "ledger", time.time())
        with self._db:
            if after is not None and after.link.sequence > self.head.link.sequence:
                self._insert(after)
            self._insert(sealed)
        self.head, self._unwritten_sums, self._anchored = sealed, 0, False
        self._anchor.write(sealed.data)
        self._anchored = True

    def _catch_up(self) -> None:
        """Charges whatever the anchor has seen and this copy of the ledger has not."""
        data = self._anchor.read()
        if not data or data == self.head.data:
            return
        anchored = read_entry(data)
        if self.entries(anchored.link.sequence - 1, 1) == [data]:
            return
        if anchored.link.chain != self.head.link.chain:
            raise FedxaiError("the anchor belongs to another ledger: restore that one")
        if anchored.link.sequence <= self.head.link.sequence:
            raise FedxaiError("two copies of this ledger have been in use: restore the other one")
        entry = anchored.link.record
        require(entry.standing.spent >= self.standing.spent, "the anchor contradicts the ledger")
        account = None if entry.kind == "close" else entry.account
        self._append(Entry("restore", entry.standing, account), anchored)

    def quote(self, job: str, terms: bytes, limit: Cost | None) -> Account:
        """The account that a job would have. Raises if what it may still spend does not fit."""
        query = "SELECT data FROM entries WHERE terms = ? ORDER BY sequence DESC"
        last = self._db.execute(query, (terms,)).fetchone()
        account = (last and read_entry(last[0]).link.record.account) or Account(job, terms, limit)
        self._spent_after(account.left)
        spare = self.standing.budget.set_aside > self.standing.delta_spent
        insist(spare or limit is None, "budget", "it has spent the delta that it set aside")
        return account

    def _spent_after(self, cost: Cost) -> float:
        standing = self.standing
        price = cost.renyi(standing.budget.order)
        fits = price == 0 or standing.spent + price <= standing.budget.capacity
        insist(fits, "budget", f"the job does not fit its budget: {standing}")
        return standing.spent + price

    def reserve(self, job: str, terms: bytes, limit: Cost | None, approval: str = "") -> Account:
        """Opens a job, or takes it up where it was. Any other job is closed first."""
        self._catch_up()
        account = self.quote(job, terms, limit)
        if account != self.account:
            self.release()
            self._append(Entry("reserve", self.standing, account, approval=approval), self.head)
        return account

    def _open(self) -> Account:
        self._catch_up()
        if self.account is None:
            raise FedxaiError("no job is open")
        return self.account

    def charge(self, terms: bytes, charge: Charge, most_delta: float) -> None:
        """Charges the open job, whose digest is `terms` and which may spend `most_delta`."""
        account, cost = self._open(), charge.cost
        left, steps = account.left, cost.sgd.steps if cost.sgd else 0
        insist(
            account.terms == terms
            and cost.rho <= left.rho
            and account.delta + charge.delta <= most_delta
            and steps <= (left.sgd.steps if left.sgd else 0),
            "budget",
            "the round costs more than is left of the job's reservation",
        )
        delta = self.standing.delta_spent + charge.delta
        spare = delta <= self.standing.budget.set_aside
        insist(spare, "budget", "it has spent the delta that it set aside")
        standing = replace(self.standing, spent=self._spent_after(cost), delta_spent=delta)
        account = replace(
            account,
            rho=account.rho + cost.rho,
            steps=account.steps + steps,
            delta=account.delta + charge.delta,
        )
        kind: Literal["charge", "floor"] = "charge" if charge.sensitivity or steps else "floor"
        self._append(Entry(kind, standing, account, charge), self.head)

    def count_exact(self) -> None:
        """A job's first exact answer ends the guarantee, so only that one waits for the disk."""
        if self._anchored and self.head.link.record.kind == "exact":
            self._unwritten_sums += 1
            return
        account = replace(self._open(), exact=True)
        standing = replace(self.standing, exact_sums=self.standing.exact_sums + 1)
        self._append(Entry("exact", standing, account), self.head)

    def release(self, model: bytes = b"") -> None:
        """Closes the open job, if any. What it did not use is free again."""
        self._catch_up()
        if self.account is not None:
            self._append(Entry("close", self.standing, self.account, model=model), self.head)

    def entries(self, after: int, most: int = -1) -> list[bytes]:
        query = "SELECT data FROM entries WHERE sequence > ? ORDER BY sequence LIMIT ?"
        return [data for (data,) in self._db.execute(query, (after, most))]

    def keep(self, name: bytes, value: bytes | None = None) -> bytes:
        """The first value ever kept under this name; by default a random key. It never leaves."""
        if (kept := self._kept(name)) is None:
            kept = value or os.urandom(32)
            with self._db:
                self._db.execute("INSERT INTO secrets VALUES (?, ?)", (name, kept))
        return kept

    def _kept(self, name: bytes) -> bytes | None:
        row = self._db.execute("SELECT value FROM secrets WHERE name = ?", (name,)).fetchone()
        return None if row is None else bytes(row[0])

    def close(self) -> None:
        self._db.close()
