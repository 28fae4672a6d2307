"""Newton's method for any loss, on exact or on noised sums.

A round gives the gradient g and the Gram matrix H at the weights w. The Newton target is

    t = w + H^-1 g,    with covariance  dispersion * H^-1 + noise^2 * H^-2,

the first term from the sampling of rows and the second from the noise on g. The solver hands that
to an estimate as a Gaussian likelihood, and the estimate, which holds the prior, returns the next
weights. So an exact job is the case of no noise, and one prior serves both.

With noise, H is only a preconditioner: an error in it slows the steps, and does not move their
fixed point. Its eigenvalues are floored near the edge of the noise's spectrum, 2 sqrt(k) times the
deviation of an entry (Wigner's law), so that no step overshoots. Each measurement also whitens the
columns, which lets the next one see smaller eigenvalues (Biswas, Dong, Kamath and Ullman 2020).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Context, Learner, Sums
from fedxai_core.learning.steps.clipping import Lengths
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.learning.steps.target import Target, describe, mean_share
from fedxai_core.queries.derivatives import CLUSTERS, Derivatives, Design, Gradients, Iterate
from fedxai_core.schema import Schema

STEP = "linear"

# Floors for eigenvalues, as parts of the noise's edge. A step divides by the cautious one, so as
# not to overshoot; whitening by the bold one, to reveal more next time.
_CAUTIOUS, _BOLD = 0.8, 0.18
# Per row. Without it, whitening would stretch the difference of two equal columns without end.
_RIDGE = 1e-4
# Residuals below this part of the target's deviation are beyond the precision of the sums.
_FINEST = 1e-4
# How far the first exact steps may move a score, in the logarithm. Later ones are not damped.
_STRIDES = (2.0, 6.0)
_MOST_EXACT_STEPS = 10
_WHITENINGS, _POLISHES = 4, 2
MOM = [1.0, 0.3]


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood of weights w is shift . w - w' precision w / 2, per output and group."""

    precision: Floats
    shift: Floats


Estimate = Callable[[Likelihood], Floats]


class Solver:
    """Improves `weights`, of shape (outputs, groups, size), round by round.

    `rows` counts each group's rows. `deviation` is that of the residuals in the iterate's units,
    and `repeats` is how many rows it takes to make one independent row (Kish's design effect).
    """

    def __init__(self, design: Design, target: Target, scale: Scale, context: Context) -> None:
        self.target, self.scale, self.noise = target, scale, context.noise
        self.loss, self.constant = target.loss, target.constant
        self.weights = np.zeros((self.loss.outputs, 1, design.size))
        self.weights[:, 0, 0] = target.constant
        self.rows = np.array([scale.rows])
        self.deviation = self.linear_deviation = math.sqrt(target.dispersion)
        self.repeats = 1.0
        self.spent = target.spent
        self.converged = False
        self.likelihood = Likelihood(np.zeros(0), np.zeros(0))
        # Per group, the inverse of the Gram matrix of the whitened columns.
        self.inverses = np.eye(design.size)[None] / scale.rows
        self._whitening = np.eye(design.size)
        self._grams = np.zeros(0)
        self._steps = 0
        self._last: tuple[float, Floats] | None = None
        clip = self.deviation * (math.sqrt(design.size * self.loss.outputs) if self.noise else 1)
        self._iterate = Iterate(
            design, self.loss, self.weights, target.unit, clip, fence=target.fence
        )

    @property
    def whitening(self) -> Floats:
        """Maps whitened coordinates to `weights`."""
        return self._whitening

    @property
    def left_out(self) -> int:
        """How many rows lie beyond the fence of an exact fit."""
        return 0 if self.noise else self.scale.row_limit - round(self.rows.sum())

    @property
    def iterate(self) -> Iterate:
        """The model as it stands, for a query."""
        whitening = self._whitening if self.noise else None
        return replace(self._iterate, weights=self.weights, whitening=whitening)

    def branch(self, design: Design, parents: Sequence[int]) -> None:
        """The groups of `design` start from their `parents`. The next step must measure Grams."""
        self._restart(design, self.weights[:, list(parents)])

    def rebase(self, design: Design, weights: Floats, whitening: Floats) -> None:
        """Goes on from `weights` of other columns, which `whitening` is guessed to make
        uncorrelated. The next step must measure Grams."""
        grown = math.sqrt(len(whitening) / len(self._whitening)) if self.noise else 1
        self._whitening = whitening
        self._restart(design, weights)
        self._iterate = replace(self._iterate, clip=self._iterate.clip * grown)

    def _restart(self, design: Design, weights: Floats) -> None:
        """The weights are near the optimum already, so the shortest stride is skipped."""
        self._iterate, self.weights = (
            replace(self._iterate, design=design, weights=weights),
            weights,
        )
        self._steps, self._last, self.converged = 1, None, False

    def step(
        self,
        name: str,
        share: float = 0.0,
        gram_share: float = 0.0,
        estimate: Estimate | None = None,
        clustered: bool = False,
    ) -> Learner[None]:
        """One round, shown as `name`, for `share` of the budget.

        With noise, `gram_share` of that goes to new Gram matrices, and `clustered` measures
        `repeats`. An exact round always does both. `estimate` defaults to a weak ridge.
        """
        estimate = estimate or self.ridge
        if self.noise:
            if gram_share:
                self._iterate = replace(self._iterate, radius=self._radius(share * gram_share))
            query = Gradients(self.iterate, gram_share, clustered)
            self._noised(query, (yield self.scale.ask(query, name, share)), estimate)
        else:
            damped = self.loss.outcome != "number" and self._steps < len(_STRIDES)
            stride = _STRIDES[self._steps] if damped else None
            self._exact((yield self.scale.ask(Derivatives(self.iterate, stride), name)), estimate)
        self._steps += 1
        self.spent += share

    def polish(
        self, name: str, share: float, steps: int, estimate: Estimate | None = None
    ) -> Learner[None]:
        """Noised steps on the last Gram matrices, for `share` of the budget.

        Nesterov's momentum speeds up the directions whose eigenvalues were floored, and is harmless
        in the others. Later steps get more, and the last two are averaged, to lower the noise.
        """
        parts, last = 1.3 ** np.arange(steps), self.weights
        for done, part in enumerate(parts / parts.sum()):
            last, ahead = self.weights, self.weights - last
            self.weights = last + ahead * MOM[0] * (done + 1) / (done + 3)
            yield from self.step(name, share * float(part), estimate=estimate)
        self.weights = self.weights + (last - self.weights) * MOM[1]

    def converge(
        self, name: str, estimate: Estimate | None = None, most: int = _MOST_EXACT_STEPS
    ) -> Learner[None]:
        """Exact steps, until another would change nothing that matters or `most` are taken."""
        for _ in range(most):
            yield from self.step(name, estimate=estimate)
            if self.converged:
                return

    def ridge(self, likelihood: Likelihood) -> Floats:
        """The posterior mean if each weight but the first is normal, with the target's spread."""
        diagonal = np.einsum("...ii->...i", likelihood.precision)
        penalty = self.target.spread**-2 + 1e-12 * diagonal
        penalty[..., 0] *= 1e-12
        matrix = likelihood.precision + penalty[..., None] * np.eye(penalty.shape[-1])
        weights: Floats = np.linalg.solve(matrix, likelihood.shift[..., None])[..., 0]
        return weights

    @property
    def _curvatures(self) -> Floats:
        """Per output, what scales the Gram matrix. The diagonal of a softmax's curvature is too
        small by K / (K - 1) (Friedman, Hastie and Tibshirani 2000)."""
        outputs = self.loss.outputs
        return self.target.unit * outputs / max(1, outputs - 1)

    def _exact(self, sums: Sums, estimate: Estimate) -> None:
        outputs, groups, size = self.weights.shape
        clip, unit = self._iterate.clip, self.target.unit
        gradients = sums.values[0].reshape(outputs, groups, -1)
        grams = sums.values[1].reshape(outputs, groups, *sums.values[1].shape[1:])
        self.rows = sums.values[2][:, 0, 0].round()
        rows, squares, curvature, deviance = sums.values[2].sum(axis=(0, 2)).tolist()
        if self._last and deviance > self._last[0] + max(rows / 100, size) * squares / rows:
            # The last step overshot, so it is halved.
            self.weights = (self.weights + self._last[1]) / 2
            return
        self._last = deviance, self.weights
        self.repeats = _repeats(sums.values[3], 0.0, squares)

        # What least squares would leave of the residuals gives their variance without a prior.
        used = np.count_nonzero(np.einsum("...ii->...i", grams) > 1e-6)
        inverses = np.linalg.inv(grams + 1e-8 * max(rows, 1) * np.eye(size))
        self.inverses = inverses.mean(axis=0)
        variance = squares / max(curvature, 1e-9)
        if self.loss.outcome == "number" and 2 * used * self.repeats < rows:
            explained = float(np.einsum("ogi,ogij,ogj->", gradients, inverses, gradients))
            variance = (squares - explained) / (rows - used * self.repeats)
        self.deviation = clip * math.sqrt(max(variance, _FINEST**2))
        dispersion = (1.0 if self.loss.categorical else self.deviation**2) * self.repeats

        precision = grams * (self._curvatures / dispersion)[:, None, None, None]
        pull = gradients * (clip * np.sqrt(unit) / dispersion)[:, None, None]
        self.likelihood = Likelihood(precision, _apply(precision, self.weights) + pull)
        before, self.weights = self.weights, estimate(self.likelihood)
        # Newton's method squares its error, so a step this small leaves about its square per row.
        moved = float(np.vdot(self.weights - before, _apply(precision, self.weights - before)))
        small = moved < max(1, 1e-4 * rows / self.repeats) and self._steps > 0
        self.converged = small or self.loss.outcome == "number"

    def _radius(self, share: float) -> float:
        """Shortening rows lowers the noise on a Gram matrix, but takes the fit away from the
        least deviance. So the radius grows with the mean eigenvalue over the noise's edge."""
        size, groups = len(self._whitening), self._iterate.design.groups
        edge = self.noise / math.sqrt(share) * size * math.sqrt(2 * size)
        return math.sqrt(size * min(25, max(1, self.scale.rows / groups / edge) ** (2 / 3)))

    def _noised(self, query: Gradients, sums: Sums, estimate: Estimate) -> None:
        outputs, groups, size = self.weights.shape
        clip, noise = self._iterate.clip, sums.noise[0]
        change = self._measure(sums) if query.gram_share else None
        rows = float(self.rows.sum())
        lengths = Lengths.of(sums.values[1].ravel(), sums.noise[1], rows)
        if query.clustered:
            self.repeats = _repeats(sums.values[-1], sums.noise[-1], rows * lengths.mean_square(1))
        # From here on, a gradient is what it would be if no row had been clipped.
        gain = clip / lengths.slope
        gradients = sums.values[0].reshape(groups, outputs, size).swapaxes(0, 1) * gain
        dispersion = lengths.mean_square(1) * gain**2 / (size * outputs) * self.repeats
        self.deviation = clip * math.sqrt(lengths.mean_square() / (size * outputs))

        curvatures = self._curvatures[:, None, None]
        moves = _apply(self.inverses, gradients) * np.sqrt(self.target.unit)[:, None, None]
        moves /= curvatures
        if self.loss.outcome != "number":
            # The curvature holds only nearby, so no group's scores move by more than about 1.
            moved = np.einsum("ogi,ogi->og", moves, _apply(self._grams, moves)) / self.rows
            moves /= np.sqrt(np.maximum(1, moved))[..., None]
        back = np.linalg.inv(self._whitening)
        covariance = (
            dispersion * self.inverses + (noise * gain) ** 2 * self.inverses @ self.inverses
        )
        precision = back.T @ np.linalg.inv(covariance) @ back * curvatures[..., None]
        goal = self.weights + moves @ self._whitening.T
        self.likelihood = Likelihood(precision, _apply(precision, goal))
        self.weights = estimate(self.likelihood)

        clip *= lengths.next_clip(noise, size * outputs, groups)
        # Where rare rows carry the mean, a clip that followed the usual residual would erase them.
        rare = self.target.heavy or self.loss.outcome != "number"
        least = math.sqrt(self.target.dispersion * size * outputs) * (0.5 if rare else _FINEST)
        self._iterate = replace(self._iterate, clip=max(clip, least))
        if change is not None:
            back = np.linalg.inv(change)
            self._grams, self.inverses = (
                change.T @ self._grams @ change,
                back @ self.inverses @ back.T,
            )
            self._whitening = self._whitening @ change

    def _measure(self, sums: Sums) -> Floats | None:
        """Takes in the rows and Gram matrices. With one group, returns what whitens it further."""
        self.rows = sums.values[2].ravel().clip(max(1, sums.noise[2]))
        if len(self.rows) == 1:
            self.rows = (
                self.rows if sums.noise[2] < self.rows / 100 else np.array([self.scale.rows])
            )
        grams = (sums.values[3] + sums.values[3].swapaxes(1, 2)) / 2
        ridge = _RIDGE * self._whitening.T @ self._whitening
        spectrum, axes = np.linalg.eigh(grams + self.rows[:, None, None] * ridge)
        edge = sums.noise[3] * math.sqrt(2 * len(self._whitening))
        floored = spectrum.clip(_CAUTIOUS * edge + 1)[:, None]
        self._grams = axes * floored @ axes.swapaxes(1, 2)
        self.inverses = axes / floored @ axes.swapaxes(1, 2)
        if len(self.rows) > 1:
            return None
        # Eigenvalues that noise could explain are replaced by their mean, in which it cancels.
        hidden = spectrum[0] < edge
        level = max(spectrum[0, hidden].sum() / max(1, hidden.sum()), _BOLD * edge)
        change: Floats = axes[0] / np.sqrt(np.where(hidden, level, spectrum[0]).clip(1) / self.rows)
        return change


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _repeats(totals: Floats, noise: float, squares: float) -> float:
    """The clusters' squared totals over the rows' squared terms, which is 1 for independent rows,
    less two standard errors."""
    observed = float((totals**2).sum())
    least = observed * (1 - 2 * math.sqrt(2 / CLUSTERS)) - CLUSTERS * noise**2
    return max(1.0, least / squares) if squares > 0 else 1.0


def fit_linear(
    design: Design,
    schema: Schema,
    scale: Scale,
    context: Context,
    share: float,
    mean_after: bool = False,
) -> Learner[Solver]:
    """The generalised linear model on the columns of `design`, for `share` of the budget."""
    target = yield from describe(schema, scale, context, min(0.12, share / 2))
    solver = Solver(design, target, scale, context)
    if context.noise:
        share -= target.spent
        if mean_after and share > 0.45:
            share -= mean_share(target, scale, context.noise)
        for _ in range(_WHITENINGS):
            yield from solver.step(STEP, 0.65 * share / _WHITENINGS, 0.7)
        for index in range(_POLISHES):
            yield from solver.step(STEP, 0.35 * share / _POLISHES, clustered=index == 0)
    else:
        yield from solver.converge(STEP)
    solver.linear_deviation = solver.deviation
    return solver
