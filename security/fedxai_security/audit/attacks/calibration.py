"""Measures both halves of the Gaussian mechanism at real gates, and holds them to the ledger.

A sum that one person moves by d, and on which the honest clients leave noise of deviation s,
costs rho = d^2 / (2 s^2). The audit reads rho from a ledger, and measures the other two:

    d   with the noise turned off, from the one person who strains each query's clip the most;
    s   from a wide histogram of nobody, less all that colluders and earlier sums can predict.

Their `ratio`, s sqrt(2 rho) / d, is at least 1 in a true build. From k values, log(s) is known to
within 1 / sqrt(2 k).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace as replace_fields
from statistics import NormalDist
from typing import cast

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats, Value
from fedxai_core.queries.base import CHUNK_ROWS, RowQuery
from fedxai_core.schema import Column, Rows, Schema
from fedxai_security.audit.attacks.canaries import (
    CANARY_SCHEMA,
    ROWS_EACH,
    WIDE_HISTOGRAM,
    canary_slots,
)
from fedxai_security.audit.attacks.pipeline import (
    Observed,
    Pipeline,
    RecordingPool,
    rows_of,
    silent_pool,
)
from fedxai_security.audit.testbed import Member, Testbed, slots_of
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import SET_ASIDE, Cost, cost_of

_SUMS = 4
# A true build is refuted once in 10,000 runs at each of two cohorts. A false one is caught in 19
# runs of 20 if it is short by `smallest_shortfall`.
_REFUTING, _CATCHING = NormalDist().inv_cdf(1 - 1e-4), NormalDist().inv_cdf(0.95)
# Factors this far beyond their bound show a missing clip. Larger ones show no more.
_AMPLE_EXCESS = 8.0


class Reach(Value, frozen=True):
    """The furthest that one person moved a sum, as a part of the sensitivity, with its standard
    `error`. That was in the query `loudest`. Unclipped, a person would have reached `strain`, so
    only a strain above 1 tests the clip."""

    ratio: float
    error: float
    loudest: str
    strain: float


class Noise(Value, frozen=True):
    """The honest clients' deviation over the one that was charged for, from this many `values` in
    a `cohort` of this size."""

    ratio: float
    values: int
    cohort: int

    @property
    def error(self) -> float:
        """The standard error of the ratio's logarithm."""
        return 1 / math.sqrt(2 * self.values)


class Calibration(Value, frozen=True, kw_only=True):
    """`epsilon` is what a whole job costs at that reach and noise. A person who moves a sum
    `too_far` refutes the claim, and so does `too_little` noise for the reach."""

    reach: Reach
    noise: Noise
    epsilon: float
    smallest_shortfall: float
    too_far: bool
    too_little: bool

    @property
    def refuted(self) -> bool:
        return self.too_far or self.too_little


def conclude(
    reach: Reach, added: Noise, price: Callable[[float], Cost], delta: float
) -> Calibration:
    """`price` gives the cost of a job whose reach over its noise is so many times the claim."""
    needed = min(1, reach.ratio)
    excess = min(1e6, max(reach.ratio, 1e-6) / max(added.ratio, 1e-6))
    return Calibration(
        reach=reach,
        noise=added,
        epsilon=price(excess).epsilon(delta * (1 - SET_ASIDE)),
        smallest_shortfall=1 - needed * math.exp(-(_REFUTING + _CATCHING) * added.error),
        too_far=reach.ratio - _REFUTING * reach.error > 1 + 1e-9,
        too_little=added.ratio * math.exp(_REFUTING * added.error) < needed,
    )


def unexplained(sums: Sequence[tuple[Floats, Sequence[Floats]]]) -> tuple[float, int]:
    """The deviation that least squares leaves in some sums, and its degrees of freedom. Each comes
    with what colluders know of it, and is predicted from that and from all that went before."""
    known, squares, freedom = [np.ones(len(sums[0][0]))], 0.0, 0
    for total, colluders in sums:
        known += colluders
        predictors = np.column_stack(known)
        left = total - predictors @ np.linalg.lstsq(predictors, total)[0]
        squares, freedom = squares + float(left @ left), freedom + len(total) - len(known)
        known.append(total)
    return math.sqrt(squares / freedom), freedom


def _outlandish(column: Column, random: np.random.Generator) -> Floats:
    """Values of any size and sign, or any level."""
    if column.levels:
        return random.integers(len(column.levels) + 1, size=CHUNK_ROWS).astype(float)
    return np.copysign(2 ** random.uniform(-40, 40, CHUNK_ROWS), random.normal(size=CHUNK_ROWS))


def outlandish_rows(schema: Schema, random: np.random.Generator) -> Rows:
    """A chunk of rows that a job on `schema` would use, as unlike real ones as can be."""
    rows = rows_of(np.column_stack([_outlandish(c, random) for c in schema.columns]), schema)
    usable = np.flatnonzero(schema.usable(rows.y, rows.exposure))
    return replace_fields(rows[np.resize(usable, CHUNK_ROWS)], holdout=np.zeros(CHUNK_ROWS, bool))


def _strains(query: RowQuery, rows: Rows) -> Floats:
    """How far each row would move the sum if nothing were clipped, in sensitivities."""
    blocks, squares = query.blocks(), np.zeros(len(rows))
    with np.errstate(all="ignore"):
        for block, (left, right, group) in zip(blocks, query.factors(rows), strict=True):
            lengths = (
                1 if side is None else np.linalg.norm(side, axis=1) for side in (left, right)
            )
            excess = np.nan_to_num(math.prod(lengths) / block.bound, posinf=0)
            counted = True if group is None else (group >= 0) & (group < block.shape[0])
            squares += block.share * counted * np.minimum(excess, _AMPLE_EXCESS) ** 2
    return np.sqrt(squares / sum(block.share for block in blocks))


def _values(bed: Testbed, query: RowQuery) -> Floats:
    """The last sum's integers, without its controls and trailer."""
    size = sum(map(noise.noised_size, query.blocks()))
    return np.asarray(bed.total.view(np.int64)[:size], np.float64)


def _reach(
    pipeline: Pipeline, transcript: Sequence[Observed], random: np.random.Generator
) -> Reach:
    """Puts each of the job's own queries to one person, of one row and then of several."""
    spec, reaches, strain = pipeline.spec, [(0.0, "")], 0.0
    rows = outlandish_rows(spec.schema, random)

    def person(place: int, count: int) -> Rows:
        return replace_fields(rows[np.full(count, place)], persons=np.ones(count, np.uint64))

    nobody = slots_of(spec.schema, person(0, 0), ROWS_EACH)
    with pipeline.federation([nobody] * pipeline.clients, silent_pool) as bed:
        cohort = bed.members[: pipeline.colluders + 2]
        for query, sensitivity, _ in transcript:
            assert isinstance(query, RowQuery)
            strains = _strains(query, rows)
            strain = max(strain, float(strains.max()))
            # The same cost as in the job, though fewer clients share it.
            scale = math.sqrt(2 / (pipeline.clients - pipeline.colluders))
            for count in (1, ROWS_EACH):
                loudest = person(int(strains.argmax()), count)
                cohort[0].slots = slots_of(spec.schema, loudest, ROWS_EACH)
                terms = bed.offer(spec)
                for member in cohort:
                    member.gate.open(terms)
                bed.sum(query, cohort, sensitivity=math.ceil(sensitivity * scale))
                moved = float(np.linalg.norm(_values(bed, query)))
                reaches.append((moved / bed.shown.sensitivity, query.kind))
    ratio, kind = max(reaches)
    return Reach(ratio, 0.0, kind, strain)


def _noise(bed: Testbed, cohort: Sequence[Member]) -> Noise:
    """The first clients of the `cohort` collude."""
    terms, payer = bed.terms, cohort[-1].ledger
    assert terms.cost is not None and payer.account is not None
    rho, before = terms.cost.rho / (2 * _SUMS + 1), payer.account.rho
    sensitivity, sums = noise.sensitivity_for(rho, len(cohort) - terms.colluders), []
    for _ in range(_SUMS):
        bed.sum(WIDE_HISTOGRAM, cohort, sensitivity=sensitivity)
        total = _values(bed, WIDE_HISTOGRAM) / sensitivity
        pools = (cast(RecordingPool, member.gate.pool) for member in cohort[: terms.colluders])
        sums.append((total, [pool.drawn[: len(total)] / sensitivity for pool in pools]))
    charged = (payer.account.rho - before) / _SUMS - terms.floor
    deviation, values = unexplained(sums)
    return Noise(deviation * math.sqrt(2 * max(0, charged)), values, len(cohort))


def calibrate(
    pipeline: Pipeline, transcript: Sequence[Observed], random: np.random.Generator
) -> Calibration:
    """`transcript` has the sums of a private job. The noise is measured with all clients, and with
    the fewest that may go on, since a share that suits one cohort can be too small for another."""
    spec, cost = pipeline.spec, cost_of(pipeline.spec)
    nobody = [canary_slots(np.empty(0))] * pipeline.clients
    with pipeline.federation(nobody, RecordingPool) as bed:
        bed.open(replace(spec, schema=CANARY_SCHEMA))
        sizes = {pipeline.clients, pipeline.colluders + 2}
        least = min((_noise(bed, bed.members[:size]) for size in sizes), key=lambda n: n.ratio)
    reach = _reach(pipeline, transcript, random)
    return conclude(reach, least, lambda more: replace(cost, rho=cost.rho * more**2), spec.delta)
