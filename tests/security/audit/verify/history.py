"""A federation's past, made by real gates and ledgers. The test plays the aggregator, so it can
sign any log that it likes."""

import time

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import digest, pack
from fedxai_core.model.features import Features
from fedxai_core.model.file import Model, Privacy, encode_model
from fedxai_core.model.rules import Partition, Rule, RuleBase
from fedxai_core.queries.count import Count
from fedxai_security.audit.log import Ended, Released, Started
from fedxai_security.audit.verify.bundle import Contents, make_bundle, make_head
from fedxai_security.audit.verify.verify import verify
from fedxai_security.identity.chain import Link, seal
from fedxai_security.identity.roster import Roster
from tests.security.harness import PRIVATE, credentials


def chained(records, signer, purpose="log", after=None):
    links = []
    for record in records:
        after = seal(record, after, signer, purpose, time.time())
        links.append(after.data)
    return links


def first_link(record, signer, now, version=2):
    """Signed with no look at the certificate's dates."""
    return pack(signer.sign("log", pack(Link(version, b"chain", 1, b"", now, record))))


class History:
    def __init__(self, group):
        self.group, self.members = group, group.members
        self.signer = credentials(group.ca, "aggregator", "aggregator")
        members = {**group.roster.members, ("aggregator", "aggregator"): group.authority}
        self.roster = Roster("test", members)
        self.records, self.models, self.kept = [], {}, {}

    def start(self, name, spec=PRIVATE):
        self.name, self.group.round, self.cohorts = name, 0, []
        self.records.append(Started(name, self.group.open(spec, job=name), "operator"))

    def round(self, part=0.25, members=None, answering=None):
        """Spends this part of the job's rho, floor and all. With `answering`, it is abandoned."""
        members, cost = members or self.members, self.group.terms.cost
        rho = cost and cost.rho * part - self.group.terms.floor
        sensitivity = self.group.sensitivity(rho, len(members)) if cost else 0
        view = self.group.view(Count(), members, sensitivity=sensitivity)
        answers = [m.gate.answer(pack(view), pack(Count())) for m in answering or members]
        if answering is None:
            self.group.decode(Count(), view, answers)
            self.release(pack(view), "count", members, self.group.controls)

    def release(self, view, query, members, controls=b""):
        self.cohorts.append(len(members))
        names = tuple(member.name for member in members)
        record = Released(self.name, view, query, query, names, digest(b""), 0.01, controls)
        self.records.append(record)

    def model(self, intercept=0.0, **privacy):
        terms, spec = self.group.terms, self.group.terms.spec
        rule = Rule((), intercept, np.ones(2), 100)
        rules = RuleBase(Features((0, 0), np.zeros(2)), (Partition(0, 1, 3),) * 2, (rule,))
        stated = (None, None) if spec.exact else (spec.epsilon, spec.delta)
        guarantee = replace(Privacy(*stated, "row", terms.colluders, min(self.cohorts)), **privacy)
        fields = {"rows": 100, "privacy": guarantee, "centres": np.zeros((1, 2))}
        return encode_model(
            Model(method=spec.method, schema=spec.schema, predictor=rules, **fields)
        )

    def finish(self, model=None):
        self.models[self.name] = model = model or self.model(len(self.models))
        for member in self.members:
            member.gate.close(digest(model))
        self.records.append(Ended(self.name, "succeeded", digest(model)))

    def job(self, name, spec=PRIVATE, rounds=3):
        self.start(name, spec)
        for _ in range(rounds):
            self.round()
        self.finish()

    def reconfigure(self, member, **policy):
        member.policy = replace(member.policy, **policy)
        member.restart()

    def receipts(self):
        """As the aggregator does, it keeps every receipt that it has ever been shown."""
        self.kept |= dict.fromkeys(r for member in self.members for r in member.ledger.entries(0))
        return list(self.kept)

    def heads(self):
        now = time.time()
        return {m.name: make_head(m.ledger.entries(0), m.credentials, now) for m in self.members}

    def bundle(self, records=None, **changes):
        log = chained(self.records if records is None else records, self.signer)
        contents = Contents(log, self.receipts(), self.models)
        return make_bundle(replace(contents, **changes), self.signer, time.time())

    def verify(self, bundle=None, heads=None, rosters=None, lost=()):
        heads = self.heads() if heads is None else heads
        return verify(bundle or self.bundle(), rosters or [self.roster], heads, lost)
