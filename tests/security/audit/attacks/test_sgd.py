"""The audit of DP-SGD passes the true gate, and refutes each faulty build."""

import pytest

from fedxai_core.spec import JobSpec
from fedxai_security.audit.attacks.pipeline import Pipeline
from fedxai_security.audit.attacks.probes import numbers, train_query
from fedxai_security.audit.attacks.sgd import calibrate_sgd
from tests.security.audit.attacks.builds import SGD_FAULTS

pytest.importorskip("opacus")


def calibrated(random):
    pipeline = Pipeline(JobSpec(numbers(2), "fedavg", holdout=0))
    return calibrate_sgd(pipeline, train_query(2, (4,), steps=2), random)


def test_the_true_gate_adds_its_noise_and_keeps_a_person_within_the_clip(random):
    """Five standard errors, since this noise cannot be seeded."""
    found = calibrated(random)
    assert found.noise.ratio == pytest.approx(1, abs=5 * found.noise.error)
    assert found.reach.ratio == pytest.approx(1, abs=5 * found.reach.error)
    assert found.reach.error < 0.025 and found.smallest_shortfall < 0.15 < 2 < found.reach.strain


@pytest.mark.parametrize("fault", SGD_FAULTS)
def test_a_faulty_build_is_refuted(monkeypatch, random, fault):
    fault(monkeypatch)
    found = calibrated(random)
    assert found.refuted and found.epsilon > 3.1
