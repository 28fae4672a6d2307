"""What a private job takes the target's size to be."""

from dataclasses import replace

import numpy as np
import pytest

from fedxai_core.learning.base import Context, Sums, drive, run_local
from fedxai_core.learning.steps.histogram import Histogram
from fedxai_core.learning.steps.scale import find_scale
from fedxai_core.learning.steps.target import describe
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec

SCHEMA = Schema(Column("y"), (Column("x"),))


@pytest.mark.parametrize("real", [False, True])
def test_a_far_bin_counts_only_if_a_second_histogram_shows_it(real):
    rng = np.random.default_rng(0)
    rows = Rows(rng.normal(size=(1000, 1)), rng.normal(8, 3, 1000))
    scale = run_local(find_scale(JobSpec(SCHEMA, exact=True), Context(), 1.0), [rows])
    seen = scale.target.rest
    bins = np.c_[np.array([seen.start, seen.end, seen.counts]), [1024, 2048, 80]]
    target = replace(scale.target, rest=Histogram(*bins, 0, 10), high=2048, ceiling=2500)
    scale = replace(scale, marginals=(scale.marginals[0], target))
    rows.y[:80] += 1500 * real

    def answer(ask):
        return Sums([rng.normal(ask.query.total(rows)[0], 10)], [10.0], 5)

    found = drive(describe(SCHEMA, scale, Context(1.8, 5), 0.12), answer)
    assert found.constant[0] == pytest.approx(rows.y.mean(), rel=0.15)
    assert found.deviation == pytest.approx(rows.y.std(), rel=0.35)
    assert rows.y.max() < found.loss.high < 5 * rows.y.max()
