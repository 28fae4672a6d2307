"""The best split of one rule, from the sums of its cells.

A side with Gram matrix H and gradient g gets the ridge correction b = A g, with A = (H + ridge)^-1.
On fresh rows that lowers the deviance by about

    2 b'g - b'H b - 2 trace(A Cov(g)),

which is Stein's unbiased estimate (Efron 2004, doi:10.1198/016214504000000692). Cov(g) is the
residuals' variance times H from the sampling of rows, plus the noise. A split's gain is what its
two sides gain over the whole rule. Deviance is in units of the linear model's dispersion.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.steps.antecedents import narrowed, open_sets
from fedxai_core.learning.steps.cells import CellSums
from fedxai_core.model.premises import Antecedent
from fedxai_core.queries.splits import GRAM_WEIGHT, Cells

# Gains that differ by less than this part are a tie, so that rounding never settles one.
_TIE = 1e-6
# In rows: how firmly a side's slopes are held to the whole rule's. With noise, each unit of the
# noise's variance per row holds all its weights by twice as much again.
_RIDGE = 2.5


@dataclass(frozen=True)
class Split:
    """`moves` corrects the weights of each child, in the cells' columns (2, outputs, size)."""

    gain: float
    input: int
    children: tuple[Antecedent, Antecedent]
    moves: Floats


@dataclass(frozen=True)
class Floor:
    """A side gets no coefficient of its own for a feature in which few persons differ from the
    rest, so a split must not count on one.

    `slopes` (features, size) turns a correction into the features' slopes. A feature's squared
    distances from a side's mean must add up to `least`, or its slope is corrected by `undo`
    (outputs, features), which takes it back to the linear model's.
    """

    slopes: Floats
    least: Floats
    undo: Floats

    def penalty(self, grams: Floats, start: Floats) -> tuple[Floats, Floats]:
        """What to add to each side's Gram matrix and gradient, for a step from `start`."""
        features = np.linalg.pinv(self.slopes)[1:]
        first = grams[..., 0, 1:] @ features
        spread = (grams[..., 1:, 1:] @ features * features).sum(axis=-2)
        lacking = spread - first**2 / grams[..., :1, 0].clip(1e-9) < self.least
        stiff = self.slopes * (100 * self.least * lacking)[..., None]
        return self.slopes.T @ stiff, (self.undo - start @ self.slopes.T) @ stiff


@dataclass(frozen=True)
class Judge:
    """A side needs `fewest` persons. `repeats` rows make one independent row. `chance` is the
    logarithm of the number of splits on offer."""

    cells: Cells
    fewest: float
    repeats: float
    chance: float
    floor: Floor | None = None

    def splits(self, rule: Antecedent, sums: CellSums, pools: Ints) -> list[Split]:
        """The best split of `rule` on each input that has one. `pools` names the cell that holds
        each cell's sums."""
        inputs, lefts = [], []
        wholes: list[Floats] = []
        for index, start, end in self.cells.spans:
            cells = start + np.array(open_sets(rule, index, end - start), np.int64)
            whole = np.zeros(len(pools))
            whole[pools[cells]] = 1
            for left in self._cuts(index, sums, np.unique(pools[cells]), start):
                inputs.append((index, start, cells, len(wholes)))
                lefts.append(np.zeros(len(pools)))
                lefts[-1][left] = 1
            wholes.append(whole)
        if not lefts:
            return []
        whole, left = np.array(wholes), np.array(lefts)
        parent = np.array([place for *_, place in inputs])
        members = np.stack([left, whole[parent] - left])
        fits = np.flatnonzero((members @ sums.persons >= self.fewest).all(axis=0))
        if not len(fits):
            return []

        parents, parent = sums.over(whole), parent[fits]
        base = self._fit(parents, np.zeros_like(parents.gradients))[0]
        moves, gains = self._fit(sums.over(members[:, fits]), base[parent])
        gains = gains.sum(axis=0) - self._fit(parents, base)[1][parent]
        found = []
        for place in np.unique(parent):
            best = first_best(np.where(parent == place, gains, -np.inf))
            index, start, cells, _ = inputs[fits[best]]
            on_left = left[fits[best], pools[cells]] > 0
            # The child with the lowest set comes first.
            order = [0, 1] if on_left[0] else [1, 0]
            sides = on_left == on_left[0], on_left != on_left[0]
            first, second = (narrowed(rule, index, (cells[s] - start).tolist()) for s in sides)
            found.append(Split(float(gains[best]), index, (first, second), moves[order, best]))
        return found

    def _cuts(self, index: int, sums: CellSums, cells: Ints, start: int) -> Iterator[Ints]:
        """The cells on one side of each split. A number's crisp sets may join either end."""
        partition = self.cells.premises.partitions[index]
        if partition is None and len(cells) > 2:
            # Levels whose gradients are alike belong together (Fisher 1958).
            counts = sums.grams[cells, 0, 0].clip(self.fewest / 4)[:, None]
            means = sums.gradients[cells].reshape(len(cells), -1) / counts
            means -= (counts * means).sum(axis=0) / counts.sum()
            along = means @ np.linalg.svd(means * np.sqrt(counts), full_matrices=False).Vh[0]
            cells = cells[np.argsort((along * np.sign(along[0])).round(7), kind="stable")]
        yield from (cells[:cut] for cut in range(1, len(cells)))
        if partition:
            crisp, fuzzy = (cells[(cells - start < partition.sets) == kind] for kind in (0, 1))
            for count in range(1, len(crisp) + 1):
                ends = range(int(count == len(crisp)), len(fuzzy))
                yield from (np.r_[crisp[:count], fuzzy[:cut]] for cut in ends)

    def _fit(self, sums: CellSums, start: Floats) -> tuple[Floats, Floats]:
        """The corrections, shrunk towards `start`, and what they gain over it."""
        grams, noise, size = sums.grams, sums.noise, sums.grams.shape[-1]
        noised = bool(noise.any())
        if noised:
            spectrum, axes = np.linalg.eigh(grams)
            # An eigenvalue that noise could explain would make a gain of the gradient's noise.
            edge = np.sqrt(size * noise[..., :1]) / GRAM_WEIGHT
            grams = axes * np.maximum(spectrum, edge)[..., None, :] @ axes.swapaxes(-1, -2)
        rows = grams[..., 0, 0].clip(1e-9)
        ridge = np.multiply.outer(2 * _RIDGE * noise[..., 0] / rows, np.ones(size))
        ridge[..., 1:] += _RIDGE * self.repeats
        stiffness, pull = self.floor.penalty(grams, start) if self.floor else (0.0, 0.0)
        inverses = np.linalg.inv(grams + stiffness + (ridge[..., None] + 1e-3) * np.eye(size))
        gradients = sums.gradients - start @ grams
        moves = (gradients + pull) @ inverses
        explained = _dot(2 * gradients - moves @ grams, moves)
        outputs, freedom = gradients.shape[-2], _dot(inverses, grams) * self.repeats
        if noised:
            # The best of many splits owes more to the noise than the average one does.
            blur = np.einsum("...ii,...i->...", inverses, noise) * max(1, 0.6 * self.chance)
            return start + moves, explained - 2 * outputs * (freedom + blur)
        left, count = sums.squares, sums.persons.clip(1e-9)
        if self.cells.iterate.loss.outcome == "number":
            left = (left - _dot(sums.gradients + gradients, start) - explained).clip(0)
            count = rows
        # As in generalised cross-validation, which allows for sides with few rows to spare.
        optimism = left / rows * count * ((1 - freedom / count).clip(0.05) ** -2 - 1)
        return start + moves, explained - optimism


def _dot(left: Floats, right: Floats) -> Floats:
    products: Floats = np.einsum("...ij,...ij->...", left, right)
    return products


def first_best(gains: Floats) -> int:
    """The first of the greatest gains."""
    most = gains.max()
    return int(np.argmax(gains >= most - _TIE * (abs(most) + 1)))
