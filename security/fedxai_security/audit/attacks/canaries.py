"""The one-run audit of Steinke, Nasr and Jagielski (2023), which bounds epsilon from below."""

import math

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.schema import Column, Rows
from fedxai_security.audit.attacks.adversary import Adversary, Pipeline

CANARIES, GUESSES = 600, 300
_SIGNIFICANCE = 0.05


class CanaryAudit(Value, frozen=True):
    """With 95% confidence, epsilon is at least `lower_bound`. `reach` is the bound that would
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


def lower_bound(delta: float, canaries: int, guesses: int, right: int) -> float:
    """The largest epsilon that these guesses reject."""
    low, high = 0.0, 32.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        rejected = _p_value(middle, delta, canaries, guesses, right) < _SIGNIFICANCE
        low, high = (middle, high) if rejected else (low, middle)
    return low


def _outlandish(column: Column, random: np.random.Generator) -> Floats:
    """Values as unlike each other as the queries can tell: of any size, or around the bounds."""
    if column.levels:
        return random.integers(len(column.levels) + 1, size=CANARIES).astype(float)
    if column.bounds:
        low, high = column.bounds
        return low + (high - low) * random.uniform(-0.5, 1.5, CANARIES)
    return np.copysign(2 ** random.uniform(-60, 60, CANARIES), random.normal(size=CANARIES))


def audit_canaries(pipeline: Pipeline, rows: Rows, random: np.random.Generator) -> CanaryAudit:
    """Adds each canary on the toss of a coin, trains once, and guesses at the surest of them."""
    spec = pipeline.spec
    x = np.column_stack([_outlandish(column, random) for column in spec.schema.inputs])
    canaries = Rows(x, _outlandish(spec.schema.target, random))
    added = random.random(CANARIES) < 0.5
    trained = Rows(np.vstack([rows.x, canaries.x[added]]), np.append(rows.y, canaries.y[added]))
    scores = Adversary(pipeline.observe(trained), rows).presence(canaries)
    surest = np.argsort(-np.abs(scores))[:GUESSES]
    right = int(((scores > 0) == added)[surest].sum())
    bound, reach = (lower_bound(spec.delta, CANARIES, GUESSES, n) for n in (right, GUESSES))
    return CanaryAudit(CANARIES, GUESSES, right, bound, reach, spec.epsilon, bound > spec.epsilon)
