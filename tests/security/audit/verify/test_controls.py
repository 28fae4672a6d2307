"""The log shows the noise that real gates added, and verification holds it against the claim."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import chi2

from fedxai_security.audit.verify.controls import measure, objection
from fedxai_security.audit.verify.faults import AuditError
from fedxai_security.privacy import noise


def test_true_noise_passes_and_is_measured(history):
    history.start("job")
    for members in [history.members, history.members[1:]] * 10:
        history.round(0.04, members)
    history.finish()
    found = history.verify().jobs[0].noise
    assert found.values == 10 * (21 + 14) and found.ratio == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("sums", [1, 25])
def test_a_job_carries_about_512_controls_however_many_sums_it_has(history, sums):
    history.start("job")
    for _ in range(sums):
        history.round(0.99 / sums)
    history.finish()
    assert 500 <= history.verify().jobs[0].noise.values <= 530


@pytest.mark.parametrize(("factor", "shift"), [(0, 0), (0.6, 0), (1.6, 0), (1, 0.25)])
def test_gates_with_the_wrong_noise_fail(history, monkeypatch, factor, shift):
    random = np.random.default_rng(0)

    def draw(total, scale):
        return total + (random.normal(shift, factor, len(total)) * scale).astype(np.int64)

    monkeypatch.setattr(noise, "sampler", lambda: draw)
    history.start("job")
    for _ in range(10):
        history.round(0.05)
    with pytest.raises(AuditError, match="noise: the noise on the 260 controls of the job 'job'"):
        history.verify()


def test_controls_cannot_be_left_out_or_used_twice(past):
    for controls, message in ((b"", "edited: round 2"), (past.records[1].controls, "same noise")):
        records = [*past.records[:2], replace(past.records[2], controls=controls)]
        with pytest.raises(AuditError, match=message):
            past.verify(past.bundle([*records, *past.records[3:]]))


@pytest.mark.parametrize("count", [24, 512, 100_000])
def test_false_alarms_are_as_rare_as_stated_and_the_interval_is_right(count):
    signs = np.resize([1.0, -1.0], count)
    for tail, raised in ((1.5e-7, False), (1.3e-7, True)):
        for squares in (chi2.ppf(tail, count), chi2.isf(tail, count)):
            assert bool(objection(signs * np.sqrt(squares / count))) == raised
    found = measure(signs)
    ends = np.sqrt(count / chi2.ppf([0.975, 0.025], count))
    assert [found.low, found.high] == pytest.approx(ends, rel=0.002)
