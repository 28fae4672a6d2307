"""What the aggregator knows of the cells in `queries.splits`: their sums, pools and positions."""

import math
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.queries.splits import GRAM_WEIGHT, Cells

# A number mostly has one value if this part of the rows hold it.
_MOSTLY = 0.4


@dataclass(frozen=True)
class CellSums:
    """Per cell, or per side: Gram matrices, gradients (outputs, size), squared residuals, persons,
    and the variance of the noise on each gradient's coordinates."""

    grams: Floats
    gradients: Floats
    squares: Floats
    persons: Floats
    noise: Floats

    @classmethod
    def of(cls, cells: Cells, values: Floats, persons: Floats | None, noise: float) -> "CellSums":
        """From one rule's part of an answer. With noise, the Gram matrices count the persons."""
        size = cells.iterate.size
        entries = math.comb(size + 1, 2)
        grams = symmetric(values[:, :entries]) / (GRAM_WEIGHT if noise else 1)
        gradients = values[:, entries : cells.width].reshape(len(values), -1, size)
        behind = grams[:, 0, 0] if persons is None else persons
        return cls(grams, gradients, values[:, -1], behind, np.full((len(values), size), noise**2))

    def over(self, members: Floats) -> "CellSums":
        """Added up over the cells that each line of `members` marks."""
        return CellSums(*(np.tensordot(members, part, 1) for part in vars(self).values()))

    def with_column(self, values: Floats) -> "CellSums":
        """With one more column, which has one of `values` throughout each cell."""
        size = self.grams.shape[1]
        back = np.tile(np.eye(size, size + 1), (len(values), 1, 1))
        back[:, 0, -1] = values
        grams, noise = back.swapaxes(1, 2) @ self.grams @ back, self.noise[:, None] @ back**2
        return CellSums(grams, self.gradients @ back, self.squares, self.persons, noise[:, 0])


def symmetric(triangles: Floats) -> Floats:
    """The matrices whose upper triangles lie along the last axis."""
    size = math.isqrt(2 * triangles.shape[-1])
    places = np.zeros((size, size), np.int64)
    places[np.triu_indices(size)] = np.arange(triangles.shape[-1])
    return triangles.take(np.maximum(places, places.T), axis=-1)


def pooled(cells: Cells, persons: Floats, floor: int) -> Ints:
    """For each cell, the first cell of a pool that has at least `floor` persons.

    A number's pools are runs of neighbouring sets. A category's rare levels are pooled first.
    """
    pools, counts = np.arange(len(persons)), persons.tolist()
    for index, start, end in cells.spans:
        levels = cells.premises.features.levels[index]
        runs: list[list[int]] = [[]]
        for cell in sorted(range(start, end), key=lambda cell: counts[cell] if levels else cell):
            if sum(counts[member] for member in runs[-1]) >= floor:
                runs.append([])
            runs[-1].append(cell)
        if len(runs) > 1 and sum(counts[member] for member in runs[-1]) < floor:
            runs[-2:] = [runs[-2] + runs[-1]]
        for run in runs:
            pools[run] = run[0]
    return pools


def positions(cells: Cells, scale: Scale) -> Floats:
    """Per cell, the mean of its number in standard units; 0 for a level or a blank."""
    found, features = np.zeros(cells.shape[1]), scale.frame.features
    for index, start, end in cells.spans:
        partition, place = cells.premises.partitions[index], features.first[index]
        if partition and (span := features.ranges[index]) and scale.frame.deviation[place]:
            values, weights = scale.marginals[index].sample()
            best = partition.best(values)
            standard = (values.clip(span.low, span.high) - features.mean[place]) * weights
            totals, shares = (np.bincount(best, w, end - start) for w in (standard, weights))
            found[start:end] = totals / shares.clip(1e-9) / scale.frame.deviation[place]
    return found


def usual_steps(scale: Scale) -> Floats:
    """For each used feature that mostly has one value, how far its others usually lie from that
    one, in standard units. It is 0 for the rest."""
    frame = scale.frame
    steps = frame.features.indicators.astype(float)
    for marginal, place in zip(scale.marginals, frame.features.first[:-1], strict=False):
        if marginal.rest:
            values, weights = marginal.sample()
            values = values.clip(marginal.floor, marginal.ceiling)
            distinct, which = np.unique(values, return_inverse=True)
            shares = np.bincount(which, weights)
            if shares.max() > _MOSTLY and len(distinct) > 1:
                others = values[which != shares.argmax()]
                steps[place] = np.median(np.abs(others - distinct[shares.argmax()]))
    standard: Floats = steps[frame.used] / frame.deviation[frame.used]
    return standard
