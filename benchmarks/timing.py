"""How far one person can move a computation's time, beside what its random delay allows for."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.stats.mstats import trimmed_mean, trimmed_stde

from benchmarks.harness import show, table
from fedxai_core import limits
from fedxai_core.filters import MOST_COMPARISONS, Comparison
from fedxai_core.model import additive
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.losses import Loss
from fedxai_core.model.partitions import Partition
from fedxai_core.model.premises import Condition, Premises
from fedxai_core.queries.base import Query
from fedxai_core.queries.columns import MOST_EDGES, Axis, Histograms
from fedxai_core.queries.count import Count
from fedxai_core.queries.derivatives import Gradients, Iterate
from fedxai_core.queries.residuals import ErrorSizes
from fedxai_core.queries.splits import CellGradients, Cells
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_security.audit.attacks.probes import (
    Probe,
    gradients_query,
    neighbours,
    numbers,
    plain_frame,
    train_query,
)
from fedxai_security.audit.attacks.timing import attacking
from fedxai_security.gate import Gate
from fedxai_security.privacy import timing

# A person's rows, and the table's slots. Small tables hide an effect least.
_SIZES = (1, 64), (20, 64), (1000, 1024)
_TRIM, _FEWEST_PAIRS = (0.2, 0.2), 10
_EXTREMES = [0, 1e-310, -1e-310, 1e-160, 1e308, -1e308, 710, -745, np.nan]


class Effect(NamedTuple):
    """In microseconds. `margin` is half the 95% interval."""

    value: float
    margin: float
    allowed: float

    def __str__(self) -> str:
        places = 1 if self.allowed < 100 else 0
        return f"{self.value:,.{places}f} ± {self.margin:,.{places}f} of {self.allowed:,.{places}f}"


def _rules(inputs: int, rules: int, size: int) -> Iterate:
    """Rules on the first three inputs, so that values from -1 to 1 spread over all of them."""
    frame, cells = plain_frame(inputs), list(np.ndindex(5, 5, 5))[:rules]
    antecedents = tuple(tuple(Condition(i, (s,)) for i, s in enumerate(cell)) for cell in cells)
    premises = Premises(frame.features, (Partition(-1, 1, 5),) * inputs, antecedents)
    weights, whitening = np.zeros((1, rules, inputs + 1)), np.eye(inputs + 1, size)
    return Iterate(LocalLinear(frame, premises), Loss(), weights, np.ones(1), 1.0, whitening)


def _exponentials(loss: Loss) -> Query:
    weights = np.multiply.outer(np.arange(1, loss.outputs + 1), [[0.0, 1.0]])
    design = LocalLinear(plain_frame(1))
    return Gradients(Iterate(design, loss, weights, np.ones(loss.outputs), 1.0, np.eye(2)))


def _pair_tables(inputs: int) -> Query:
    axes = [additive.Axis(i, tuple(np.linspace(-1, 1, 8).tolist())) for i in range(inputs)]
    cells = np.ones((axes[0].sets,) * 2)
    terms = tuple(additive.Term(pair, cells[..., None], cells) for pair in combinations(axes, 2))
    model = additive.Additive(plain_frame(inputs).features, np.zeros(1), terms)
    return ErrorSizes(model, np.zeros(1), 1.0, exact=False)


def _probes(rows: int, slots: int, random: np.random.Generator) -> Iterator[Probe]:
    def probe(name, inputs, query, *, extreme=False, timed="prepare", **job) -> Probe:
        shape, spec = (rows, inputs + 1), JobSpec(numbers(inputs), **{"holdout": 0, **job})
        person = random.choice(_EXTREMES, shape) if extreme else random.uniform(-1, 1, shape)
        person[:, -1] = np.nan_to_num(person[:, -1])
        others = np.full((slots - rows, inputs + 1), -1.0)
        return Probe(name, spec, query, neighbours(spec.schema, others, person), timed)

    tests = tuple(Comparison(f"x{i}", "is not", 0.0) for i in range(MOST_COMPARISONS))
    opening = {"extreme": True, "timed": "open", "holdout": 0.5, "filter": tests}
    yield probe("Opening 64 columns, with filters and a holdout", 64, Count(), **opening)
    yield probe("A count", 1, Count())
    for edges in (8, 40, MOST_EDGES):
        axes = tuple(Axis(i, np.linspace(-1, 1, edges)) for i in range(32))
        yield probe(f"32 histograms of {edges:,} edges", 32, Histograms(axes))
    linear = gradients_query(LocalLinear(plain_frame(32)))
    yield probe("Gradients of 32 extreme values", 32, linear, extreme=True)
    for loss in (Loss("classes", limits.CLASSES), Loss("amount")):
        name = f"Extreme scores for the outcome {loss.outcome}"
        yield probe(name, 1, _exponentials(loss), extreme=True)
    yield probe("An additive model of 120 pairs", 16, _pair_tables(16))
    cells = Cells(_rules(8, 30, 3), tuple(range(8)))
    yield probe("The cells of 30 rules", 8, CellGradients(cells, 1.0))
    for rules, size in ((125, 4), (30, 25), (60, 201)):
        query = Gradients(_rules(size - 1, rules, size), gram_share=0.5)
        yield probe(f"{rules} Gram matrices of {size} columns", size - 1, query)
    network = {"method": "fedavg", "network": NetworkOptions(rounds=1)}
    yield probe("A step of DP-SGD", 8, train_query(8, (16,)), extreme=True, **network)


def _effect(probe: Probe, seconds: float) -> Effect:
    """The allowance is the very one that the gate draws its delay for."""
    differences, end = [], time.thread_time() + seconds
    with (
        attacking(probe, Gate, 1) as attacker,
        patch.object(timing, "delay", return_value=0.0) as delay,
    ):
        while len(differences) < _FEWEST_PAIRS or time.thread_time() < end:
            order = (True, False) if len(differences) % 2 else (False, True)
            times = {present: next(attacker.trial(present, 1))[0] for present in order}
            differences.append(1e6 * (times[True] - times[False]))
    value, error = (float(f(differences, _TRIM)) for f in (trimmed_mean, trimmed_stde))
    return Effect(value, 1.96 * error, 1e6 * delay.call_args.args[0])


def _summary(effects: dict[tuple[str, int], Effect]) -> str:
    within = [e for e in effects.values() if abs(e.value) + e.margin <= e.allowed]
    beyond = [e for e in effects.values() if abs(e.value) - e.margin > e.allowed]
    # Three standard errors, since chance alone would put one of so many beyond two.
    clear = {key: e for key, e in effects.items() if abs(e.value) > 1.5 * e.margin}
    (name, rows), most = max(clear.items(), key=lambda item: abs(item[1].value) / item[1].allowed)
    return (
        f"Of {len(effects)} intervals, {len(within)} lie within the allowance, {len(beyond)} lie "
        f"beyond it, and {len(effects) - len(within) - len(beyond)} are too wide to tell. The "
        f"largest clear effect is {abs(most.value) / most.allowed:.0%} of its allowance "
        f'("{name}", K = {rows:,}).'
    )


def run(quick: bool = False) -> str:
    effects, lines = {}, defaultdict(list)
    for rows, slots in _SIZES:
        for probe in _probes(rows, slots, np.random.default_rng(0)):
            effects[probe.name, rows] = effect = _effect(probe, 0.2 if quick else 1.1)
            lines[probe.name].append(effect)
    header = ["Computation", *(f"K = {rows:,}" for rows, _ in _SIZES)]
    return "\n\n".join(
        [
            "## The effect of one person on time",
            "A real gate computes on two tables that differ in one person of K rows. Everybody "
            "else has the same values, so that no branch or cache misses on them. The person's "
            "rows are scattered over all bins and rules, or hold subnormal, huge and missing "
            "values. The tables take turns in the same memory, and the clock is the gate's CPU "
            "time without its delay. Each cell is the 20% trimmed mean of the paired differences "
            "in microseconds, with its 95% interval, and then what the delay allows for.",
            _summary(effects),
            table(header, [(name, *cells) for name, cells in lines.items()]),
        ]
    )


if __name__ == "__main__":
    show(run)
