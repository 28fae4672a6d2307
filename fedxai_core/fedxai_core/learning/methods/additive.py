"""Rules that add up: the linear model, then a curve per input, then tables for a few pairs.

Every stage refits all weights together, since updating terms one by one stalls where inputs are
correlated. docs/additive.md describes the method.
"""

import math
from itertools import combinations

import numpy as np

from fedxai_core import limits
from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps import release, scale, screening, solver, terms
from fedxai_core.learning.steps.splines import pair_axis
from fedxai_core.learning.steps.terms import Layout, Part
from fedxai_core.model.additive import Additive, Axis
from fedxai_core.model.designs import LocalLinear
from fedxai_core.spec import JobSpec

STEP = "curves"

T = dict(
    scale=0.28,
    lin=0.22,
    room=1.5,
    gmax=110,
    first=0.3,
    g=0.6,
    screen=0.2,
    cells=100,
    psets=16,
    inputs=7,
    minq=2,
    keep=0.3,
    ecells=260,
    esets=24,
    ecols=450,
    sets=24,
    pull=0.1,
    epull=0.02,
    kappa=0.5,
    kmax=320,
    corr=0.97,
    early=2,
    eb=1,
    es=0.35,
    ppairs=10,
    tried=24,
    guess=0.05,
    bsteps=2,
    minpair=300,
    fg=0,
    pairs=6,
    ediv=36,
    pdiv=100,
    stages=2,
)
# Values are rounded to a part of the residuals' deviation.
_PRECISION = 0.02


def plan(spec: JobSpec) -> dict[str, float]:
    """What the first steps leave unused goes to the curves."""
    return {scale.STEP: T["scale"], solver.STEP: 0.2, STEP: 0.73 - T["scale"], release.STEP: 0.07}


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    found = yield from scale.find_scale(spec, context, plan(spec)[scale.STEP])
    floor = 0 if context.noise else spec.row_floor
    sets = int(np.clip(found.rows // max(2 * floor, 20), 3, T["sets"]))
    parts = terms.curves(spec.schema, found, sets, floor)
    left, size = 1 - found.spent, found.frame.size
    columns = _measurable(found, context, spec)
    share = max(T["lin"], min(0.5, 1.2 * size / columns) * left)
    fitted = yield from solver.fit_linear(
        LocalLinear(found.frame), spec.schema, found, context, share
    )
    left -= fitted.spent + release.release_share(fitted)
    context.rounds.left -= release.release_rounds(fitted)

    constant = Additive(found.frame.features, fitted.constant, (), fitted.loss)
    candidates, parameters = [constant], [float(fitted.loss.outputs)]
    expected = 0.0
    if parts:
        growth = _Growth(fitted, parts, floor, columns)
        yield from (growth.noised(left) if context.noise else growth.exact())
        linear, freedom, expected = growth.linear()
        candidates = [constant, linear, growth.model]
        parameters += [freedom, growth.prior.freedom]
    verdict = yield from release.release(candidates, fitted, parameters, expected)

    usual = fitted.deviation if fitted.loss.outcome == "number" else 0.25
    model = terms.readable(candidates[verdict.index].shifted(verdict.shift), _PRECISION * usual)
    notes = found.notes + verdict.notes
    return Fit(
        model, found.background(), found.rows, verdict.baseline, fitted.target.deviation, notes
    )


def _measurable(found: scale.Scale, context: Context, spec: JobSpec) -> int:
    """How many columns a Gram matrix may have. With noise, as many as keep the edge of the noise
    near its mean eigenvalue. Without, the matrices must fit in one sum."""
    if not context.noise:
        outputs = len(spec.schema.target.levels) if spec.schema.kind == "classes" else 1
        return min(1200, math.isqrt(limits.VALUES // (4 * outputs)))
    most = (T["room"] * found.rows * math.sqrt(0.1 / 2) / context.noise) ** (2 / 3)
    return max(1, int(min(most, max(T["gmax"], 1.5 * found.frame.size))))


class _Growth:
    """Takes the solver from the linear model to curves and tables."""

    def __init__(self, fitted: solver.Solver, parts: list[Part], floor: int, columns: int) -> None:
        self._solver, self._floor, self._columns = fitted, floor, columns
        self._scale, self._pull = fitted.scale, T["pull"] if fitted.noise else T["epull"]
        self._layout = Layout(self._scale, fitted.loss, parts)
        linear = fitted.target.spread**2 / 4
        sizes = np.r_[linear, [linear, self._variance * T["guess"]] * len(parts)]
        self.prior = self._layout.prior(sizes, self._pull)
        whitening = fitted.whitening
        gram = np.linalg.inv(whitening @ fitted.inverses[0] @ whitening.T)
        self._gram = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]

    @property
    def model(self) -> Additive:
        return self._layout.model(self._solver.weights[:, 0])

    @property
    def _variance(self) -> float:
        """That of the residuals, in the scores' units."""
        return self._solver.deviation**2 / float(self._solver.target.unit.mean())

    def linear(self) -> tuple[Additive, float, float]:
        """The linear model as curves, with any trends kept; its number of weights in effect; and
        the deviance that the other columns are expected to save."""
        fitted, size = self._solver, self._scale.frame.size
        layout = Layout(
            self._scale, fitted.loss, [p.first(0) for p in self._layout.parts if len(p.places)]
        )
        prior, found = layout.prior(self.prior.guesses, self._pull), fitted.likelihood
        weights = prior(
            solver.Likelihood(found.precision[..., :size, :size], found.shift[..., :size])
        )
        gap = fitted.weights.copy()
        gap[..., :size] -= weights
        return layout.model(weights[:, 0]), prior.freedom, fitted.deviance_of(gap)

    def exact(self) -> Learner[None]:
        self._add_curves()
        yield from self._solver.converge(STEP, self.prior, 2)
        cells = min(T["ecells"], self._scale.rows / T["ediv"])
        for _ in range(T["stages"]):
            found = yield from self._screen(120, cells, T["esets"], 0.0)
            if not found:
                break
            self._choose(found, min(self._layout.size + T["ecols"], self._columns), 0.0)
            yield from self._solver.converge(STEP, self.prior, 2)
        if not self._solver.converged:
            yield from self._solver.converge(STEP, self.prior, self._solver.rounds.left)

    def noised(self, share: float) -> Learner[None]:
        fitted, first = self._solver, T["first"] * share
        self._add_curves()
        yield from fitted.step(STEP, (T["g"] + 0.1) * first, T["g"] / (T["g"] + 0.1), self.prior)
        yield from fitted.polish(STEP, (0.9 - T["g"]) * first, T["bsteps"] - 1, self.prior)
        share, found = share - first, []
        if self._scale.rows / fitted.noise > T["minpair"]:
            cells = min(T["cells"] * 2.5, self._scale.rows / fitted.noise / T["pdiv"] * 2)
            before = fitted.spent
            found = yield from self._screen(T["tried"], cells, T["psets"], T["screen"] * share)
            share -= fitted.spent - before
        steps = max(2, fitted.rounds.left)
        early = min(T["early"], steps - 2) if found else 0
        if early:
            self._choose(found, T["kmax"], self._blur(share) * T["eb"])
            yield from fitted.polish(STEP, T["es"] * share, early, self.prior)
            share, found = (1 - T["es"]) * share, []
        self._choose(found, T["kmax"], self._blur(share))
        yield from fitted.polish(STEP, share, steps - early, self.prior)

    def _blur(self, share):
        fitted = self._solver
        return (
            (fitted.noise * fitted.iterate.clip / fitted.deviation / fitted.rows.sum()) ** 2
            / self._layout.size
            / share
            * 2
        )

    def _add_curves(self) -> None:
        fitted, parts, size = self._solver, self._layout.parts, self._scale.frame.size
        numbers = max(1, sum(bool(part.spline.variances.size) for part in parts))
        each = max(T["minq"], math.ceil((self._columns - size) / numbers))
        self._layout = Layout(self._scale, fitted.loss, [part.first(each) for part in parts])
        self.prior = self._layout.prior(self.prior.guesses, self._pull)
        origins = np.r_[self._layout.linear_origins, np.full(self._layout.size - size, -1)]
        fitted.extend(self._layout.design, origins)

    def _screen(
        self, inputs: int, cells: float, sets: int, share: float
    ) -> Learner[list[screening.Candidate]]:
        model = self.model
        pairs = self._untried(model, inputs, cells, sets)
        if not pairs:
            return []
        self._solver.spent += share
        found = yield from screening.screen(model, pairs, self._solver, self._floor, share)
        return found[: T["ppairs" if self._solver.noise else "pairs"]]

    def _choose(self, found: list[screening.Candidate], most: int, blur: float) -> None:
        """Keeps the functions that are expected to explain more than they cost, in at most `most` columns."""
        fitted, before, size = self._solver, self._layout, self._scale.frame.size
        parts = [*before.parts, *(Part.of_pair(candidate.spline) for candidate in found)]
        added = np.repeat([candidate.size * self._variance for candidate in found], 2)
        sizes = np.r_[self.prior.sizes, added]
        gains = [
            part.spline.variances * one / self._variance
            for part, one in zip(parts, sizes[2::2], strict=True)
        ]
        ranked = np.sort(np.concatenate(gains))[::-1][: max(0, most - size)]
        noise = blur * (size + np.arange(len(ranked)))
        sampling = fitted.repeats / fitted.rows.sum()
        worth = (ranked**2 / (ranked + noise + sampling) > T["kappa"] * noise) & (
            ranked > T["keep"] * sampling
        )
        least = ranked[worth].min(initial=np.inf)
        parts = [
            part.first(int((gain >= least).sum())) for part, gain in zip(parts, gains, strict=True)
        ]
        self._layout = Layout(self._scale, fitted.loss, parts)
        self.prior, guesses = self._layout.prior(sizes, self._pull), self.prior.guesses
        self.prior.guesses = np.r_[guesses, added]
        fitted.extend(self._layout.design, self._layout.origins(before))

    def _untried(
        self, model: Additive, inputs: int, cells: float, sets: int
    ) -> list[tuple[Axis, Axis]]:
        """An input with a trend is in no pair, since a table could undo its trend."""
        free = [
            (term, part)
            for term, part in zip(model.curves, self._layout.parts, strict=False)
            if not part.trend
        ]
        free.sort(key=lambda both: -float(f"{both[0].importance:.6g}"))
        deviations = np.sqrt(self._gram.diagonal().clip(1e-9))
        alike = np.abs(self._gram) / np.outer(deviations, deviations) > (
            T["corr"] if self._solver.noise else 2
        )
        chosen, indices = [], []
        for term, part in free:
            own = part.places[0] - 1
            if not (alike[own, chosen].any() and T["corr"] < 1):
                chosen.append(own)
                indices.append(term.inputs[0])
        done = {term.inputs for term in model.pairs}
        side = max(3, int(math.sqrt(cells)))
        marginals = self._scale.marginals

        def axis(index: int, other: int) -> Axis:
            beside = pair_axis(other, marginals[other], side)
            count = beside.levels or len(beside.peaks)
            return pair_axis(
                index,
                marginals[index],
                int(np.clip(cells / max(count, 1), 3, sets)) if count < side else side,
            )

        ranked = sorted(
            combinations(range(len(indices)), 2), key=lambda ij: (ij[0] + 1) * (ij[1] + 1)
        )
        named = [tuple(sorted((indices[i], indices[j]))) for i, j in ranked]
        pairs = [(axis(a, b), axis(b, a)) for a, b in [n for n in named if n not in done][:inputs]]
        return [(a, b) for a, b in pairs if a.sets * b.sets <= 400]
