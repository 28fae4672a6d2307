"""Real gates, ledgers and certificates in one process, with the caller as the aggregator."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from cryptography import x509
from msgspec.structs import replace

from fedxai_core.codec import digest, pack
from fedxai_core.learning.base import Ask, Sums, drive
from fedxai_core.learning.job import learn
from fedxai_core.model.file import Model
from fedxai_core.offer import Offer, OfferedColumn, Slots
from fedxai_core.queries.base import Query
from fedxai_core.schema import Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.gate import Gate
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Credentials, Identity, Roster
from fedxai_security.ledger.anchor import FileAnchor
from fedxai_security.ledger.ledger import Ledger
from fedxai_security.policy import Policy
from fedxai_security.privacy.accounting import cost_of
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.masks import Words
from fedxai_security.secure_sum.schedule import Schedule
from fedxai_security.secure_sum.views import Terms, View, default_colluders

FEDERATION = "test"


def slots_of(schema: Schema, rows: Rows, slots: int = 0, rows_per_person: int = 20) -> Slots:
    """`rows` as a site that offers the schema's columns holds them. By default no slot is spare."""
    columns = tuple(
        OfferedColumn(c.name, "category" if c.levels else "date" if c.date else "number", c.levels)
        for c in schema.columns
    )
    offer = Offer(columns=columns, slots=slots or max(1, len(rows)), unit="row")
    if rows.persons is not None:
        offer = replace(offer, unit="person", rows_per_person=rows_per_person)
    lines = [*rows.x.T, rows.y, *([] if rows.exposure is None else [rows.exposure])]
    return Slots.of(offer, np.array(lines, np.float64), rows.persons)


class MemoryAnchor:
    """`written` is the thread's CPU time when the last entry was safe."""

    def __init__(self) -> None:
        self._entry: bytes | None = None
        self.written = 0.0

    def read(self) -> bytes | None:
        return self._entry

    def write(self, entry: bytes) -> None:
        self._entry, self.written = entry, time.thread_time()


class _UnsyncedLedger(Ledger):
    """An audit makes tens of thousands of charges, and needs none of them after a power cut."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._db.execute("PRAGMA synchronous = OFF")


class Member:
    """One client. It is also its gate's source of rows, and its owner. `slots` may be replaced."""

    def __init__(self, bed: "Testbed", name: str, slots: Slots, policy: Policy) -> None:
        self.bed, self.name, self.slots, self.policy = bed, name, slots, policy
        self.warnings: list[str] = []
        self.person_column = "person"
        self.credentials = Credentials(*pki.issue(bed.ca, Identity(FEDERATION, "client", name)))
        self.folder = bed.folder / name
        self.anchor = FileAnchor(bed.folder / "anchors" / name) if bed.durable else MemoryAnchor()
        self.start()

    def start(self, **options: bool) -> None:
        """As a new process would: the same ledger, and a new key. `options` are the `Ledger`'s."""
        bed, policy = self.bed, self.policy
        kind = Ledger if bed.durable else _UnsyncedLedger
        self.ledger = kind(self.folder, self.anchor, policy, lambda: self.credentials, **options)
        try:
            self.ledger.adopt(
                self.digest, self.person_column if self.offer.unit == "person" else None
            )
        except BaseException:
            self.ledger.close()
            raise
        self.gate = bed.make_gate(
            self.name, policy, self.ledger, lambda: bed.roster, self, self, lambda: bed.now
        )
        self.key = self.gate.keys.announce(self.credentials, bed.now)

    def restart(self, **options: bool) -> None:
        self.ledger.close()
        self.start(**options)

    @property
    def offer(self) -> Offer:
        return self.slots.offer

    @property
    def digest(self) -> bytes:
        return digest(pack(self.offer))

    def current(self) -> Slots:
        return self.slots

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def timed(self, phase: str, seconds: float) -> None:
        pass


class Testbed:
    """One client for each of `tables`, with its state in `folder`. `make_gate` takes the first
    seven arguments of `Gate`. Unless it is `durable`, no charge waits for the disk."""

    __test__ = False

    def __init__(
        self,
        folder: Path,
        tables: Sequence[Slots],
        policy: Policy,
        make_gate: Callable[..., Gate] = Gate,
        durable: bool = True,
    ) -> None:
        self.folder, self.make_gate, self.durable = folder, make_gate, durable
        self.ca, self.now, self.round = pki.new_ca(), time.time(), 0
        names = [f"c{number:03}" for number in range(len(tables))]
        self.authority = x509.load_pem_x509_certificates(self.ca.public)
        self.roster = Roster(FEDERATION, {("client", name): self.authority for name in names})
        self.members = [Member(self, n, t, policy) for n, t in zip(names, tables, strict=True)]
        self._introduced: tuple[bytes, list[Gate]] | None = None

    def close(self) -> None:
        for member in self.members:
            member.ledger.close()

    def offer(self, spec: JobSpec, **changes: Any) -> bytes:
        """Makes the terms, with `changes` to their fields, and shows them to nobody."""
        colluders = default_colluders(len(self.members))
        terms = Terms(
            federation=FEDERATION,
            job="job",
            nonce=os.urandom(16),
            spec=spec,
            clients=self.roster.clients,
            colluders=colluders if spec.colluders is None else spec.colluders,
            cost=None if spec.exact else cost_of(spec),
        )
        self.terms = replace(terms, **changes)
        self.schedule = Schedule(self.terms)
        return pack(self.terms)

    def open(self, spec: JobSpec, **changes: Any) -> bytes:
        data = self.offer(spec, **changes)
        for member in self.members:
            member.gate.open(data)
        return data

    def introduce(self, members: Sequence[Member] = ()) -> bytes:
        """Tells `members`, by default all, that they are the cohort, and relays their capsules."""
        members = members or self.members
        cohort, gates = pack([member.key for member in members]), [m.gate for m in members]
        if self._introduced != (cohort, gates):
            sent = [member.gate.cohort(cohort, member.credentials) for member in members]
            for place, gate in enumerate(gates):
                gate.receive([sent[lower][place - lower - 1] for lower in range(place)])
            self._introduced = cohort, gates
        return cohort

    def view(self, query: Query, members: Sequence[Member] = (), **fields: Any) -> View:
        """Introduces `members`, and returns the next round's view with these `fields`."""
        self.round += 1
        return View(
            terms=digest(pack(self.terms)),
            round=self.round,
            query=digest(pack(query)),
            cohort=digest(self.introduce(members)),
            **fields,
        )

    def show(self, query: Query, members: Sequence[Member] = (), **fields: Any) -> View:
        """`view`, after which each member has prepared the query."""
        view = self.view(query, members, **fields)
        for member in members or self.members:
            member.gate.prepare(pack(query), view.sensitivity)
        return view

    def decode(self, query: Query, view: View, answers: Sequence[Words]) -> Sums:
        """Adds the answers up. The view, the words and the control values are left in `shown`,
        `total` and `controls`."""
        layout = Layout(query, view, len(answers))
        total = np.sum(answers, axis=0, dtype=layout.dtype)
        self.shown, self.total, self.controls = view, total, layout.controls(total)
        return layout.decode(total)

    def sum(self, query: Query, members: Sequence[Member] = (), **fields: Any) -> Sums:
        view = self.view(query, members, **fields)
        answers = [m.gate.answer(pack(view), pack(query)) for m in members or self.members]
        return self.decode(query, view, answers)

    def answer(self, ask: Ask, members: Sequence[Member] = ()) -> Sums:
        """One round of a learner, paid for by the aggregator's schedule."""
        cohort = len(members or self.members)
        sensitivity = self.schedule.attempt(ask, cohort)
        self.schedule.shown(sensitivity, cohort)
        sums = self.sum(ask.query, members, sensitivity=sensitivity, rows=ask.rows)
        self.schedule.completed(ask)
        return sums

    def train(self, spec: JobSpec, answer: Callable[[Ask], Sums] | None = None) -> Model:
        self.open(spec)
        return drive(learn(spec, self.schedule.context()), answer or self.answer)


@contextmanager
def scratch_testbed(
    tables: Sequence[Slots], policy: Policy, make_gate: Callable[..., Gate]
) -> Iterator[Testbed]:
    """A testbed whose state is deleted afterwards."""
    with (
        TemporaryDirectory(prefix="fedxai-audit-") as folder,
        closing(Testbed(Path(folder), tables, policy, make_gate, durable=False)) as bed,
    ):
        yield bed


def train_under_masks(folder: Path, spec: JobSpec, parts: Sequence[Rows]) -> Model:
    """The job, with one client for each of `parts` and a policy that allows it."""
    epsilon = max(10, 2 * spec.epsilon)
    policy = Policy(epsilon, allow_exact=True, row_floor=0, max_job_epsilon=epsilon)
    with closing(Testbed(folder, [slots_of(spec.schema, p) for p in parts], policy)) as bed:
        return bed.train(spec)
