"""The queries that real private jobs ask, and hostile variants of them."""

from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import product
from unittest.mock import patch

import msgspec
import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.base import RowQuery
from fedxai_core.queries.registry import QUERIES, decode_query
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, NetworkOptions, RuleOptions
from fedxai_core.studies import Study
from fedxai_core.study.job import run_job
from fedxai_security.audit.rehearsal import in_slots, rehearse
from fedxai_security.privacy import neural, noise

INPUTS = (Column("a"), Column("b"), Column("dose"), Column("ward", ("x", "y", "z")))
SCHEMAS = {
    "number": Schema(Column("y"), INPUTS),
    "binary": Schema(Column("y", ("no", "yes")), INPUTS),
    "classes": Schema(Column("y", ("p", "q", "r")), INPUTS),
    "amount": Schema(Column("y"), INPUTS, "amount", Column("years")),
}
JOBS = [
    JobSpec(SCHEMAS["number"]),
    JobSpec(SCHEMAS["number"], rules=RuleOptions("clustered", inference="average")),
    JobSpec(SCHEMAS["binary"], "additive"),
    JobSpec(SCHEMAS["classes"]),
    JobSpec(SCHEMAS["amount"], "additive"),
    JobSpec(SCHEMAS["classes"], "fedavg", network=NetworkOptions((4,), rounds=1)),
    JobSpec(SCHEMAS["number"], holdout=0, study=Study(by="ward")),
    JobSpec(SCHEMAS["number"], study=Study(("first", "second"), "ward")),
]
ROW_QUERIES = [kind for kind in QUERIES if issubclass(kind, RowQuery)]
EXTREMES = [0.0, 5e-324, 1e-300, 1e-12, 1e12, 1e154, 1e300, -1e300, 1.7e308, -1.7e308]


def ordinary_rows(schema, count, rng):
    """With curves, an interaction, a shared value, a long tail and blanks."""
    dose = rng.lognormal(0, 2, count) * (rng.random(count) < 0.6)
    x = np.c_[rng.normal(size=(count, 2)), dose, rng.integers(0, 4, count)]
    score = np.abs(x[:, 0]) + x[:, 0] * x[:, 1] + (x[:, 3] == 1) + rng.normal(0, 0.2, count)
    x[rng.random(x.shape) < 0.05] = np.nan
    exposure = rng.uniform(0.5, 2, count) if schema.exposure else None
    y = {
        "number": score,
        "binary": score > 1,
        "classes": np.digitize(score, [0.5, 1.5]),
        "amount": rng.poisson(np.exp(score.clip(max=3))),
    }[schema.kind]
    return Rows(x, y.astype(float), rng.random(count) < 0.1, exposure)


def hostile_rows(schema, count, rng):
    rows = ordinary_rows(schema, count, rng)
    rows.x[:, :3] = rng.choice([*EXTREMES, np.nan, 1.0, -3.0, 30.0], (count, 3))
    if not schema.target.levels:
        rows.y[:] = rng.choice([*EXTREMES, 1.0, 30.0], count)
    if rows.exposure is not None:
        rows.exposure[:] = np.abs(rng.choice(EXTREMES[1:], count))
    return rows


@cache
def _asked():
    rng, found, total = np.random.default_rng(0), defaultdict(dict), noise.clipped_total

    def add_noise(values, scale):
        return values + rng.normal(0, scale, len(values)).astype(np.int64)

    def untrained(query, *_):
        return [rng.normal(0, 0.1, query.blocks()[0].shape)]

    results = []
    for number, spec in enumerate(JOBS):

        def record(query, *rest, number=number, schema=spec.schema):
            found[type(query)][number] = schema, query
            return total(query, *rest)

        with patch.object(noise, "clipped_total", record), patch.object(neural, "train", untrained):
            rows, learner = (
                ordinary_rows(spec.schema, 12_000, rng),
                partial(run_job, models=results[:2]),
            )
            results.append(rehearse(spec, rows, 3, add_noise, learner))
    return found


def asked(kind):
    """Each job's last query of this kind, with the job's schema."""
    assert kind in _asked(), f"add a job that asks {kind.__name__} to JOBS"
    return list(_asked()[kind].values())


def _mutated(value, rng):
    if isinstance(value, msgspec.Struct):
        for field in value.__struct_fields__:
            with suppress(FedxaiError, np.linalg.LinAlgError):
                value = replace(value, **{field: _mutated(getattr(value, field), rng)})
    elif isinstance(value, tuple):
        value = tuple(_mutated(part, rng) for part in value)
    elif isinstance(value, float) and rng.random() < 0.15:
        value = float(rng.choice([*EXTREMES, value * 1e30, value * 1e-30]))
    elif isinstance(value, np.ndarray) and rng.random() < 0.4:
        value = np.where(rng.random(value.shape) < 0.15, rng.choice(EXTREMES, value.shape), value)
    return value


def variants(kind, count, answerable=True):
    """Each asked query as it was, and then up to `count` with extreme numbers that a gate takes.
    Unless they must be `answerable`, some of those fail on any table."""
    rng = np.random.default_rng(1)
    for schema, query in asked(kind):
        yield schema, query
        for _ in range(count):
            try:
                with np.errstate(all="ignore"):
                    hostile = decode_query(pack(_mutated(query, rng)))
                if answerable:
                    nobody = in_slots(ordinary_rows(schema, 0, rng))
                    noise.clipped_total(hostile, nobody, noise.LARGEST_SENSITIVITY)
            except (FedxaiError, ValueError, IndexError, ArithmeticError):
                continue
            yield schema, hostile


def _scaled(value, factor):
    """Every float in `value` times `factor`, wherever its validation allows that."""
    if isinstance(value, msgspec.Struct):
        fields = {name: _scaled(getattr(value, name), factor) for name in value.__struct_fields__}
        with suppress(FedxaiError):
            return replace(value, **fields)
        for name, new in fields.items():
            with suppress(FedxaiError):
                value = replace(value, **{name: new})
    elif isinstance(value, tuple):
        return tuple(_scaled(part, factor) for part in value)
    elif isinstance(value, float | np.ndarray):
        return value * factor
    return value


def rescaled(kind):
    """Each asked query with one of its parts made subnormal or huge, if a gate takes it."""
    for schema, query in asked(kind):
        for name, factor in product(query.__struct_fields__, (1e-310, 1e-307, 1e300)):
            with suppress(FedxaiError), np.errstate(all="ignore"):
                part = _scaled(getattr(query, name), factor)
                yield schema, decode_query(pack(replace(query, **{name: part})))
