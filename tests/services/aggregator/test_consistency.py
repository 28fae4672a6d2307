from dataclasses import replace

import numpy as np
import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Ask, Context, Sums, run_local
from fedxai_core.queries.columns import Axis, Histograms
from fedxai_core.queries.count import Count
from fedxai_core.queries.study import LossSums, Scored, Subgroups
from fedxai_core.spec import JobSpec
from fedxai_core.study.job import run_job
from fedxai_security.audit.rehearsal import rehearse
from fedxai_services.aggregator.consistency import Consistency
from tests.core.study.made import SCHEMA, model_of, some_rows

HISTOGRAM = Histograms((Axis(0, np.zeros(1)),))


def check(consistency, query, *blocks, noise=5.0, sources="same", slots=5000):
    values = [np.reshape(b, block.shape) for b, block in zip(blocks, query.blocks(), strict=True)]
    consistency.check(Ask(query, "step"), Sums(values, [noise] * len(values), 3), sources, slots)


def losses():
    model = Scored(model_of("a").predictor, (0,))
    return LossSums(False, (model,), Subgroups(), np.ones(1), np.ones(1))


@pytest.fixture
def counted():
    check(consistency := Consistency(), Count(), [1000])
    return consistency


@pytest.mark.parametrize(
    ("bins", "cause"),
    [
        ([700, 500, 0], "1,200 training rows"),
        ([400, 400, 0], "800 training"),
        ([1100, -100, 0], "is -100"),
    ],
)
def test_a_histogram_must_add_up_to_the_count(counted, bins, cause):
    check(counted, HISTOGRAM, [520, 500, -12])
    with pytest.raises(FedxaiError, match=cause):
        check(counted, HISTOGRAM, bins)


def test_a_count_is_within_the_slots():
    with pytest.raises(FedxaiError, match="0 to 5,000"):
        check(Consistency(), Count(), [6000])


def test_the_holdout_keeps_its_size(counted):
    check(counted, losses(), [1000, 110], [5, 50])
    with pytest.raises(FedxaiError, match="300 holdout rows"):
        check(counted, losses(), [1000, 300], [5, 50])


def test_a_sum_is_no_larger_than_its_clipped_rows_allow(counted):
    with pytest.raises(FedxaiError, match="larger than"):
        check(counted, losses(), [1000, 110], [1500, 50])


def test_sums_of_other_clients_are_not_compared(counted):
    check(counted, HISTOGRAM, [300, 300, 0], sources="fewer")
    with pytest.raises(FedxaiError):
        check(counted, Count(), [1000], sources="fewer")


@pytest.mark.parametrize("exact", [False, True])
def test_an_honest_job_passes_where_persons_have_several_rows(exact):
    persons = np.random.default_rng(0).integers(0, 3000, 8000)
    rows = replace(
        some_rows(8000),
        holdout=persons < 300,
        persons=persons.astype(np.uint64),
        person_rows=np.bincount(persons)[persons],
    )
    consistency, kinds = Consistency(), set()

    def checked(spec, context):
        learner, sums = run_job(spec, context), None
        try:
            while True:
                sums = yield (ask := learner.send(sums))
                consistency.check(ask, sums, "same", len(rows))
                kinds.add(ask.query.kind)
        except StopIteration:
            pass

    spec = JobSpec(SCHEMA, exact=exact)
    run_local(checked(spec, Context()), [rows]) if exact else rehearse(spec, rows, learner=checked)
    assert kinds > {"count", "histograms", "errorsizes", "errors"}
