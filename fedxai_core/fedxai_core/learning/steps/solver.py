"""Newton's method for any loss, on exact or on noised sums.

A round gives the gradient g and the Gram matrix H at the weights w. The Newton target is

    t = w + H^-1 g,    with covariance  dispersion * H^-1 + noise^2 * H^-2,

the first term from the sampling of rows and the second from the noise on g. The solver hands that
to an estimate as a Gaussian likelihood, and the estimate, which holds the prior, returns the next
weights. So an exact job is the case of no noise, and one prior serves both.

With noise, H is only a preconditioner: an error in it slows the steps, and does not move their
fixed point. Its eigenvalues are floored near the edge of the noise's spectrum, 2 sqrt(k) times the
deviation of an entry (Wigner's law), so that no step overshoots. Each measurement also whitens the
columns of the linear model, which lets the next one see smaller eigenvalues (Biswas, Dong, Kamath
and Ullman 2020). Between measurements, `tracking` corrects H and pools the gradients.
"""

import math
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Context, Learner, Sums
from fedxai_core.learning.steps.clipping import Lengths, gram_radius, level_clip
from fedxai_core.learning.steps.evidence import Likelihood, Prior
from fedxai_core.learning.steps.repeats import design_effect
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.learning.steps.target import Target, describe
from fedxai_core.learning.steps.tracking import Tracker, apply
from fedxai_core.queries.derivatives import Derivatives, Design, Gradients, Iterate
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
# Beyond this design effect, it is measured again as the fit improves.
_REPEATED = 1.5
_MOST_LINEAR_STEPS = 4
# How far a noised step may move a group's scores, in the logarithm. Curvatures hold only nearby.
_NOISED_STRIDE = 1.0
# The part of a linear step's budget that goes to its Gram matrix.
_GRAM_SHARE = 0.7
# Rows per unit of noise and per size^1.5, with which a quarter of the budget shows a Gram matrix.
_AMPLE = 60
# Each polishing step gets this much more than the last.
_GROWTH = 1.3
# A new column's curvature is guessed this much too high, so that its first step does not overshoot.
_CAUTION = 1.3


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
        self.rounds = context.rounds
        # Per group, the inverse of the Gram matrix of the whitened columns.
        self.inverses = np.eye(design.size)[None] / scale.rows
        # Whether the last noised Gram matrix had eigenvalues that noise could explain.
        self.hidden = True
        self._whitening, self._whitens = np.eye(design.size), True
        self._tracker, self._tracked = Tracker(*self.weights.shape), self.weights
        self._steps = 0
        self._measured: list[Floats] = []
        shape, sizes = np.ones(design.size - 1), np.array([target.spread**2 / 4])
        self._shrunk = Prior(0 * shape.astype(int), shape, sizes, np.zeros((0, design.size)))
        self._last: tuple[float, Floats] | None = None
        clip = self.deviation * (math.sqrt(design.size * self.loss.outputs) if self.noise else 1)
        self._iterate = Iterate(
            design,
            self.loss,
            self.weights,
            target.unit,
            clip,
            fence=target.fence,
            exposure=target.exposure,
        )

    @property
    def whitening(self) -> Floats:
        """Maps whitened coordinates to `weights`."""
        (before, after), size = self._whitening.shape, self.weights.shape[-1]
        whole = np.eye(size, size - before + after, after - before)
        whole[:before] = 0
        whole[:before, :after] = self._whitening
        return whole

    @property
    def left_out(self) -> int:
        """How many rows lie beyond the fence of an exact fit."""
        return 0 if self.noise else self.scale.row_limit - round(self.rows.sum())

    @property
    def iterate(self) -> Iterate:
        """The model as it stands, for a query."""
        whitening = self._whitening if self.noise else None
        return replace(self._iterate, weights=self.weights, whitening=whitening)

    def rebase(self, design: Design, weights: Floats, whitening: Floats) -> None:
        """Goes on from `weights` of other columns. `whitening` is guessed to make the first of them
        uncorrelated, and steps stay within its span. The next step must measure Grams."""
        self._go_on(design, weights, whitening)
        self._tracker, self._tracked = (
            Tracker(len(weights), design.groups, self.iterate.size * bool(self.noise)),
            weights,
        )

    def extend(self, design: Design, origins: Ints) -> None:
        """Goes on with the columns of `design`, of which each was the column `origins` says, or is
        new where that is -1. The whitened ones must stay the first. New ones are taken to be
        uncorrelated, so the next step need not measure Grams."""
        picks = (np.arange(self.weights.shape[-1])[:, None] == origins).astype(float)
        first = len(self._whitening)
        if self.noise:
            ones = np.linalg.inv(self.whitening)[:, 0].astype(float)
            total = apply(self._tracker.curvature, ones) @ ones * _CAUTION
            # The whitened columns stay as they are, whatever the order of those that make them.
            change = picks.copy()
            change[:first, :first] = np.eye(first)
            self._tracker.transform(change)
            self._tracker.curvature += total[..., None, None] * np.diag(origins < 0)
            self._tracked = self._tracked @ picks
        self._go_on(design, self.weights @ picks, self._whitening[origins[:first]])

    def _go_on(self, design: Design, weights: Floats, whitening: Floats) -> None:
        before = self.iterate.size
        self._iterate = replace(self._iterate, design=design, weights=weights)
        self.weights, self._whitening, self._whitens = weights, whitening, False
        grown = math.sqrt(self.iterate.size / before) if self.noise else 1
        clip, radius = self._iterate.clip * grown, self._iterate.radius * grown
        self._iterate = replace(self._iterate, clip=clip, radius=radius)
        # The weights are near the optimum already, so the shortest stride is skipped.
        self._steps, self._last, self.converged, self._measured = 1, None, False, []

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
        `repeats`. An exact round always does both. `estimate` defaults to a weak ridge, or
        for the noised linear model to one whose size the evidence sets.
        """
        estimate = estimate or (self._shrunk if self.noise and self._whitens else self.ridge)
        if self.noise:
            size, rows = self.iterate.size, self.scale.rows / self._iterate.design.groups
            if gram_share:
                radius = gram_radius(size, rows, self.noise / math.sqrt(share * gram_share))
                self._iterate = replace(self._iterate, radius=radius)
            if self.loss.categorical:
                clip = level_clip(size, rows, self.noise, self.target.unit)
                self._iterate = replace(self._iterate, clip=clip)
            query = Gradients(self.iterate, gram_share, clustered or self.repeats > _REPEATED)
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
        """Noised steps on the last Gram matrices, for `share` of the budget. The later ones are
        nearer the optimum, so they get more."""
        parts = _GROWTH ** np.arange(steps)
        for part in (parts / parts.sum()).tolist():
            yield from self.step(name, share * part, estimate=estimate)

    def converge(
        self, name: str, estimate: Estimate | None = None, most: int = _MOST_EXACT_STEPS
    ) -> Learner[None]:
        """Exact steps, until another would change nothing that matters or `most` are taken."""
        for _ in range(most):
            yield from self.step(name, estimate=estimate)
            if self.converged:
                return

    def errors(self, share: float) -> tuple[float, float]:
        """The variance of a whitened weight, as a part of the residuals': from sampling, and per
        column from the noise on steps that have `share` of the budget, of which half will count."""
        rows, blur = float(self.rows.sum()), 0.0
        if self.noise:
            blur = (self.noise * self._iterate.clip / self.deviation / rows) ** 2 * 2 / share
        return self.repeats / rows, blur / self.iterate.size

    def deviance_of(self, gap: Floats) -> float:
        """With noise, the deviance that it costs to leave the best weights by `gap`."""
        if not self.noise:
            return 0.0
        white = gap @ np.linalg.pinv(self.whitening).T * np.sqrt(self.target.unit)[:, None, None]
        return float(np.vdot(white, apply(self._tracker.curvature, white)))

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
        self.repeats = design_effect(sums.values[3], 0.0, squares, self.scale)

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
        pull = gradients * (clip * math.sqrt(unit.mean()) / dispersion)
        self.likelihood = Likelihood(precision, apply(precision, self.weights) + pull)
        before, self.weights = self.weights, estimate(self.likelihood)
        # Newton's method squares its error, so a step this small leaves about its square per row.
        moved = float(np.vdot(self.weights - before, apply(precision, self.weights - before)))
        small = moved < max(1, 1e-4 * rows / self.repeats) and self._steps > 0
        # One step solves a number, unless what it has explained was taken for repeated rows.
        self.converged = small or (self.loss.outcome == "number" and self.repeats < _REPEATED)

    def _noised(self, query: Gradients, sums: Sums, estimate: Estimate) -> None:
        (outputs, groups, _), size = self.weights.shape, query.iterate.size
        clip, noise, unit = self._iterate.clip, sums.noise[0], self.target.unit[:, None, None]
        change = self._measure(sums) if query.gram_share else None
        rows = float(self.rows.sum())
        lengths = Lengths.of(sums.values[1].ravel(), sums.noise[1], rows)
        if query.clustered:
            squares = rows * lengths.mean_square(1)
            self.repeats = design_effect(sums.values[-1], sums.noise[-1], squares, self.scale)
        # From here on, a gradient is what it would be if no row had been clipped.
        gain, dispersion = clip, self.repeats
        if not self.loss.categorical:
            gain /= lengths.slope
            dispersion *= lengths.mean_square(1) * gain**2 / size
            self.deviation = clip * math.sqrt(lengths.mean_square() / size)
        gains = gain * np.sqrt(unit.mean() / unit)
        gradients = sums.values[0].reshape(groups, outputs, size).swapaxes(0, 1) * gains

        back, tracker = np.linalg.pinv(self.whitening), self._tracker
        curvatures = self._curvatures[:, None, None]
        moved = (self.weights - self._tracked) @ back.T * curvatures / np.sqrt(unit)
        # Where the rows pay for a number's Gram matrices, what looks like a flat direction is only
        # clipped rows, and a step along it would leap. So it is with a heavy target.
        measured = self._whitens and rows > _AMPLE * self.noise * size**1.5
        known = self.target.heavy or measured or groups > 1
        settled = bool(query.gram_share) or (known and self.loss.outcome == "number")
        tracker.observe(moved, gradients, (noise * gains) ** 2, settled)
        # The gradient's covariance, from the sampling of rows and from the noise.
        covariance = dispersion * tracker.curvature + tracker.covariance
        slopes = tracker.curvature @ back
        weighed = np.asarray(np.linalg.solve(covariance, slopes), np.float64).swapaxes(-1, -2)
        precision = weighed @ slopes * curvatures[..., None]
        pull = apply(weighed, tracker.gradient) * np.sqrt(unit)
        self.likelihood = Likelihood(precision, apply(precision, self.weights) + pull)
        self._tracked, step = self.weights, estimate(self.likelihood) - self.weights
        if self.loss.outcome != "number":
            # Noise can take the tracked curvature near 0, so the last measured one counts too.
            grams = [tracker.curvature, *([] if query.gram_share else self._measured)]
            white = step @ back.T
            moves = np.max([(white * apply(gram, white)).sum(axis=-1) for gram in grams], axis=0)
            moves /= self.rows
            step /= np.sqrt(np.maximum(1, moves / _NOISED_STRIDE**2))[..., None]
        self.weights = self.weights + step
        if not self.loss.categorical:
            left = 1 - self.deviance_of(step) / (rows * self.deviation**2 + 1e-300)
            self._iterate = replace(self._iterate, clip=self._next_clip(lengths, noise, left))
        if change is not None:
            self._whitening = self._whitening @ change
            tracker.transform(change)
        if query.gram_share:
            self._measured = [tracker.curvature.copy()]
        self.inverses = np.linalg.inv(tracker.curvature.mean(axis=0))

    def _next_clip(self, lengths: Lengths, noise: float, left: float) -> float:
        """The step is expected to leave the part `left` of the residuals' variance."""
        # Gradients are pooled, so what counts is the noise on no less than a ninth of the budget.
        size, noise = self.iterate.size, min(noise, 3 * self.noise)
        clip = self._iterate.clip * math.sqrt(max(left, 0.1))
        clip *= lengths.next_clip(noise, size, len(self.rows))
        # Where rare rows carry the mean, a clip that followed the usual residual would erase them.
        rare = self.target.heavy or self.loss.outcome == "amount"
        return max(clip, math.sqrt(self.target.dispersion * size) * (0.5 if rare else _FINEST))

    def _measure(self, sums: Sums) -> Floats | None:
        """Takes in the rows and Gram matrices. For the linear model, returns what whitens it
        further."""
        self.rows = sums.values[2].ravel().clip(max(1, sums.noise[2]))
        if len(self.rows) == 1 and sums.noise[2] > self.rows[0] / 100:
            self.rows = np.array([self.scale.rows])
        grams, whitening = (sums.values[3] + sums.values[3].swapaxes(1, 2)) / 2, self.whitening
        ridge = _RIDGE * whitening.T @ whitening
        spectrum, axes = np.linalg.eigh(grams + self.rows[:, None, None] * ridge)
        edge = sums.noise[3] * math.sqrt(2 * len(ridge))
        floored = spectrum.clip(_CAUTIOUS * edge + 1)[:, None]
        self._tracker.curvature[:] = axes * floored @ axes.swapaxes(1, 2)
        hidden = spectrum[0] < edge
        self.hidden = bool(hidden.any())
        if not self._whitens:
            return None
        # Eigenvalues that noise could explain are replaced by their mean, in which it cancels.
        level = max(spectrum[0, hidden].sum() / max(1, hidden.sum()), _BOLD * edge)
        change: Floats = axes[0] / np.sqrt(np.where(hidden, level, spectrum[0]).clip(1) / self.rows)
        return change


def fit_linear(
    design: Design, schema: Schema, scale: Scale, context: Context, share: float
) -> Learner[Solver]:
    """A first fit of the generalised linear model on the columns of `design`, for at most `share`
    of the budget. `Solver.polish` or `Solver.converge` finishes it."""
    target = yield from describe(schema, scale, context, min(0.12, share / 2))
    solver = Solver(design, target, scale, context)
    if context.noise:
        each = (share - target.spent) / _MOST_LINEAR_STEPS
        for done in range(_MOST_LINEAR_STEPS):
            yield from solver.step(STEP, each, _GRAM_SHARE, clustered=done == 1)
            if done and not solver.hidden:
                break
    else:
        yield from solver.converge(STEP, most=_MOST_LINEAR_STEPS)
    solver.linear_deviation = solver.deviation
    return solver
