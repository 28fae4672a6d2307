"""Rules that add up: the linear model, then a curve per input, then tables for a few pairs.

Every stage refits all weights together, since updating terms one by one stalls where inputs are
correlated. docs/additive.md describes the method.
"""

import math
from itertools import combinations

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps import release, scale, screening, solver, terms
from fedxai_core.learning.steps.splines import pair_axis
from fedxai_core.learning.steps.terms import Layout, Part
from fedxai_core.model.additive import Additive, Axis
from fedxai_core.model.designs import LocalLinear
from fedxai_core.spec import JobSpec

STEP = "curves"

T = dict(
    lin=0.2,
    room=1.5,
    first=0.22,
    screen=0.15,
    kmax=160,
    psets=9,
    inputs=7,
    steps=5,
    gs=0.3,
    mom=1.0,
    pairroom=30,
    minq=2,
    keep=0.3,
    esets=14,
    ecols=450,
    stages=2,
    cshare=0.5,
    sets=24,
    ard=1,
    scale=0.28,
)
# Exact: the columns of all curves, and the pairs and columns that each of two stages may add.
_MOST_PAIRS = 6
_MOST_CELLS = 400
# Values are rounded to a part of the residuals' deviation.
_PRECISION = 0.02


def plan(spec: JobSpec) -> dict[str, float]:
    """What the first step leaves unused goes to the curves."""
    return {scale.STEP: T["scale"], solver.STEP: 0.2, STEP: 0.45, release.STEP: 0.07}


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    found = yield from scale.find_scale(spec, context, plan(spec)[scale.STEP])
    floor = 0 if context.noise else spec.row_floor
    sets = int(np.clip(found.rows // max(2 * floor, 20), 3, T["sets"]))
    parts = terms.curves(spec.schema, found, sets, floor)
    left, size = 1 - found.spent, found.frame.size
    columns = _affordable(found, context, spec)
    numbers = sum(bool(part.spline.variances.size) for part in parts)
    richer = bool(parts) and columns - size >= T["minq"] * max(numbers, 2)
    share = max(T["lin"], min(0.5, 1.2 * size / columns) * left) if richer else left - 0.07
    fitted = yield from solver.fit_linear(
        LocalLinear(found.frame), spec.schema, found, context, share, mean_after=True
    )
    left -= fitted.spent + release.release_share(fitted)

    constant = Additive(found.frame.features, fitted.constant, (), fitted.loss)
    candidates, parameters = [constant], [float(fitted.loss.outputs)]
    if parts:
        linear, freedom = _linear(Layout(found, fitted.loss, [p.first(0) for p in parts]), fitted)
        candidates, parameters = [constant, linear], [*parameters, freedom]
    if richer:
        growth = _Growth(fitted, parts, floor, columns)
        yield from (growth.noised(left) if context.noise else growth.exact())
        candidates, parameters = [*candidates, growth.model], [*parameters, growth.prior.freedom]
    verdict = yield from release.release(candidates, fitted, parameters)

    usual = fitted.deviation if fitted.loss.outcome == "number" else 0.25
    model = terms.readable(candidates[verdict.index].shifted(verdict.shift), _PRECISION * usual)
    centres = np.zeros((0, len(spec.schema.inputs)))
    notes = found.notes + verdict.notes
    return Fit(model, centres, found.rows, verdict.baseline, fitted.target.deviation, notes)


def _affordable(found: scale.Scale, context: Context, spec: JobSpec) -> int:
    """How many columns a fit may have. With noise, as many as keep the edge of the noise in their
    Gram matrix near its mean eigenvalue. Without, the matrices must fit in one sum."""
    if not context.noise:
        outputs = len(spec.schema.target.levels) if spec.schema.kind == "classes" else 1
        return min(1200, math.isqrt(limits.VALUES // (4 * outputs)))
    most = (T["room"] * found.rows * math.sqrt(0.1 / 2) / context.noise) ** (2 / 3)
    return int(min(most, max(T["kmax"], 1.5 * found.frame.size)))


def _linear(layout: Layout, fitted: solver.Solver) -> tuple[Additive, float]:
    """The linear model as curves, with any trends kept, and its number of weights in effect."""
    order = np.argsort(layout.linear_columns)
    precision, shift = fitted.likelihood.precision, fitted.likelihood.shift
    likelihood = solver.Likelihood(precision[..., order, :][..., order], shift[..., order])
    prior = layout.prior(fitted.target.spread**2 / 4, [1.0] * len(layout.parts))
    weights = prior(likelihood)
    if not T["ard"]:
        weights = fitted.weights[..., order]
    return layout.model(weights[:, 0]), prior.freedom


class _Growth:
    """Takes the solver from the linear model to curves and tables, in at most `columns` columns."""

    def __init__(self, fitted: solver.Solver, parts: list[Part], floor: int, columns: int) -> None:
        self._solver, self._floor, self._columns = fitted, floor, columns
        self._scale, size = fitted.scale, fitted.scale.frame.size
        numbers = max(1, sum(bool(part.spline.variances.size) for part in parts))
        self._pairs = not fitted.noise or (columns - size >= T["pairroom"] and len(parts) > 1)
        each = math.ceil((columns - size) * (T["cshare"] if self._pairs else 1) / numbers)
        self._layout = Layout(self._scale, fitted.loss, [part.first(each) for part in parts])
        self.prior = self._layout.prior(
            fitted.target.spread**2 / 4, [self._variance / 20] * len(parts)
        )
        self._rebase(self._layout.linear_columns)

    @property
    def model(self) -> Additive:
        return self._layout.model(self._solver.weights[:, 0])

    @property
    def _variance(self) -> float:
        """That of the residuals, in the scores' units."""
        return self._solver.deviation**2 / float(self._solver.target.unit.mean())

    def exact(self) -> Learner[None]:
        yield from self._solver.converge(STEP, self.prior, 2)
        sets = int(np.clip(math.sqrt(self._scale.rows) / 6, 3, T["esets"]))
        for _ in range(T["stages"]):
            most = min(T["ecols"], self._columns - self._layout.size)
            if not (yield from self._add_pairs(16, sets, most, 0.0)):
                break
            yield from self._solver.converge(STEP, self.prior, 2)
        if not self._solver.converged:
            yield from self._solver.converge(STEP, self.prior, 2)

    def noised(self, share: float) -> Learner[None]:
        fitted = self._solver
        if self._pairs:
            yield from fitted.step(STEP, 0.7 * T["first"] * share, 0.7, self.prior)
            yield from fitted.step(STEP, 0.3 * T["first"] * share, 0, self.prior)
            sets = int(np.clip(math.sqrt(self._scale.rows / fitted.noise) / 10, 3, T["psets"]))
            most = self._columns - self._layout.size
            yield from self._add_pairs(T["inputs"], sets, most, T["screen"] * share)
            share *= 1 - T["first"] - T["screen"]
        yield from fitted.step(
            STEP, (T["gs"] + 0.05) * share, T["gs"] / (T["gs"] + 0.05), self.prior
        )
        yield from fitted.polish(STEP, (0.95 - T["gs"]) * share, T["steps"], self.prior)

    def _add_pairs(self, inputs: int, sets: int, most: int, share: float) -> Learner[bool]:
        """Tries the pairs of the `inputs` strongest inputs, and adds up to `most` columns."""
        fitted, model = self._solver, self.model
        pairs = self._untried(model, inputs, sets)
        if not pairs or most < 1:
            return False
        found = yield from screening.screen(model, pairs, fitted, self._floor, share)
        found = found[:_MOST_PAIRS]
        if not found:
            return False
        # A function is kept if it is expected to explain more than sampling would put into it.
        gains = [candidate.size * candidate.spline.variances for candidate in found]
        ranked = np.sort(np.concatenate(gains))[::-1]
        least = max(ranked[:most][-1], T["keep"] * fitted.repeats / fitted.rows.sum())
        counts = [int((gain >= least).sum()) for gain in gains]
        added = [(c, count) for c, count in zip(found, counts, strict=True) if count]
        if not added:
            return False
        before, sizes = self._layout, self.prior.sizes
        parts = [Part.of_pair(candidate.spline.first(count)) for candidate, count in added]
        self._layout = Layout(self._scale, fitted.loss, [*before.parts, *parts])
        guesses = [1.0] * len(before.parts) + [c.size * self._variance for c, _ in added]
        self.prior = self._layout.prior(1.0, guesses)
        self.prior.sizes[: len(sizes)] = sizes
        self._rebase(np.arange(before.size))
        return True

    def _untried(self, model: Additive, inputs: int, sets: int) -> list[tuple[Axis, Axis]]:
        """An input with a trend is in no pair, since a table could undo its trend."""
        parts = self._layout.parts
        free = [term for term, part in zip(model.curves, parts, strict=False) if not part.trend]
        strongest = sorted(free, key=lambda term: -float(f"{term.importance:.6g}"))[:inputs]
        indices = sorted(term.inputs[0] for term in strongest)
        axes = [pair_axis(index, self._scale.marginals[index], sets) for index in indices]
        done = {term.inputs for term in model.pairs}
        return [
            (a, b)
            for a, b in combinations(axes, 2)
            if (a.input, b.input) not in done and a.sets * b.sets <= _MOST_CELLS
        ]

    def _rebase(self, places: Ints) -> None:
        """The solver's columns so far stand at `places`. The new ones are white already."""
        fitted, size = self._solver, self._layout.size
        weights: Floats = np.zeros((fitted.loss.outputs, 1, size))
        weights[..., places] = fitted.weights
        whitening = np.eye(size)
        whitening[np.ix_(places, places)] = fitted.whitening
        fitted.rebase(self._layout.design, weights, whitening)
