"""A client's durable record of what it has released, and the filter that stops it in time.

Every entry is on disk, and copied to an anchor outside the ledger's volume, before the answer that
it pays for exists. So neither a crash nor an old backup can make the client forget a charge.
"""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import fold
from fedxai_security.durable.database import Database
from fedxai_security.identity.chain import Sealed, seal
from fedxai_security.identity.roster import Credentials
from fedxai_security.ledger.anchor import Anchor
from fedxai_security.ledger.entries import Account, Charge, Entry, Standing, read_entry
from fedxai_security.policy import Policy, insist
from fedxai_security.privacy.accounting import Cost, Filter

FILE = "ledger.db"
_MIGRATIONS = (
    """CREATE TABLE entries (sequence INTEGER PRIMARY KEY, terms BLOB, data BLOB NOT NULL);
    CREATE INDEX entries_by_job ON entries (terms);
    CREATE TABLE secrets (name BLOB PRIMARY KEY, value BLOB NOT NULL)""",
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
    """`anew` starts a new ledger where the anchor tells of one that is lost."""

    def __init__(
        self,
        folder: Path,
        anchor: Anchor,
        policy: Policy,
        credentials: Callable[[], Credentials],
        *,
        anew: bool = False,
    ) -> None:
        self._db = Database(folder / FILE, _MIGRATIONS)
        self._anchor, self._credentials = anchor, credentials
        self._unwritten_sums = 0
        self._anchored = False
        try:
            self._start(policy, anew)
            self._pin_person_column(policy)
        except BaseException:
            self.close()
            raise

    def _start(self, policy: Policy, anew: bool) -> None:
        newest = self._db.execute("SELECT data FROM entries ORDER BY sequence DESC").fetchone()
        if newest is None:
            require(
                not self._anchor.read() or anew,
                "this client's ledger has gone, but its anchor shows that there was one: restore "
                "it from a backup, or accept the loss with `fedxai ledger start-anew`",
            )
            standing = Standing(Filter.of(policy.epsilon, policy.delta), policy.unit)
            self._append(Entry("policy", standing), None)
            return
        require(not anew, "this client has a ledger; only a lost one can be started anew")
        self.head = read_entry(newest[0])
        self._catch_up()
        old = self.standing
        require(policy.delta == old.budget.delta, f"policy.delta must stay {old.budget.delta:g}")
        # What was spent per row says nothing of a person, who may have many.
        require(
            policy.unit == old.unit or policy.unit == "row" or not old.spent,
            "this ledger has been charged per row, so it cannot protect persons",
        )
        new = replace(old, budget=replace(old.budget, epsilon=policy.epsilon), unit=policy.unit)
        if new != old:
            self._append(Entry("policy", new, self.account), self.head)

    def _pin_person_column(self, policy: Policy) -> None:
        """What was spent per visit, say, is no bound per patient."""
        if policy.person_column is not None:
            column = fold(policy.person_column).encode()
            if not self.standing.spent:
                with self._db:
                    self._db.execute("REPLACE INTO secrets VALUES (?, ?)", (b"person", column))
            first = self.keep(b"person", column)
            require(first == column, f"policy.personColumn must stay {first.decode()!r}")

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
        return account

    def _spent_after(self, cost: Cost) -> float:
        standing = self.standing
        price = cost.renyi(standing.budget.order)
        fits = price == 0 or standing.spent + price <= standing.budget.capacity
        insist(fits, "budget", f"the job does not fit its budget: {standing}")
        return standing.spent + price

    def reserve(self, job: str, terms: bytes, limit: Cost | None) -> Account:
        """Opens a job, or takes it up where it was. Any other job is closed first."""
        self._catch_up()
        account = self.quote(job, terms, limit)
        if account != self.account:
            self.release()
            self._append(Entry("reserve", self.standing, account), self.head)
        return account

    def _open(self) -> Account:
        self._catch_up()
        if self.account is None:
            raise FedxaiError("no job is open")
        return self.account

    def charge(self, terms: bytes, charge: Charge) -> None:
        account, cost = self._open(), charge.cost
        left, steps = account.left, cost.sgd.steps if cost.sgd else 0
        insist(
            account.terms == terms
            and cost.rho <= left.rho
            and steps <= (left.sgd.steps if left.sgd else 0),
            "budget",
            "the round costs more than is left of the job's reservation",
        )
        standing = replace(self.standing, spent=self._spent_after(cost))
        account = replace(account, rho=account.rho + cost.rho, steps=account.steps + steps)
        self._append(Entry("charge", standing, account, charge), self.head)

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
        with self._db:
            row = name, value or os.urandom(32)
            self._db.execute("INSERT OR IGNORE INTO secrets VALUES (?, ?)", row)
        kept: bytes = self._db.execute(
            "SELECT value FROM secrets WHERE name = ?", (name,)
        ).fetchone()[0]
        return kept

    def close(self) -> None:
        self._db.close()
