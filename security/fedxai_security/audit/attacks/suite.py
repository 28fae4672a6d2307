"""All the attacks, on real gates in this process, with rows that the auditor brings."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.schema import Rows, Schema
from fedxai_security.audit.attacks.calibration import Calibration, calibrate
from fedxai_security.audit.attacks.canaries import CanaryAudit, audit_canaries
from fedxai_security.audit.attacks.pipeline import Pipeline
from fedxai_security.audit.attacks.probes import probes
from fedxai_security.audit.attacks.reconstruction import Reconstruction, reconstruct
from fedxai_security.audit.attacks.references import MembershipAttack, attack_membership
from fedxai_security.audit.attacks.sgd import calibrate_sgd
from fedxai_security.audit.attacks.timing import FEWEST_TRIALS, TRIALS, ProbeResult, audit_timing

# More rows only hide each one better, and take longer.
MOST_ROWS = 10_000
_FEWEST_ROWS, _MOST_TRIALS = 8, 5000


class Attacks(Value, frozen=True):
    """An exact job claims no epsilon and hides no time, so it has only the last two. `sums` is the
    calibration of the noised sums, and `sgd` that of a job's DP-SGD."""

    rows: int
    sums: Calibration | None
    sgd: Calibration | None
    canaries: CanaryAudit | None
    timing: tuple[ProbeResult, ...]
    membership: MembershipAttack
    reconstruction: Reconstruction

    @property
    def refuted(self) -> bool:
        return any(a.refuted for a in (self.sums, self.sgd, self.canaries, *self.timing) if a)


def _check(pipeline: Pipeline, rows: Rows, trials: int) -> None:
    spec = pipeline.spec
    require(spec.study is None, "the attacks are for jobs that train a model")
    require(not spec.holdout, "the attacks choose for themselves which rows are held out")
    require(not spec.filter, "the attacks take no filter: give them only the rows that pass it")
    require(spec.rows_per_person is None, "the attacks make up their persons: omit rowsPerPerson")
    limits.check(pipeline.clients, limits.CLIENTS, "clients")
    least = pipeline.colluders + 2
    require(pipeline.clients >= least, f"this job needs at least {least} clients")
    require(len(rows) >= _FEWEST_ROWS, f"the attacks need at least {_FEWEST_ROWS} rows")
    require(
        not trials or FEWEST_TRIALS <= trials <= _MOST_TRIALS,
        f"the trials of timing must number 0, or from {FEWEST_TRIALS} to {_MOST_TRIALS:,}",
    )


def _as_read(schema: Schema) -> Schema:
    """For rows in which the derived columns have been worked out."""
    *inputs, target = (replace(c, derived=None) for c in (*schema.inputs, schema.target))
    exposure = schema.exposure and replace(schema.exposure, derived=None)
    return replace(schema, inputs=tuple(inputs), target=target, exposure=exposure)


def attack(
    pipeline: Pipeline,
    rows: Rows,
    random: np.random.Generator,
    trials: int = TRIALS,
    show: Callable[[str], None] = lambda _: None,
) -> Attacks:
    """Each of `rows` is another person. `random` tosses the attacker's coins, and never reaches the
    noise. Each probe of timing gets `trials` trials, and `show` is told what is under way."""
    _check(pipeline, rows, trials)
    # No draft is attacked, so the job gets its whole budget.
    spec = replace(pipeline.spec, schema=_as_read(pipeline.spec.schema), schema_share=0.0)
    pipeline = Pipeline(spec, pipeline.clients)
    rows = rows[random.permutation(len(rows))[:MOST_ROWS]]
    show("reconstruction")
    _, transcript, training = pipeline.run(rows)
    reconstruction = reconstruct(transcript, rows, spec.schema, random)
    show("membership")
    membership = attack_membership(pipeline, rows, random)
    if spec.exact:
        return Attacks(len(rows), None, None, None, (), membership, reconstruction)
    show("noise and clipping")
    sums, canaries = calibrate(pipeline, transcript, random), audit_canaries(pipeline, random)
    sgd = None if training is None else calibrate_sgd(pipeline, training, random)
    timing = []
    for probe in probes(random) if trials else ():
        show(f"timing: {probe.name}")
        timing.append(audit_timing(probe, random, trials))
    return Attacks(len(rows), sums, sgd, canaries, tuple(timing), membership, reconstruction)
