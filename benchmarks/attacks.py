"""How often `fedxai audit attack` refutes a faulty build, and the true one, for docs/audit.md."""

from collections.abc import Callable

import numpy as np
from pytest import MonkeyPatch

from benchmarks.harness import show, table
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.attacks.calibration import calibrate
from fedxai_security.audit.attacks.pipeline import Pipeline
from fedxai_security.audit.attacks.sgd import calibrate_sgd
from tests.security.audit.attacks.builds import FAULTS, SGD_FAULTS


def _true_build(patch: MonkeyPatch) -> None:
    """None: the true build."""


def _line(method: str, fault: Callable[[MonkeyPatch], None], runs: int) -> tuple[str, ...]:
    """As the command does it: the job runs on the sample, and its own queries are then tested."""
    pipeline, random = (
        Pipeline(JobSpec(sample_schema(), method, holdout=0)),
        np.random.default_rng(),
    )
    job = pipeline.run(sample_table(4).rows(pipeline.spec.schema)[0])
    with MonkeyPatch.context() as patch:
        fault(patch)
        found = [
            calibrate_sgd(pipeline, job.training, random)
            if job.training
            else calibrate(pipeline, job.transcript, random)
            for _ in range(runs)
        ]
    refuted, epsilon = sum(f.refuted for f in found), np.median([f.epsilon for f in found])
    return f"`{method}`", str(fault.__doc__).rstrip("."), f"{refuted} of {runs}", f"{epsilon:,.1f}"


def run(quick: bool = False) -> str:
    lines = [
        _line(method, fault, 2 if quick else 20)
        for method, faults in (("tsk", FAULTS), ("fedavg", SGD_FAULTS))
        for fault in (_true_build, *faults)
    ]
    return table(("Method", "Fault", "Refuted", "Median epsilon found"), lines)


if __name__ == "__main__":
    show(run)
