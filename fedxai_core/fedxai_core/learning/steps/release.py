"""The last check of a fit: the simplest model that is not clearly worse, with the right mean.

Candidates are compared on the training rows, row by row, so that what they share cancels. A
candidate's deviance there is too low by about twice its parameters times the dispersion (Akaike),
which is added back. One Newton step on the intercept then makes the residuals add up to zero.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Learner, Sums
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.target import FENCE, Target
from fedxai_core.model.file import Predictor
from fedxai_core.queries.targets import Contest

STEP = "check"

_CHECK_SHARE = 0.07
_MOST_MEAN_SHARE = 0.25
# A row's term is clipped as far out as keeps the noise on a mean below this part of its usual size.
_TOLERANCE = 0.03
# The same for a difference in deviance, which is never clipped below this many dispersions.
_GAIN_TOLERANCE, _LEAST_CAP = 0.004, 4.0
# An exact sum needs a range too. No mean of a term comes near this many times its usual size.
_EXACT_RANGE = 1e6


@dataclass(frozen=True)
class Verdict:
    """The `index` of the chosen candidate, and the `shift` that calibrates its scores. `baseline`
    holds the calibrated scores of the model that ignores the inputs."""

    index: int
    shift: Floats
    baseline: Floats
    notes: tuple[str, ...]


def release_share(solver: Solver) -> float:
    """The part of the budget that `release` spends."""
    return _CHECK_SHARE + mean_share(solver.target, solver.scale, solver.noise)


def release_rounds(solver: Solver) -> int:
    """How many rounds `release` takes."""
    return 1 + bool(mean_share(solver.target, solver.scale, solver.noise))


def mean_share(target: Target, scale: Scale, noise: float) -> float:
    """What a heavy target needs for a round of its own: enough to measure its mean to a
    twentieth of itself or of the deviation, if that can be had."""
    if not (noise and target.heavy):
        return 0.0
    size, clip = _mean_and_clip(target, scale, noise)
    return min(_MOST_MEAN_SHARE, max(0.01, (20 * noise * clip / (scale.rows * size)) ** 2))


def _mean_and_clip(target: Target, scale: Scale, noise: float) -> tuple[float, float]:
    """The size of a heavy target's mean, and where to clip its residuals. The tail goes on beyond
    where it shows, so the clip follows it for as long as the noise stays near a twentieth."""
    mean = float(target.unit[0] if target.loss.outcome == "amount" else abs(target.constant[0]))
    size = min(max(mean, target.deviation**2 / target.reach), target.deviation)
    affordable = 0.07 * size * scale.rows * math.sqrt(_MOST_MEAN_SHARE) / noise
    return size, max(target.reach, min(8 * target.reach, affordable))


def release(
    candidates: Sequence[Predictor],
    solver: Solver,
    parameters: Sequence[float],
    expected: float = 0.0,
    spare: float = 0.0,
) -> Learner[Verdict]:
    """Chooses among `candidates`: the constant model, the linear one, and any richer one.

    `parameters` is the effective number of weights that were fitted for each. `expected` is the
    deviance that the fit itself expects the last to save over the one before. That counts too, for
    as much as the noise on the comparison could hide. The check may spend a `spare` share of
    the budget on top of its own.
    """
    target, scale, count = solver.target, solver.scale, len(candidates)
    curvature = float(target.unit.sum())
    dispersions = np.array([target.dispersion, solver.linear_deviation**2, solver.deviation**2])
    dispersions = np.ones(count) if target.loss.categorical else dispersions[:count]
    deviations = np.sqrt(dispersions * curvature)
    if solver.noise:
        wide = max(3.0, _TOLERANCE * scale.rows * math.sqrt(_CHECK_SHARE / 8) / solver.noise)
        clips = np.minimum(wide * deviations, target.reach)
        affordable = _GAIN_TOLERANCE * scale.rows * math.sqrt(_CHECK_SHARE / 2) / solver.noise
        caps = max(_LEAST_CAP, affordable) * dispersions[:-1]
        if target.loss.categorical:
            clips = np.full(count, math.sqrt(min(2, target.loss.outputs)))
    else:
        clips, caps = _EXACT_RANGE * deviations, _EXACT_RANGE * dispersions[:1].repeat(count - 1)
    sizes = (_largest_curvature(target, solver.noise),) * count
    query = Contest(
        tuple(candidates), tuple(clips.tolist()), sizes, tuple(caps.tolist()), target.fence
    )
    sums = yield scale.ask(query, STEP, _CHECK_SHARE + spare)

    rows = float(solver.rows.sum())
    shifts = [_shift(target, sums, i, count + i, rows) for i in range(count)]
    # Each candidate's deviance on fresh rows once it is calibrated, less that of the first.
    deviance = -np.cumsum([0.0, *(gain.item() for gain in sums.values[2 * count :])])
    if not solver.noise:  # with it, the square of a shift is mostly that of its noise
        deviance -= [rows * target.unit @ shift**2 for shift in shifts]
    deviance += 2 * solver.repeats * dispersions[-1] * np.array(parameters)
    doubt = np.cumsum([0, *np.square(sums.noise[2 * count :])])
    if count > 1:
        # The fit's own residuals say as much, where they have under half of the target's variance.
        shrunk = rows * (dispersions[0] / 2 - dispersions[1])
        deviance[1:] -= np.clip(shrunk, 0, 3 * sums.noise[2 * count])
    deviance[-1] -= min(expected, 2 * sums.noise[-1])
    best = int(deviance.argmin())
    margins = np.sqrt(np.abs(doubt - doubt[best])) + 1e-9 * rows * dispersions[0]
    index = int(np.argmax(deviance - deviance[best] <= margins))

    shift, baseline = shifts[index], target.constant + shifts[0]
    if share := mean_share(target, scale, solver.noise):
        chosen = candidates[index].shifted(shift)
        shift = shift + (yield from calibrate(chosen, target, scale, solver.noise, share))
        baseline = baseline + shift - shifts[index]
    return Verdict(index, shift, baseline, _notes(index, count, solver))


def calibrate(
    predictor: Predictor, target: Target, scale: Scale, noise: float, share: float
) -> Learner[Floats]:
    """The shift of the scores after which predictions average what the targets do. A residual
    is clipped only where the target ends, so that rare large values keep their weight."""
    clip = _mean_and_clip(target, scale, noise)[1] if noise else target.reach * _EXACT_RANGE
    query = Contest((predictor,), (clip,), (_largest_curvature(target, noise),), (), target.fence)
    sums = yield scale.ask(query, STEP, share)
    return _shift(target, sums, 0, 1, scale.rows)


def _largest_curvature(target: Target, noise: float) -> float:
    if target.loss.outcome != "amount":
        return 1.0 if target.loss.outcome == "number" else 0.25 * math.sqrt(2)
    return float(target.unit[0]) * (16 if noise else _EXACT_RANGE)


def _shift(target: Target, sums: Sums, residuals: int, curvatures: int, rows: float) -> Floats:
    """Newton's step from those two blocks, less the part that noise could explain (James and
    Stein's estimator). A noisy curvature is drawn towards the constant model's."""
    residual, noise, usual = (
        sums.values[residuals].ravel(),
        sums.noise[residuals],
        rows * target.unit,
    )
    kept = max(0, 1 - len(residual) * noise**2 / max(float(residual @ residual), 1e-300))
    trust = 1 / (1 + (4 * sums.noise[curvatures] / usual) ** 2)
    curvature = usual + trust * (sums.values[curvatures].ravel() - usual)
    step: Floats = kept * residual / np.maximum(curvature, usual / 8)
    if target.loss.outcome == "number":
        return step
    # For a rate this is exact: the logarithm of the observed total over the predicted one.
    logarithm: Floats = np.log1p(step.clip(-0.9, 9) / (2 if target.loss.outputs > 1 else 1))
    return logarithm


def _notes(index: int, count: int, solver: Solver) -> tuple[str, ...]:
    where = " at this epsilon" if solver.noise else ""
    notes = []
    if index == 0 < count - 1:
        notes.append(f"No input clearly helps{where}, so the model predicts the same for all rows.")
    elif index < count - 1:
        notes.append(f"The rows support no more than a linear model{where}, so this is one.")
    if (left_out := solver.left_out) > 0:
        notes.append(
            f"{left_out:,} training rows were left out: the target or exposure of each lies more "
            f"than {FENCE} times its usual range away from the rest."
        )
    return tuple(notes)
