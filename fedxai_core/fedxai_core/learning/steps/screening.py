"""Which pairs of inputs deserve a table, judged from the residuals in their cells.

Each function j of a pair's spline gets the estimate b_j, with a known variance v_j from sampling
and noise. Under a prior of variance t s_j, the pair's log evidence against having no table is

    sum over j of (b_j^2 / v_j - b_j^2 / (v_j + t s_j) - log(1 + t s_j / v_j)) / 2,

which is averaged over a log-normal prior for t.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.splines import Spline, pair_axis, table
from fedxai_core.learning.steps.terms import Part
from fedxai_core.model.additive import Additive, Axis
from fedxai_core.queries.pairs import COUNT_WEIGHT, PairResiduals

STEP = "pairs"

# A table's variance, as a part of the residuals': the sizes tried, and their prior. Few tables
# explain under 0.01% or over 10%.
_SIZES = np.geomspace(1e-5, 2, 36)
_PRIOR = np.exp(-((np.log(_SIZES / 0.003) / 1.5) ** 2) / 2)
# Residuals are clipped at this many deviations: with noise, with noise and a long tail, without.
_CLIP, _WIDE_CLIP, _EXACT_CLIP = 1.2, 4.0, 8.0
# Inputs that are correlated beyond this would give the same tables.
_TWINS = 0.97
_MOST_CELLS = 400
# Judging a pair takes an eigendecomposition, so only this many are, chosen by a cheaper test.
_MOST_JUDGED = 30


@dataclass(frozen=True)
class _Effort:
    """How many pairs are `tried` and `kept`. A table has about `rows` persons per cell, in units
    of any noise, and at most `cells`, and one side at most `peaks`."""

    tried: int
    kept: int
    rows: float
    cells: int
    peaks: int


_EXACT, _NOISED = _Effort(200, 6, 36, 260, 24), _Effort(20, 10, 50, 200, 16)


@dataclass(frozen=True)
class Candidate:
    """`size` is the variance that the table is expected to explain, as a part of the residuals'."""

    spline: Spline
    evidence: float
    size: float


def twins(linear: Solver, parts: Sequence[Part]) -> set[tuple[int, int]]:
    """The inputs of `parts` that are nearly the same as each other, by the `linear` model's Gram
    matrix. Only a noised search, which can try few pairs, needs to know."""
    if not linear.noise:
        return set()
    gram = np.linalg.inv(linear.whitening @ linear.inverses[0] @ linear.whitening.T)
    gram -= np.outer(gram[0], gram[0]) / gram[0, 0]
    columns = {part.spline.axes[0].input: part.places[0] for part in parts}
    return {
        (a, b)
        for a, i in columns.items()
        for b, j in columns.items()
        if gram[i, j] ** 2 > _TWINS**2 * gram[i, i] * gram[j, j]
    }


def proposed(
    model: Additive, solver: Solver, barred: Collection[int], alike: Collection[tuple[int, int]]
) -> list[tuple[Axis, Axis]]:
    """Pairs that `model` lacks, by the product of their inputs' ranks in importance. So the
    strongest input is tried even with those that matter little alone. No `barred` input is in any,
    nor the weaker of two that are `alike`."""
    effort, marginals = _NOISED if solver.noise else _EXACT, solver.scale.marginals
    rows = min(solver.scale.rows, solver.rows.sum() / solver.repeats)
    cells = min(effort.cells, rows / (solver.noise or 1) / effort.rows)
    if solver.noise and cells < 6:
        return []
    inputs: list[int] = []
    # Rounded, so that the order in which sums were added up decides nothing.
    for term in sorted(model.curves, key=lambda term: -float(f"{term.importance:.6g}")):
        (index,) = term.inputs
        if index not in barred and not any((index, other) in alike for other in inputs):
            inputs.append(index)
    side, done = max(3, int(math.sqrt(cells))), {term.inputs for term in model.pairs}

    def axis(index: int, other: int) -> Axis:
        """Beside an input of few values, it can have more peaks."""
        beside = pair_axis(other, marginals[other], side)
        count = beside.levels or len(beside.peaks)
        peaks = side if count >= side else int(np.clip(cells / count, 3, effort.peaks))
        return pair_axis(index, marginals[index], peaks)

    ranked = sorted(combinations(enumerate(inputs, 1), 2), key=lambda two: two[0][0] * two[1][0])
    named = [(min(a, b), max(a, b)) for (_, a), (_, b) in ranked]
    untried = [pair for pair in named if pair not in done][: effort.tried]
    pairs = [(axis(a, b), axis(b, a)) for a, b in untried]
    return [(a, b) for a, b in pairs if a.sets * b.sets <= _MOST_CELLS]


def screen(
    model: Additive, pairs: list[tuple[Axis, Axis]], solver: Solver, floor: int, share: float
) -> Learner[list[Candidate]]:
    """The best of the `pairs`, for `share` of the budget, which counts as the solver's.

    An exact job needs more evidence than the best of that many would have by chance, and takes a
    cell with fewer than `floor` persons as empty. With noise, a pair must only not be unlikely.
    """
    if not pairs:
        return []
    target, exact = solver.target, not solver.noise
    deviation = solver.deviation * math.sqrt(target.unit.sum())
    wide = target.heavy or target.loss.outcome == "amount"
    deviations = _EXACT_CLIP if exact else _WIDE_CLIP if wide else _CLIP
    # Clipping leaves this part of a shift in normal residuals.
    clip, slope = deviation * deviations, math.erf(deviations / math.sqrt(2))
    if target.loss.categorical:
        clip, slope = math.sqrt(min(2, target.loss.outputs)), 1.0
    query = PairResiduals(model, tuple(pairs), clip, exact, target.fence)
    sums = yield solver.scale.ask(query, STEP, share)
    solver.spent += share
    found, gain = [], clip / slope / deviation * math.sqrt(target.loss.outputs)
    answers = zip(pairs, sums.values, sums.noise, strict=True)
    for axes, values, noise in sorted(answers, key=lambda a: -_excess(a[1], gain))[:_MOST_JUDGED]:
        rows = (values[:, 0, 0] / COUNT_WEIGHT).round(6)
        rows = np.where(rows >= floor, rows, 0) if exact else _denoised(rows, noise, axes, model)
        if not rows.any() or not (spline := table(axes, rows)).variances.size:
            continue
        basis = spline.basis * (rows > 0)[:, None]
        estimates = basis.T @ values[:, 1:, 0] * gain / rows.sum()
        blur = (noise * gain) ** 2 * (basis**2).sum(axis=0) / rows.sum()
        # Persons' rows have been weighted to one already.
        repeats = max(1, solver.repeats * solver.scale.rows / solver.rows.sum())
        found.append(_judged(spline, estimates, (repeats + blur) / rows.sum()))
    least = max(1.5, math.log(len(pairs)) / 2) if exact else -1
    found = sorted((c for c in found if c.evidence > least), key=lambda c: -round(c.evidence, 6))
    return found[: (_EXACT if exact else _NOISED).kept]


def _excess(values: Floats, gain: float) -> float:
    """The chi-square of a pair's cells, in deviations above what chance would give."""
    rows = values[:, 0, 0] / COUNT_WEIGHT
    squares = (values[rows > 0.5, 1:, 0] * gain) ** 2 / rows[rows > 0.5, None]
    return round(float(squares.sum() - squares.size) / math.sqrt(2 * squares.size + 1), 6)


def _denoised(rows: Floats, noise: float, axes: tuple[Axis, Axis], model: Additive) -> Floats:
    """Counts drawn towards those of independent inputs, as far as noise explains the difference.
    A set that no row holds stays empty."""
    noise /= COUNT_WEIGHT
    missing = {term.inputs[0]: bool(term.rows[-1]) for term in model.curves}
    held = [
        np.r_[np.ones(a.sets - 1 - bool(a.levels)), [0] * bool(a.levels), missing[a.input]]
        for a in axes
    ]
    possible = np.outer(*held)
    counts = rows.reshape(possible.shape) * possible
    margins = counts.sum(axis=1).clip(noise), counts.sum(axis=0).clip(noise)
    independent = np.outer(*margins) * possible / margins[0].sum()
    excess = ((counts - independent) ** 2).sum()
    trust = max(0, 1 - possible.sum() * noise**2 / max(excess, 1e-9))
    drawn: Floats = np.maximum(independent + trust * (counts - independent), independent / 8)
    return drawn.ravel()


def _judged(spline: Spline, estimates: Floats, variances: Floats) -> Candidate:
    ratios = _SIZES[:, None] * spline.variances / variances
    squares = (estimates**2).sum(axis=1) / variances
    evidence = (ratios / (1 + ratios) @ squares - estimates.shape[1] * np.log1p(ratios).sum(1)) / 2
    posterior = _PRIOR / _PRIOR.sum() * np.exp(evidence - evidence.max())
    size = float(posterior @ _SIZES / posterior.sum())
    return Candidate(spline, float(evidence.max() + np.log(posterior.sum())), size)
