import os

import numpy as np
import pytest

from fedxai_core.parallel import added_up, over_spans


@pytest.mark.parametrize("count", [0, 1, 10, 11, 95])
def test_the_slices_cover_every_row_once_and_in_order(count):
    rows = np.arange(count)
    assert np.concatenate(list(over_spans(rows.__getitem__, count, 10))).tolist() == list(rows)


def test_a_sum_has_the_same_bits_on_any_number_of_cores(monkeypatch):
    values, sums = np.random.default_rng(0).lognormal(0, 9, (5000, 3)), set()
    for cores in (1, 2, 7):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: range(cores))
        (total,) = added_up(lambda part: [values[part].sum(axis=0)], len(values), 64)
        sums.add(total.tobytes())
    assert len(sums) == 1
    np.testing.assert_allclose(total, values.sum(axis=0))
