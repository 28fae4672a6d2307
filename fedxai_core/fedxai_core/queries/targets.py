"""How far the target reaches, and how candidate models compare on it."""

from itertools import pairwise

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array
from fedxai_core.errors import require
from fedxai_core.model.file import Predictor
from fedxai_core.queries.base import Block, Factors, RowQuery
from fedxai_core.queries.derivatives import Fence
from fedxai_core.schema import Rows

_MOST_EDGES = 256
_MOST_CANDIDATES = 4


class Distances(RowQuery, frozen=True):
    """A histogram of the targets' distances from `centre`, with a bin beyond each outer edge."""

    centre: float
    edges: Array

    def __post_init__(self) -> None:
        require(self.edges.ndim == 1 and (np.diff(self.edges) > 0).all(), "edges must rise")
        limits.check(len(self.edges), _MOST_EDGES, "edges")

    def blocks(self) -> tuple[Block, ...]:
        return (Block((len(self.edges) + 1, 1, 1)),)

    def factors(self, rows: Rows) -> list[Factors]:
        return [Factors(group=np.searchsorted(self.edges, np.abs(rows.y - self.centre)))]


class Contest(RowQuery, frozen=True):
    """Each candidate's residuals; each one's curvatures; and, for each but the last, its deviance
    less the next one's. A row's terms are bounded by `clips`, `sizes` and `caps` in turn."""

    candidates: tuple[Predictor, ...]
    clips: tuple[float, ...]
    sizes: tuple[float, ...]
    caps: tuple[float, ...]
    fence: Fence | None = None

    def __post_init__(self) -> None:
        count = len(self.candidates)
        limits.check(count, _MOST_CANDIDATES, "candidates")
        fits = len(self.clips) == len(self.sizes) == len(self.caps) + 1 == count
        require(fits, "each candidate needs a clip, a size and a cap")
        require(len({one.loss.outputs for one in self.candidates}) == 1, "the outcomes differ")

    def blocks(self) -> tuple[Block, ...]:
        shape = (1, self.candidates[0].loss.outputs, 1)
        residuals = [Block(shape, clip) for clip in self.clips]
        weights = [Block(shape, size, share=0.1) for size in self.sizes]
        # The richer two candidates are, the closer they come.
        gains = [Block((1, 1, 1), cap, share=2.0 * 3**place) for place, cap in enumerate(self.caps)]
        return *residuals, *weights, *gains

    def factors(self, rows: Rows) -> list[Factors]:
        residuals, curvatures, deviances = [], [], []
        for candidate in self.candidates:
            loss, scores = candidate.loss, candidate.scores(rows.x)
            expected = loss.expected(scores, rows)
            residuals.append(loss.observed(rows) - expected)
            curvatures.append(loss.curvature(expected))
            deviances.append(loss.values(scores, rows)[:, None])
        gains = [a - b for a, b in pairwise(deviances)]
        group = np.where(self.fence.inside(rows), 0, -1) if self.fence else None
        return [Factors(terms, group=group) for terms in (*residuals, *curvatures, *gains)]
