"""The one-run audit of Steinke, Nasr and Jagielski (2023), which bounds epsilon from below.

It assumes nothing about the noise. Each canary is a made-up person with a bin of a histogram to
itself, so that no canary disturbs another, and the whole job's budget goes into that one sum.
"""

import math

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats, Value
from fedxai_core.offer import Slots
from fedxai_core.queries.columns import Axis, Histograms
from fedxai_core.schema import Column, Rows, Schema
from fedxai_security.audit.attacks.pipeline import Pipeline
from fedxai_security.audit.testbed import slots_of
from fedxai_security.privacy import noise

CANARIES, GUESSES = 2000, 500
ROWS_EACH = 3
SIGNIFICANCE = 1e-3

CANARY_SCHEMA = Schema(Column("y"), (Column("bin"),))
# Bin i holds the value i.
WIDE_HISTOGRAM = Histograms((Axis(0, np.arange(0.5, CANARIES, dtype=np.float64)),))


class CanaryAudit(Value, frozen=True):
    """With 99.9% confidence, epsilon is at least `lower_bound`. `reach` is the bound that would
    follow if every guess were right, so a claim above it cannot be refuted."""

    canaries: int
    guesses: int
    right: int
    lower_bound: float
    reach: float
    claimed: float
    refuted: bool


def _p_value(epsilon: float, delta: float, canaries: int, guesses: int, right: int) -> float:
    """The most likely that an (epsilon, delta)-private job lets `right` guesses be right."""
    wins = np.arange(guesses + 1)
    ways = np.r_[0, np.cumsum(np.log((guesses - wins[:-1]) / wins[1:]))]
    chance = np.exp(ways + wins * epsilon - guesses * math.log1p(math.exp(epsilon)))
    nearly = np.cumsum(chance[:right][::-1]) / wins[1 : right + 1]
    return float(chance[right:].sum() + 2 * canaries * delta * nearly.max(initial=0))


def lower_bound(
    delta: float, canaries: int, guesses: int, right: int, significance: float = SIGNIFICANCE
) -> float:
    """The largest epsilon that is rejected if `right` of the `guesses` at `canaries` are."""
    low, high = 0.0, 32.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        rejected = _p_value(middle, delta, canaries, guesses, right) < significance
        low, high = (middle, high) if rejected else (low, middle)
    return low


def canary_slots(bins: Floats) -> Slots:
    """One person of several rows in each of these `bins`."""
    values = np.repeat(bins, ROWS_EACH)
    rows = Rows(values[:, None], np.zeros(len(values)), persons=values.astype(np.uint64))
    return slots_of(CANARY_SCHEMA, rows)


def audit_canaries(pipeline: Pipeline, random: np.random.Generator) -> CanaryAudit:
    """Adds each canary on the toss of a coin, and guesses at those with the most and the least."""
    # Unlike fedavg, this method reserves all of its budget for sums.
    spec = replace(pipeline.spec, schema=CANARY_SCHEMA, method="tsk")
    added = random.random(CANARIES) < 0.5
    parts = np.array_split(np.flatnonzero(added).astype(float), pipeline.clients)
    with pipeline.federation([canary_slots(part) for part in parts]) as bed:
        bed.open(spec)
        assert bed.terms.cost is not None
        rho = bed.terms.cost.rho - 3 * bed.terms.floor
        sensitivity = noise.sensitivity_for(rho, pipeline.clients - pipeline.colluders)
        counts = bed.sum(WIDE_HISTOGRAM, sensitivity=sensitivity).values[0].ravel()
    ranked = added[np.argsort(counts[:CANARIES])]
    right = int((~ranked[: GUESSES // 2]).sum() + ranked[-GUESSES // 2 :].sum())
    bound, reach = (lower_bound(spec.delta, CANARIES, GUESSES, n) for n in (right, GUESSES))
    return CanaryAudit(CANARIES, GUESSES, right, bound, reach, spec.epsilon, bound > spec.epsilon)
