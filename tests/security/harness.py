"""Real gates, ledgers and certificates in one process. The test plays the aggregator."""

import os
import time
from contextlib import closing

import numpy as np
from cryptography import x509
from msgspec.structs import replace

from fedxai_core.codec import digest, pack
from fedxai_core.learning.base import Ask, Checkpoint, drive
from fedxai_core.learning.job import learn
from fedxai_core.model.features import Features, Frame
from fedxai_core.queries.columns import Moments
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.gate import Gate
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Credentials, Identity, Roster
from fedxai_security.ledger.anchor import FileAnchor
from fedxai_security.ledger.ledger import Ledger
from fedxai_security.policy import Policy
from fedxai_security.privacy.accounting import cost_of
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.schedule import Schedule
from fedxai_security.secure_sum.views import Terms, View, default_colluders

SCHEMA = Schema(Column("y"), (Column("a"), Column("b")))
PRIVATE = JobSpec(SCHEMA, holdout=0)
EXACT = JobSpec(SCHEMA, exact=True, holdout=0)


def some_rows(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2))
    return Rows(x, np.abs(x[:, 0]) * 3 + x[:, 1] + rng.normal(0, 0.1, count))


def exact_only():
    """A query whose answer has no bound per row."""
    return Moments(Frame(Features((0, 0), np.zeros(2)), np.ones(2), 0.0, 1.0), 1e6)


def credentials(ca, name, role="client", federation="test", **dates):
    hosts = ["localhost"] if role == "aggregator" else []
    return Credentials(*pki.issue(ca, Identity(federation, role, name), hosts, **dates))


class Member:
    """One client. It is also its gate's source of rows, and its owner."""

    def __init__(self, group, name, rows, policy):
        self.group, self.name, self.rows, self.policy = group, name, rows, policy
        self.persons, self.warnings = None, []
        self.credentials = credentials(group.ca, name)
        self.folder = group.folder / name
        self.anchor = FileAnchor(group.folder / "anchors" / name)
        self.start()

    def start(self, **options):
        """As a new process would: the same ledger, and a new key."""
        self.ledger = Ledger(
            self.folder, self.anchor, self.policy, lambda: self.credentials, **options
        )
        group = self.group
        self.gate = Gate(
            self.name, self.policy, self.ledger, lambda: group.roster, self, self, lambda: group.now
        )
        self.key = self.gate.keys.announce(self.credentials, group.now)

    def restart(self, **options):
        self.ledger.close()
        self.start(**options)

    def check(self, schema):
        pass

    def read(self, schema):
        return Rows(self.rows.x.copy(), self.rows.y.copy()), self.persons

    def warn(self, message):
        self.warnings.append(message)

    def timed(self, phase, seconds):
        pass


class Group:
    def __init__(self, folder, parts, policy=None):
        self.folder, self.ca, self.now, self.round = folder, pki.new_ca(), time.time(), 0
        names = [f"c{number:03}" for number in range(len(parts))]
        self.authority = x509.load_pem_x509_certificates(self.ca.public)
        self.roster = Roster("test", {("client", name): self.authority for name in names})
        policy = policy or Policy(allow_exact=True)
        self.members = [Member(self, n, rows, policy) for n, rows in zip(names, parts, strict=True)]

    def close(self):
        for member in self.members:
            member.ledger.close()

    def offer(self, spec, **changes):
        """Makes the terms, without showing them to anyone."""
        colluders = (
            default_colluders(len(self.members)) if spec.colluders is None else spec.colluders
        )
        terms = Terms(
            federation="test",
            job="job",
            nonce=os.urandom(16),
            spec=spec,
            clients=self.roster.clients,
            colluders=colluders,
            cost=None if spec.exact else cost_of(spec),
        )
        self.terms = replace(terms, **changes)
        self.schedule = Schedule(self.terms)
        return pack(self.terms)

    def open(self, spec, **changes):
        data = self.offer(spec, **changes)
        for member in self.members:
            member.gate.open(data)
        return data

    def show(self, query, members=None, **fields):
        """Shows the cohort and the query to `members`, and returns the next round's view."""
        members = members or self.members
        cohort, data = pack([member.key for member in members]), pack(query)
        for member in members:
            member.gate.cohort(cohort)
            member.gate.prepare(data)
        self.round += 1
        view = View(
            terms=digest(pack(self.terms)),
            round=self.round,
            query=digest(data),
            cohort=digest(cohort),
        )
        return replace(view, **fields)

    def decode(self, query, view, answers):
        total = np.sum(answers, axis=0, dtype=answers[0].dtype)
        return Layout(query, view, len(answers)).decode(total, self.terms.colluders)

    def sum(self, query, members=None, **fields):
        view = self.show(query, members, **fields)
        answers = [member.gate.answer(pack(view)) for member in members or self.members]
        return self.decode(query, view, answers)

    def answer(self, ask: Ask, members=None):
        sums = self.sum(ask.query, members, sigma=self.schedule.attempt(ask), rows=ask.rows)
        self.schedule.completed(ask)
        return sums

    def train(self, spec, answer=None):
        self.open(spec)
        return drive(learn(spec, self.schedule.context(Checkpoint())), answer or self.answer)


def train_under_masks(folder, spec, parts):
    policy = Policy(allow_exact=True, row_floor=0, epsilon=max(10, 2 * spec.epsilon))
    with closing(Group(folder, parts, policy)) as group:
        return group.train(spec)
