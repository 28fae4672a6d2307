"""Three attacks on the real training pipeline, with rows that the auditor brings."""

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.schema import Rows
from fedxai_security.audit.attacks.adversary import Pipeline
from fedxai_security.audit.attacks.canaries import CanaryAudit, audit_canaries
from fedxai_security.audit.attacks.reconstruction import Reconstruction, reconstruct
from fedxai_security.audit.attacks.references import MembershipAttack, attack_membership

# More rows only hide each one better, and take longer.
MOST_ROWS = 10_000
_FEWEST_ROWS = 8


class Attacks(Value, frozen=True):
    """An exact job claims no epsilon, so it has no canary audit."""

    rows: int
    canaries: CanaryAudit | None
    membership: MembershipAttack
    reconstruction: Reconstruction


def attack(pipeline: Pipeline, rows: Rows, random: np.random.Generator) -> Attacks:
    """`random` tosses the attacker's coins. It never reaches the noise."""
    spec = pipeline.spec
    require(spec.method == "tsk", f"the attacks are made for the method tsk, not {spec.method}")
    require(spec.unit == "row", "the attacks add and remove rows, so leave out rowsPerPerson")
    require(not spec.holdout, "the attacks choose for themselves which rows are held out")
    limits.check(pipeline.clients, limits.CLIENTS, "clients")
    least = pipeline.colluders + 2
    require(pipeline.clients >= least, f"this job needs at least {least} clients")
    require(len(rows) >= _FEWEST_ROWS, f"the attacks need at least {_FEWEST_ROWS} rows")
    rows = rows[random.permutation(len(rows))[:MOST_ROWS]]
    return Attacks(
        len(rows),
        None if spec.exact else audit_canaries(pipeline, rows, random),
        attack_membership(pipeline, rows, random),
        reconstruct(pipeline, rows, random),
    )
