"""A prior under which rules resemble their relatives, with sizes that the rows choose.

Each node of the tree of splits changes its parent's consequent by a normal vector of covariance S,
and the root changes the linear model's. S is a sum of t a a' over directions a: the node's level,
uncorrelated slopes with one size t for all, and each feature's slope with a size of its own. Slopes
turn about the node's mean row. One sweep up the tree and one down give the exact posterior:

    up      P' = (I + P S)^-1 P,  h' = (I + P S)^-1 h     for a node's precision P and shift h
    down    q = h' - P' w_parent,  w = w_parent + S q,  Q = P' - P' Cov(w_parent) P'

The evidence is greatest where each size is multiplied by sum (a'q)^2 / sum a'Q a (MacKay, Bayesian
interpolation, 1992). So a feature whose slope is the same everywhere loses its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Bools, Floats, Ints
from fedxai_core.learning.steps.evidence import Likelihood
from fedxai_core.learning.steps.growth import whitened
from fedxai_core.learning.steps.tree import Path

_FIRST_PASSES, _LATER_PASSES = 6, 2
# The slopes' sizes start at this part of the residuals' variance in all, and each is pulled
# towards where it stands as if by this many well-determined weights.
_GUESS, _PULL = 0.3, 0.1
# A node's change shrinks with this power of its share of the rows.
_DECAY = 0.35
# A rule's fringe counts this much at most, and for no more than so many rows per column.
_FRINGE_WEIGHT, _FRINGE_ROWS = 0.7, 5
# The fringes hold the slopes back too, so with them the sizes are widened by this factor.
_WIDENING = 10


@dataclass(frozen=True)
class Fringe:
    """Per rule, the Gram matrix and the gradient (outputs, size) of the rows that it fires on but
    does not win. With the `rows` of all rules, they are put on the likelihood's scale. `trust` is
    how much each rule's own rows count."""

    grams: Floats
    gradients: Floats
    rows: float
    trust: Floats


class Hierarchy:
    """The estimate for `Solver.step`, over rules with these `paths`.

    Rules correct `base` (outputs, size) in `columns`, whose Gram matrix per row is `gram`. A rule
    learns nothing about a column that is not `free` (rules, columns) in it. `variance` is that of
    the linear model's residuals in the scores' units. A rule with few rows takes its slopes partly
    from its `fringe`, which is what makes them hold up to its edges.

    Afterwards `precision` (outputs, rules, columns, columns) says how firmly the rows hold each
    correction, and `freedom` is the number of weights in effect.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        base: Floats,
        columns: Ints,
        gram: Floats,
        free: Bools,
        variance: float,
        fringe: Fringe | None = None,
    ) -> None:
        self._base, self._columns, self._free, self._fringe = base, columns, free, fringe
        prefixes = {path[:depth] for path in paths for depth in range(len(path) + 1)}
        ordered = sorted(prefixes, key=lambda path: (len(path), path))
        nodes = {path: place for place, path in enumerate(ordered)}
        self._leaves = np.array([nodes[path] for path in paths])
        self._parent = np.array([nodes[path[:-1]] for path in nodes])
        depths = np.array([len(path) for path in nodes])
        self._levels = [np.flatnonzero(depths == depth) for depth in range(depths.max() + 1)]
        self._below = np.array([[path[: len(node)] == node for path in paths] for node in nodes])
        size = len(columns)
        self._directions = np.hstack([whitened(np.eye(size), gram), np.eye(size)[:, 1:]])
        group = np.r_[0, np.ones(size - 1, np.int64), np.arange(2, size + 1)]
        # The root has sizes of its own, since its change is of another kind.
        self._group = np.vstack([size + 1 + group.clip(max=2), np.tile(group, (len(nodes) - 1, 1))])
        self._sizes = np.full(size + 4, _GUESS * variance / size)
        self._sizes[[0, size + 1]] = variance
        self._passes = _FIRST_PASSES
        self.precision, self.freedom = np.zeros(0), 0.0

    def __call__(self, likelihood: Likelihood) -> Floats:
        columns = self._columns
        pull = likelihood.shift - np.einsum("ogij,oj->ogi", likelihood.precision, self._base)
        precision = likelihood.precision[..., columns, :][..., columns]
        self.precision, pull = _held(precision, pull[..., columns], self._free)
        totals = self.precision[..., 0, 0]
        if self._fringe:
            trust = self._fringe.trust[:, None]
            self.precision, pull = self.precision * trust[..., None], pull * trust

        firsts = self._below @ self.precision[:, :, 0].sum(axis=0)
        directions = np.tile(self._directions, (len(firsts), 1, 1))
        directions[:, 0, 1:] = -(firsts[:, 1:] / firsts[:, :1]) @ self._directions[1:, 1:]
        directions *= ((firsts[:, 0] / firsts[0, 0]) ** _DECAY)[:, None, None]
        for _ in range(self._passes):
            parts = self._evidence(pull, directions, 1.0)[1:]
            found, wanted = (np.bincount(self._group.ravel(), p, len(self._sizes)) for p in parts)
            self._sizes *= (found + _PULL) / (wanted + _PULL)
        if self._fringe:
            pull = pull + self._borrow(self._fringe, totals)
        weights, _, determined = self._evidence(pull, directions, _WIDENING if self._fringe else 1)
        self._passes, self.freedom = _LATER_PASSES, float(determined.sum())
        result = np.repeat(self._base[:, None], len(self._leaves), axis=1)
        result[..., columns] += weights[..., 0][:, self._leaves]
        return result

    def _borrow(self, fringe: Fringe, totals: Floats) -> Floats:
        """Adds the fringes to `precision`, and returns their pull. They speak of slopes only."""
        per_row = totals.sum(axis=1, keepdims=True) / fringe.rows
        most = _FRINGE_ROWS * len(self._columns) * per_row / totals
        weight = (per_row * np.minimum(_FRINGE_WEIGHT, most) * fringe.trust.min())[..., None]
        sums = fringe.grams * weight[..., None], fringe.gradients.swapaxes(0, 1) * weight
        grams, pull = _held(*sums, self._free)
        between, level = _held(*sums, np.zeros_like(self._free))
        self.precision = self.precision + grams - between
        return pull - level

    def _evidence(
        self, pull: Floats, directions: Floats, widening: float
    ) -> tuple[Floats, Floats, Floats]:
        """The posterior mean; and t (a'q)^2 and t a'Q a for each direction of each node."""
        sizes = self._sizes[self._group] * widening
        covariance = directions * sizes[:, None] @ directions.swapaxes(1, 2)
        weights, scores, information = self._posterior(pull, covariance)
        found = ((scores.swapaxes(-1, -2) @ directions)[..., 0, :] ** 2).sum(axis=0)
        wanted = (information.sum(axis=0) @ directions * directions).sum(axis=1).clip(0)
        return weights, (sizes * found).ravel(), (sizes * wanted).ravel()

    def _posterior(self, pull: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats]:
        """w, q and Q, per output and node."""
        outputs, _, size = pull.shape
        shape = outputs, len(self._parent), size
        # Each node's precision, with its shift as one more column.
        messages, keeps = np.zeros((*shape, size + 1)), np.zeros((*shape, size))
        messages[:, self._leaves] = np.concatenate([self.precision, pull[..., None]], axis=-1)
        for nodes in self._levels[::-1]:
            own = messages[:, nodes]
            keeps[:, nodes] = np.linalg.inv(np.eye(size) + own[..., :-1] @ covariance[nodes])
            messages[:, nodes] = own = keeps[:, nodes] @ own
            for place, node in enumerate(nodes[nodes > 0]):
                messages[:, self._parent[node]] += own[:, place]
        weights, scores = np.zeros((2, *shape, 1))
        doubts, information = np.zeros((2, *shape, size))
        for nodes in self._levels:
            precision, shift = messages[:, nodes, :, :-1], messages[:, nodes, :, -1:]
            above, doubt = weights[:, self._parent[nodes]], doubts[:, self._parent[nodes]]
            scores[:, nodes] = shift - precision @ above
            weights[:, nodes] = above + covariance[nodes] @ scores[:, nodes]
            information[:, nodes] = precision - precision @ doubt @ precision
            keep = keeps[:, nodes]
            doubts[:, nodes] = keep.swapaxes(-1, -2) @ (doubt @ keep + covariance[nodes])
        return weights, scores, information


def _held(precision: Floats, pull: Floats, free: Bools) -> tuple[Floats, Floats]:
    """The likelihood if each column that is not free had its rule's mean in all the rule's rows."""
    first = precision[..., 0]
    mean = first / first[..., :1].clip(1e-300)
    between, level = first[..., None] * mean[..., None, :], mean * pull[..., :1]
    both = free[:, :, None] & free[:, None]
    return np.where(both, precision, between), np.where(free, pull, level)
