import numpy as np
import pytest

from fedxai_security.audit.log import Released
from fedxai_security.privacy.noise import SCALE
from fedxai_services.aggregator.exposure import Controls


def test_the_noise_gauges_follow_the_newest_private_job():
    controls, random = Controls(), np.random.default_rng(0)

    def after(job, factor, count=24):
        for _ in range(20):
            values = random.normal(0, factor * SCALE * 2, count).astype("<i8").tobytes()
            controls.add(Released(job, b"", "count", "count", tuple("abcd"), b"", 0, values))
        return [sample.value for family in controls.families() for sample in family.samples]

    assert after("exact", 1, count=0) == []
    assert after("faulty", 0.7) == pytest.approx([0.7, 1], abs=0.1)
    assert after("true", 1) == after("exact", 1, count=0) == pytest.approx([1, 0], abs=0.1)
