"""Real gates on a few generated rows. The test plays the aggregator."""

from functools import partial

import numpy as np

from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.features import Features, Frame
from fedxai_core.offer import Slots
from fedxai_core.queries.support import Support
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.audit.testbed import Testbed, slots_of
from fedxai_security.audit.testbed import train_under_masks as train_under_masks
from fedxai_security.gate import Gate
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_security.policy import Policy
from fedxai_security.privacy import noise

SCHEMA = Schema(Column("y"), (Column("a"), Column("b")))
PRIVATE = JobSpec(SCHEMA, holdout=0)
EXACT = JobSpec(SCHEMA, exact=True, holdout=0)


def some_rows(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2))
    return Rows(x, np.abs(x[:, 0]) * 3 + x[:, 1] + rng.normal(0, 0.1, count))


def exact_only():
    """A query whose answer has no bound per row."""
    return Support(LocalLinear(Frame(Features((0, 0), np.zeros(2)), np.ones(2), 0.0, 1.0)))


def credentials(ca, name, role="client", federation="test", **dates):
    hosts = ["localhost"] if role == "aggregator" else []
    return Credentials(*pki.issue(ca, Identity(federation, role, name), hosts, **dates))


class Group(Testbed):
    """`parts` are rows of `schema`, or slots. The gates' delays are noted and not waited for."""

    def __init__(self, folder, parts, policy=None, schema=SCHEMA):
        self.delays = []
        tables = [p if isinstance(p, Slots) else slots_of(schema, p) for p in parts]
        policy = policy or Policy(allow_exact=True)
        super().__init__(folder, tables, policy, partial(Gate, sleep=self.delays.append))

    def sensitivity(self, rho, cohort=None):
        """At which a sum of the open job costs `rho`, floor aside."""
        return noise.sensitivity_for(rho, (cohort or len(self.members)) - self.terms.colluders)
