"""Where to clip rows and gradients. Gradients follow a noised histogram of their lengths.

Raising a clip C by dC adds noise * sqrt(k) * dC of error to a sum of k coordinates. It removes
dC of bias for each row beyond C, of which about 1 / sqrt(k) points the same way. The two balance
when about noise * k rows lie beyond C (Amin, Kulesza, Munoz Medina and Vassilvitskii 2019).
"""

import math
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.queries.derivatives import LENGTHS

_MIDDLES = np.append(LENGTHS / math.sqrt(2), 2 * LENGTHS[-1])


@dataclass(frozen=True)
class Lengths:
    """The `counts` of `rows` in each bin. Lengths are in units of the clip."""

    counts: Floats
    noise: float
    rows: float

    @classmethod
    def of(cls, noised: Floats, noise: float, rows: float) -> "Lengths":
        """The nearest histogram of at most `rows`.

        Only its first bin is filled up. If `rows` is too high, by noise or because a client has
        left, filling the others would invent far rows, and the clip would run away after them.
        """
        # So would noise in the far bins. Past the last that stands out, only the next one counts.
        last = np.flatnonzero(noised >= min(3 * noise, noised.max()))[-1]
        noised = np.where(np.arange(len(noised)) <= last + (noised > noise), noised, 0)
        excess = (np.cumsum(np.sort(noised)[::-1]) - rows) / np.arange(1, len(noised) + 1)
        counts = (noised - excess.max(initial=0)).clip(0)
        counts[0] += rows - counts.sum()
        return cls(counts, noise, rows)

    @property
    def slope(self) -> float:
        """How much of the Gram matrix acts on the clipped gradient. A clipped row has no slope,
        but regains it as its residual shrinks, so it counts as half."""
        return 1 - float(self.counts[_MIDDLES > 1].sum()) / (2 * self.rows)

    def mean_square(self, most: float = math.inf) -> float:
        """Of the lengths, each taken as at most `most`. Far bins count only above the noise."""
        counts = np.where(most < _MIDDLES, self.counts, self.counts - self.noise * (_MIDDLES > 1))
        return float(counts.clip(0) @ _MIDDLES.clip(0, most) ** 2 / self.rows)

    def exceeded_by(self, count: float) -> float:
        """The length that `count` rows exceed."""
        beyond = np.cumsum(self.counts[::-1])[::-1][1:]
        place = int(np.searchsorted(-beyond, -count))
        if place in (0, len(beyond)):
            return float(LENGTHS[min(place, len(beyond) - 1)])
        part = (beyond[place - 1] - count) / (beyond[place - 1] - beyond[place])
        return float(LENGTHS[place - 1] * 2**part)

    def next_clip(self, noise: float, size: int, groups: int) -> float:
        """For `groups` sums of `size` coordinates, each with `noise`.

        A few far rows that all pull one way cost more than the balance assumes. So the clip goes
        out to them for as long as the noise adds under a twentieth to the residuals' deviation.
        """
        balanced = self.exceeded_by(min(max(noise * size * groups, self.noise), self.rows / 2))
        blur = noise * math.sqrt(size) * groups
        far = self.exceeded_by(max(blur, 3 * self.noise))
        affordable = 0.05 * math.sqrt(self.mean_square() / size) * self.rows / blur
        return max(balanced, min(far, affordable))


def gram_radius(size: int, rows: float, noise: float) -> float:
    """For a Gram matrix of `size` whitened columns of `rows`, with `noise` per unit of bound.

    Shortening rows lowers the noise, but takes the fit away from the least deviance. So the radius
    grows with the mean eigenvalue over the noise's edge.
    """
    edge = noise * size * math.sqrt(2 * size)
    return math.sqrt(size * min(25, max(1, rows / edge) ** (2 / 3)))


def level_clip(size: int, rows: float, noise: float, unit: Floats) -> float:
    """For the gradients of a category whose outputs have the curvatures `unit`.

    It is near the longest that a usual row can have: the largest at which a quarter of the budget,
    with `noise` on the whole, would add a third to the variance from sampling.
    """
    longest = math.sqrt(size * min(2, len(unit)) / unit.mean())
    return min(max(math.sqrt(rows / 12) / noise, 0.6 * longest), 3 * longest)
