"""Rules that add up: the linear model, then a curve per input, then tables for a few pairs.

Every stage refits all weights together, since updating terms one by one stalls where inputs are
correlated. docs/additive.md describes the method.
"""

import math

import numpy as np

from fedxai_core import limits
from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps import release, scale, screening, solver, terms
from fedxai_core.learning.steps.evidence import Likelihood
from fedxai_core.learning.steps.terms import Layout, Part
from fedxai_core.model.additive import Additive
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.losses import Loss
from fedxai_core.spec import JobSpec

STEP = "curves"

_SHARES = {scale.STEP: 0.28, solver.STEP: 0.2, screening.STEP: 0.07, STEP: 0.38, release.STEP: 0.07}
# Of what the linear model leaves: for the first curves, and then of the rest for the search for
# pairs, and of the rest again for the steps that try the pairs out.
_FIRST_CURVES, _SEARCH, _TRIAL = 0.3, 0.23, 0.35
_MOST_PEAKS = 24
# With noise: the columns of a Gram matrix, each of whose values takes time to noise, and of a fit.
_MOST_MEASURED, _MOST_NOISED = 90, 320
# Without: the columns of a fit, and how many each search for pairs may add.
_MOST_EXACT, _MOST_ADDED, _SEARCHES = 1200, 320, 2
# The first curves have no more columns than keep their Gram matrix within this many products.
_FIRST_PRODUCTS = 1e10
# Further noised steps gain nothing that is worth a pass over the rows.
_MOST_LAST_STEPS = 6
# As parts of the residuals' deviation: what values are rounded to, and the least that a table adds.
_PRECISION, _LEAST_TABLE = 0.01, 0.03


def plan(spec: JobSpec) -> dict[str, float]:
    """What the first steps leave unused goes to the curves."""
    return dict(_SHARES)


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    found = yield from scale.find_scale(spec, context, _SHARES[scale.STEP])
    floor = 0 if context.noise else spec.row_floor
    peaks = int(np.clip(found.rows // max(2 * floor, 20), 3, _MOST_PEAKS))
    parts = terms.curves(spec.schema, found, peaks, floor)
    left, columns = 1 - found.spent, _measurable(found, context, spec)
    share = max(_SHARES[solver.STEP], min(0.5, 1.2 * found.frame.size / columns) * left)
    design = LocalLinear(found.frame)
    fitted = yield from solver.fit_linear(design, spec.schema, found, context, share)
    left -= fitted.spent + release.release_share(fitted)
    context.rounds.left -= release.release_rounds(fitted)

    candidates = [Additive(found.frame.features, fitted.constant, (), fitted.loss)]
    parameters, saving = [float(fitted.loss.outputs)], 0.0
    if parts:
        growth = _Growth(fitted, parts, floor, columns)
        yield from (growth.noised(left) if context.noise else growth.exact())
        linear, freedom, saving = growth.linear()
        candidates += [linear, growth.full()]
        parameters += [freedom, growth.prior.freedom]
    verdict = yield from release.release(candidates, fitted, parameters, saving)

    model = candidates[verdict.index].shifted(verdict.shift)
    model = terms.readable(model, _PRECISION * min(_spread(fitted), fitted.target.spread))
    notes, deviation = found.notes + verdict.notes, fitted.target.deviation
    return Fit(model, found.background(), found.rows, verdict.baseline, deviation, notes)


def _measurable(found: scale.Scale, context: Context, spec: JobSpec) -> int:
    """How many columns a Gram matrix may have. With noise, as many as keep the edge of the noise
    near its mean eigenvalue on a fifth of the budget. Without, the matrices must fit in one sum."""
    if not context.noise:
        return min(_MOST_EXACT, math.isqrt(limits.VALUES // (4 * Loss.of(spec.schema).outputs)))
    most = (found.rows / (3 * context.noise)) ** (2 / 3)
    return max(1, int(min(most, max(_MOST_MEASURED, 1.5 * found.frame.size))))


def _spread(fitted: solver.Solver) -> float:
    """The deviation of the residuals, in the scores' units."""
    return fitted.deviation / math.sqrt(fitted.target.unit.mean())


class _Growth:
    """Takes the solver from the linear model to curves and tables. An exact fit, and a noised Gram
    matrix, has about `columns` columns at most."""

    def __init__(self, fitted: solver.Solver, parts: list[Part], floor: int, columns: int) -> None:
        # Half of the independent rows are left to tell how large the residuals are.
        columns = min(columns, int(fitted.rows.sum() / fitted.repeats / 2.2))
        self._solver, self._floor, self._columns = fitted, floor, columns
        self._scale, size = fitted.scale, fitted.scale.frame.size
        self._twins = screening.twins(fitted, parts)
        numbers = max(1, sum(bool(part.spline.variances.size) for part in parts))
        first = min(columns, math.sqrt(_FIRST_PRODUCTS / self._scale.rows) + size)
        each = max(math.ceil((first - size) / numbers), min(2, (_MOST_NOISED - size) // numbers), 0)
        self._layout = Layout(self._scale, fitted.loss, [part.first(each) for part in parts])
        # A slope may explain a quarter of the target's variance, a curve a twentieth of the rest.
        linear, smooth = fitted.target.spread**2 / 4, _spread(fitted) ** 2 / 20
        self.prior = self._layout.prior(np.r_[linear, [linear, smooth] * len(parts)])
        origins = np.r_[self._layout.linear_origins, np.full(self._layout.size - size, -1)]
        fitted.extend(self._layout.design, origins)

    def exact(self) -> Learner[None]:
        fitted = self._solver
        yield from fitted.converge(STEP, self.prior, 2)
        for search in range(_SEARCHES):
            found = yield from self._search(0.0)
            if search and not found:
                break
            self._choose(found, min(self._layout.size + _MOST_ADDED, self._columns))
            yield from fitted.converge(STEP, self.prior, 2)
            if not found:
                break
        if not fitted.converged:
            yield from fitted.converge(STEP, self.prior, fitted.rounds.left)

    def noised(self, share: float) -> Learner[None]:
        """The steps see a pair's worth more clearly than the search does, so the search passes on
        any pair that may have some, and the columns are chosen again after a trial."""
        fitted = self._solver
        end = fitted.spent + share
        yield from fitted.step(STEP, 0.7 * _FIRST_CURVES * share, 0.85, self.prior)
        yield from fitted.step(STEP, 0.3 * _FIRST_CURVES * share, 0, self.prior)
        found = yield from self._search(_SEARCH * (end - fitted.spent))
        if found and fitted.rounds.left > 2:
            self._choose(found, _MOST_NOISED, end - fitted.spent)
            steps, found = min(2, fitted.rounds.left - 2), []
            yield from fitted.polish(STEP, _TRIAL * (end - fitted.spent), steps, self.prior)
        self._choose(found, _MOST_NOISED, end - fitted.spent)
        steps = min(max(2, fitted.rounds.left), _MOST_LAST_STEPS)
        yield from fitted.polish(STEP, end - fitted.spent, steps, self.prior)

    def full(self) -> Additive:
        return self._pruned(self._model())

    def _pruned(self, model: Additive) -> Additive:
        """Without the tables that are not worth reading, and the terms that are expected to add
        more error than they remove: those under twice the variance of one weight (Akaike)."""
        sampling, blur = self._solver.errors(_SHARES[STEP])
        least = math.sqrt(2 * (sampling + blur * self._layout.size))
        sizes = {1: least, 2: max(least, _LEAST_TABLE)}
        spread = _spread(self._solver)
        kept = tuple(
            term for term in model.terms if term.importance > sizes[len(term.axes)] * spread
        )
        return Additive(model.features, model.intercept, kept, model.loss)

    def linear(self) -> tuple[Additive, float, float]:
        """The linear model as curves, with any trends kept; its number of weights in effect; and
        the deviance that the other columns are expected to save."""
        fitted, size = self._solver, self._scale.frame.size
        parts = [part.first(0) for part in self._layout.parts if len(part.places)]
        layout, found = Layout(self._scale, fitted.loss, parts), fitted.likelihood
        prior = layout.prior(self.prior.guesses)
        weights = prior(Likelihood(found.precision[..., :size, :size], found.shift[..., :size]))
        gap = fitted.weights.copy()
        gap[..., :size] -= weights
        return self._pruned(layout.model(weights[:, 0])), prior.freedom, fitted.deviance_of(gap)

    def _model(self) -> Additive:
        return self._layout.model(self._solver.weights[:, 0])

    def _search(self, share: float) -> Learner[list[screening.Candidate]]:
        """An input with a trend is in no pair, since a table could undo its trend."""
        rising = {part.spline.axes[0].input for part in self._layout.parts if part.trend}
        model = self._model()
        pairs = screening.proposed(model, self._solver, rising, self._twins)
        return (yield from screening.screen(model, pairs, self._solver, self._floor, share))

    def _choose(self, found: list[screening.Candidate], most: int, share: float = 0.0) -> None:
        """Goes on with the functions, of the terms so far and of those `found`, that are worth a
        column: at most `most` columns, with `share` of the budget left to fit them."""
        fitted, before, variance = self._solver, self._layout, _spread(self._solver) ** 2
        added = np.repeat([candidate.size * variance for candidate in found], 2)
        parts = [*before.parts, *(Part.of_pair(candidate.spline) for candidate in found)]
        sizes, guesses = np.r_[self.prior.sizes, added], np.r_[self.prior.guesses, added]
        parts = terms.worthwhile(
            parts, sizes[2::2] / variance, self._scale.frame.size, most, *fitted.errors(share)
        )
        self._layout = Layout(self._scale, fitted.loss, parts)
        self.prior = self._layout.prior(guesses)
        self.prior.sizes = sizes
        fitted.extend(self._layout.design, self._layout.origins(before))
