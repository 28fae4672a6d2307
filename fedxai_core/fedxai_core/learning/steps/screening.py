"""Which pairs of inputs deserve a table, judged from the residuals in their cells.

Each function j of a pair's spline gets the estimate b_j, with a known variance v_j from sampling
and noise. Under a prior of variance t s_j, the pair's log evidence against having no table is

    sum over j of (b_j^2 / v_j - b_j^2 / (v_j + t s_j) - log(1 + t s_j / v_j)) / 2,

taken at the best size t.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.splines import Spline, table
from fedxai_core.model.additive import Additive, Axis
from fedxai_core.queries.pairs import COUNT_WEIGHT, PairResiduals

STEP = "pairs"

# A table's variance is tried at these parts of the residuals'.
_SIZES = np.geomspace(1e-5, 2, 36)
# Residuals are clipped at this many deviations: with noise, with noise and a long tail, without.
_CLIP, _WIDE_CLIP, _EXACT_CLIP = 1.2, 4.0, 8.0
LEAST = -1
PM = 0.003
PS = 1.5
SL = 1.25


@dataclass(frozen=True)
class Candidate:
    """`size` is the variance that the table would explain, as a part of the residuals'."""

    spline: Spline
    evidence: float
    size: float


def screen(
    model: Additive, pairs: list[tuple[Axis, Axis]], solver: Solver, floor: int, share: float
) -> Learner[list[Candidate]]:
    """The `pairs` with more evidence than the best of that many would have by chance, best first.

    In an exact job, a cell with fewer than `floor` persons counts as empty.
    """
    target, exact = solver.target, not solver.noise
    deviation = solver.deviation * math.sqrt(target.unit.sum())
    wide = target.heavy or target.loss.outcome == "amount"
    clip = deviation * (_EXACT_CLIP if exact else _WIDE_CLIP if wide else _CLIP)
    clip = math.sqrt(min(2, target.loss.outputs)) if target.loss.categorical else clip
    query = PairResiduals(model, tuple(pairs), clip, exact, target.fence)
    sums = yield solver.scale.ask(query, STEP, share)
    found = []
    gain = (
        clip
        / deviation
        * math.sqrt(target.loss.outputs)
        * (1 if exact or wide or target.loss.categorical else SL)
    )
    for axes, values, noise in zip(pairs, sums.values, sums.noise, strict=True):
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
    least = max(1.5, math.log(len(pairs)) / 2) if exact else LEAST
    return sorted((c for c in found if c.evidence > least), key=lambda c: -round(c.evidence, 6))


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
    trust = max(0, 1 - possible.sum() * noise**2 / excess)
    drawn: Floats = np.maximum(independent + trust * (counts - independent), independent / 8)
    return drawn.ravel()


def _judged(spline: Spline, estimates: Floats, variances: Floats) -> Candidate:
    ratios = _SIZES[:, None] * spline.variances / variances
    squares = (estimates**2).sum(axis=1) / variances
    evidence = (ratios / (1 + ratios) @ squares - estimates.shape[1] * np.log1p(ratios).sum(1)) / 2
    prior = np.exp(-((np.log(_SIZES / PM) / PS) ** 2) / 2)
    posterior = prior / prior.sum() * np.exp(evidence - evidence.max())
    size = float(posterior @ _SIZES / posterior.sum())
    return Candidate(spline, float(evidence.max() + np.log(posterior.sum())), size)
