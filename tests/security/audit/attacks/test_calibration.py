"""The audit of noise and clipping passes the true gate, and refutes each faulty build."""

import pytest

from fedxai_security.audit.attacks.calibration import calibrate
from fedxai_security.audit.attacks.pipeline import Pipeline
from tests.security.audit.attacks.builds import FAULTS, quick_noise
from tests.security.harness import PRIVATE, some_rows

PIPELINE = Pipeline(PRIVATE)


@pytest.fixture(scope="module")
def transcript():
    """One round of each kind of query."""
    with pytest.MonkeyPatch.context() as patch:
        quick_noise(patch)
        rounds = PIPELINE.run(some_rows(3000)).transcript
    return list({round.query.kind: round for round in rounds}.values())


def test_the_true_gate_passes_with_the_exact_sampler(transcript, monkeypatch, random):
    monkeypatch.undo()
    found = calibrate(PIPELINE, transcript, random)
    assert found.noise.ratio == pytest.approx(1, abs=0.05)
    assert 0.999 < found.reach.ratio <= 1 < found.reach.strain
    assert found.epsilon == pytest.approx(3, abs=0.2) and 0.04 < found.smallest_shortfall < 0.045


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_build_is_refuted(transcript, monkeypatch, random, fault):
    fault(monkeypatch)
    found = calibrate(PIPELINE, transcript, random)
    assert found.refuted and found.epsilon > 3.5


@pytest.mark.parametrize(("factor", "refuted"), [(1, False), (0.95, True)])
def test_it_sees_the_shortfall_that_it_says_it_would(
    transcript, monkeypatch, random, factor, refuted
):
    quick_noise(monkeypatch, factor)
    assert calibrate(PIPELINE, transcript, random).refuted == refuted
