"""Rows, models and releases for the tests of a study. The noise here is seeded."""

from functools import cache, partial

import numpy as np

from fedxai_core.learning.base import Context, run_local
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_core.studies import DESCRIBE_EPSILON, NO_TARGET, Study
from fedxai_core.study.job import run_job
from fedxai_security.audit.rehearsal import rehearse

WARD = Column("ward", ("east", "west"))
SCHEMA = Schema(Column("y"), (Column("a"), Column("b"), WARD))


def run(spec, rows, models=(), seed=0):
    if spec.exact:
        return run_local(run_job(spec, Context(), models), [rows])
    rng = np.random.default_rng(seed)

    def add_noise(total, scale):
        return total + rng.normal(0, scale, len(total)).astype(np.int64)

    return rehearse(spec, rows, 3, add_noise, partial(run_job, models=models))


def described(columns, x, by="", exact=False, seed=0, **rows):
    schema, study = Schema(NO_TARGET, tuple(columns)), Study(by=by)
    spec = JobSpec(schema, exact=exact, epsilon=DESCRIBE_EPSILON, holdout=0, study=study)
    return run(spec, Rows(np.asarray(x, float), np.zeros(len(x)), **rows), seed=seed)


def some_rows(count, seed=0):
    """The errors are twice as large in the west, and grow with a."""
    rng = np.random.default_rng(seed)
    x = np.c_[rng.uniform(0, 4, count), rng.normal(size=count), rng.integers(0, 2, count)]
    errors = rng.standard_t(8, count) * (1 + x[:, 2]) * (0.2 + x[:, 0] / 4)
    return Rows(x, 2 * x[:, 0] + 0.5 * x[:, 1] + errors, rng.random(count) < 0.1)


@cache
def model_of(*inputs, exact=True):
    """From these inputs of `some_rows(15_000)`."""
    rows, places = some_rows(15_000), ["a", "b", "ward"].index
    schema = Schema(SCHEMA.target, tuple(SCHEMA.inputs[places(name)] for name in inputs))
    seen = Rows(rows.x[:, list(map(places, inputs))], rows.y, rows.holdout)
    return run(JobSpec(schema, "additive", exact), seen)


def holds(found, truth):
    return found.low - 1e-9 <= truth <= found.high + 1e-9
