"""Consequents through noise: Newton steps on clipped gradients, in whitened features."""

import math

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Ask, Learner, Sums
from fedxai_core.learning.steps.ridge import Fitted
from fedxai_core.model.features import Frame
from fedxai_core.model.rules import Antecedent, Premises
from fedxai_core.queries.gradients import LENGTHS, Gradients, Iterate

# Floors for eigenvalues, as parts of the largest one that noise alone would give. A step divides by
# the cautious one, so as not to overshoot; whitening by the bold one, to reveal more next time.
_CAUTIOUS, _BOLD = 0.8, 0.18
_SMALLEST_CLIP = 1e-9
# Per row. Without it, whitening would stretch the difference of two equal columns without end.
_RIDGE = 1e-4
# Unlisted levels get an effect of their own only if they have this part of the rows.
_COMMON = 0.1


class Descent:
    """A rule base and what is known of its curvature, which `step` improves round by round."""

    def __init__(self, frame: Frame, root: Premises, rows: float, reach: float) -> None:
        """`reach` is where rows are shortened, as a multiple of their usual length."""
        whitening = _directions(frame)
        reach *= math.sqrt(whitening.shape[1])
        consequents = np.zeros((1, frame.width + 1))
        self.iterate = Iterate(frame, root, consequents, whitening, reach, reach / 2)
        self.rows = np.array([rows])
        # Per rule, the inverse of its Gram matrix.
        self.inverses = np.eye(self.iterate.size)[None] / rows
        # The length that a quarter of the gradients exceed.
        self.quartile = self.iterate.clip

    @property
    def fitted(self) -> Fitted:
        return Fitted(self.iterate.premises, self.iterate.consequents, self.rows.round())

    def branch(self, antecedents: list[Antecedent], parents: list[int]) -> None:
        """New rules start from their parents' consequents. The next step must measure Grams."""
        premises = replace(self.iterate.premises, antecedents=tuple(antecedents))
        consequents = self.iterate.consequents[parents]
        self.iterate = replace(self.iterate, premises=premises, consequents=consequents)

    def step(self, name: str, share: float, gram_share: float = 0.0) -> Learner[None]:
        """With one rule, measuring its Gram matrix also whitens the features further."""
        iterate = self.iterate
        sums = yield Ask(Gradients(iterate, gram_share), name, share)
        change = self._measure(sums) if gram_share else np.eye(iterate.size)
        rows = float(self.rows.sum())
        beyond = _beyond(sums.values[1].ravel(), rows)

        gradients, noise = sums.values[0][..., 0], sums.noise[0]
        # James and Stein's factor: a gradient that noise could explain moves nothing.
        trust = (1 - 0.9 * iterate.size * noise**2 / (gradients**2).sum(axis=1).clip(1e-30)).clip(0)
        # A clipped row pulls less than its curvature says.
        pull = 1 - 0.4 * np.interp(1, LENGTHS, beyond) / rows
        moves = np.einsum("rij,rj,r->ri", self.inverses, gradients, trust * iterate.clip / pull)

        back = np.linalg.inv(change)
        self.inverses = back @ self.inverses @ back.T
        self.quartile = max(iterate.clip * _length_with(rows / 4, beyond), _SMALLEST_CLIP)
        self.iterate = replace(
            iterate,
            consequents=iterate.consequents + moves @ iterate.whitening.T,
            whitening=iterate.whitening @ change,
            clip=max(iterate.clip * self._next_clip(sums, beyond, rows), _SMALLEST_CLIP),
        )

    def _measure(self, sums: Sums) -> Floats:
        """Takes in the rows and Gram matrices, and returns the change to the whitening."""
        self.rows = sums.values[2].ravel().clip(max(1, sums.noise[2]))
        grams = (sums.values[3] + sums.values[3].transpose(0, 2, 1)) / 2
        ridge = _RIDGE * self.iterate.whitening.T @ self.iterate.whitening
        spectrum, axes = np.linalg.eigh(grams + self.rows[:, None, None] * ridge)
        edge = sums.noise[3] * math.sqrt(2 * self.iterate.size)
        floored = spectrum.clip(_CAUTIOUS * edge + 1)
        self.inverses = axes / floored[:, None] @ axes.transpose(0, 2, 1)
        if self.iterate.rules > 1:
            return np.eye(self.iterate.size)
        # Eigenvalues that noise could explain are replaced by their mean, in which it cancels.
        hidden = spectrum[0] < edge
        level = max(spectrum[0, hidden].sum() / max(1, hidden.sum()), _BOLD * edge)
        change: Floats = axes[0] / np.sqrt(np.where(hidden, level, spectrum[0]).clip(1) / self.rows)
        return change

    def _next_clip(self, sums: Sums, beyond: Floats, rows: float) -> float:
        """As a multiple of this step's clip.

        Clipping a row costs about as much as a deviation of noise in one coefficient, which sets
        how many rows to clip. But a few far rows that all pull one way cost much more, so the clip
        goes out to them for as long as that keeps the noise small beside the residuals.
        """
        size, rules, noise = self.iterate.size, self.iterate.rules, sums.noise[0]
        balanced = _length_with(min(2.5 * noise * size * rules, rows / 2), beyond)
        middles = np.append(LENGTHS / math.sqrt(2), 2 * LENGTHS[-1])
        residual = math.sqrt(-np.diff([rows, *beyond, 0]) @ middles**2 / (rows * size))
        blur = noise * math.sqrt(size) * rules
        far = _length_with(max(1.5 * blur, 3 * sums.noise[1]), beyond)
        return max(balanced, min(far, 0.07 * residual * rows / blur))


def _directions(frame: Frame) -> Floats:
    """An orthonormal basis of the consequents that the rows can determine.

    A category's indicators add up to 1 on nearly every row, which leaves a direction to the noise.
    Without it the levels' effects average to 0, and an unseen level is predicted as an average one.
    """
    used = frame.deviation > 0
    unit = np.eye(frame.width + 1)
    directions = [unit[:, :1]]
    for index, levels in enumerate(frame.features.levels):
        own = np.flatnonzero(used & (frame.features.owner == index))
        block, shares = unit[:, own + 1], frame.features.mean[own]
        if levels and shares.sum() > 1 - _COMMON:
            block = block @ np.linalg.svd((shares / frame.deviation[own])[None]).Vh[1:].T
        directions.append(block)
    return np.hstack(directions)


def _beyond(counts: Floats, rows: float) -> Floats:
    """How many rows are longer than each of LENGTHS, by the nearest histogram of at most `rows`.

    It is never filled up. If `rows` is too high, by noise or because a client has left, that would
    invent far rows, and the clip would run away after them.
    """
    excess = (np.cumsum(np.sort(counts)[::-1]) - rows) / np.arange(1, len(counts) + 1)
    return np.cumsum((counts - excess.max(initial=0)).clip(0)[::-1])[::-1][1:]


def _length_with(count: float, beyond: Floats) -> float:
    """The length that `count` rows exceed, as a multiple of the clip."""
    place = int(np.searchsorted(-beyond, -count))
    if place in (0, len(beyond)):
        return float(LENGTHS[min(place, len(beyond) - 1)])
    part = (beyond[place - 1] - count) / (beyond[place - 1] - beyond[place])
    return float(LENGTHS[place - 1] * 2**part)
