"""How often `fedxai audit attack` refutes a faulty build, and the true one, for docs/audit.md."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from pytest import MonkeyPatch

from benchmarks.harness import show, table
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.attacks.calibration import calibrate
from fedxai_security.audit.attacks.pipeline import Pipeline
from fedxai_security.audit.attacks.sgd import calibrate_sgd
from tests.security.audit.attacks.builds import FAULTS, SGD_FAULTS

Fault = Callable[[MonkeyPatch], None]


def _true_build(patch: MonkeyPatch) -> None:
    """None: the true build."""


def _lines(method: str, faults: Sequence[Fault], runs: int) -> Iterator[tuple[str, ...]]:
    """As the command does it: the job runs on the sample, and its own queries are then tested."""
    pipeline = Pipeline(JobSpec(sample_schema(), method, holdout=0))
    job = pipeline.run(sample_table(4).rows(pipeline.spec.schema)[0])
    audit, asked = (calibrate_sgd, job.training) if job.training else (calibrate, job.transcript)
    for fault in (_true_build, *faults):
        with MonkeyPatch.context() as patch:
            fault(patch)
            found = [audit(pipeline, asked, np.random.default_rng()) for _ in range(runs)]
        refuted, epsilon = sum(f.refuted for f in found), np.median([f.epsilon for f in found])
        name = str(fault.__doc__).rstrip(".")
        yield (
            f"`{method}`",
            name,
            f"{refuted} of {runs}",
            f"{epsilon:.1f}" if epsilon < 100 else "over 100",
        )


def run(quick: bool = False) -> str:
    runs = 2 if quick else 20
    lines = *_lines("tsk", FAULTS, runs), *_lines("fedavg", SGD_FAULTS, runs)
    return table(("Method", "Fault", "Refuted", "Median epsilon found"), lines)


if __name__ == "__main__":
    show(run)
