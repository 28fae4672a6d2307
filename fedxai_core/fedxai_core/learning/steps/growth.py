"""Grown antecedents without noise: split rules where that lowers the error most, then prune."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.learning.steps.antecedents import narrowed, open_sets
from fedxai_core.learning.steps.inquiry import Inquiry
from fedxai_core.learning.steps.ridge import first_best
from fedxai_core.model.rules import Antecedent, Premises
from fedxai_core.queries.consequents import Basis
from fedxai_core.queries.splits import CellGrams, CellRows, first_cells

_LEVELS = 8
_RIDGE = 3.0
# A split that gains little can open the way to one that gains much, so grow past the goal.
_OVERGROWTH = 1.5


@dataclass(frozen=True)
class Split:
    gain: float
    children: tuple[Antecedent, Antecedent]


# Each rule that has been examined, and its best split if it has any.
Tree = dict[Antecedent, Split | None]


def grow(basis: Basis, root: Premises, cost: Floats, floor: int, rules: int) -> Inquiry[Tree]:
    """Each level takes two rounds: the cells' row counts, then the statistics that they allow."""
    tree: Tree = {}
    for _ in range(_LEVELS):
        leaves = _best_first(tree, min(int(rules * _OVERGROWTH), limits.RULES))
        new = tuple(leaf for leaf in leaves if leaf not in tree)
        if not new:
            break
        premises = replace(root, antecedents=new)
        counts = (yield CellRows(basis, premises))[0].round()
        pools = np.array([_pools(root, line, max(1, floor)) for line in counts])
        triangles = yield CellGrams(basis, premises, pools.astype(float))
        for leaf, pool, cells in zip(new, pools, triangles, strict=True):
            tree[leaf] = _best_split(root, leaf, pool, _symmetric(cells, basis.size + 1), cost)
    return tree


def pruned(tree: Tree, rules: int) -> list[tuple[float, tuple[Antecedent, ...]]]:
    """The gains and leaves of the best subtrees, with 1, 2 and so on up to `rules` leaves."""

    def best(node: Antecedent) -> list[tuple[float, tuple[Antecedent, ...]]]:
        found: list[tuple[float, tuple[Antecedent, ...]]] = [(0.0, (node,))]
        if split := tree.get(node):
            left, right = map(best, split.children)
            for size in range(min(len(left) + len(right), rules) - 1):
                options = [
                    (split.gain + left[i][0] + right[size - i][0], left[i][1] + right[size - i][1])
                    for i in range(max(0, size - len(right) + 1), min(size + 1, len(left)))
                ]
                found.append(options[first_best(-np.array([gain for gain, _ in options]), 1e-7)])
        return found

    return best(())


def _best_first(tree: Tree, rules: int) -> list[Antecedent]:
    leaves: list[Antecedent] = [()]
    while len(leaves) < rules:
        splits = [(index, split) for index, leaf in enumerate(leaves) if (split := tree.get(leaf))]
        if not splits:
            break
        index, split = splits[first_best(-np.array([split.gain for _, split in splits]), 1e-7)]
        leaves[index : index + 1] = split.children
    return leaves


def _pools(premises: Premises, counts: Floats, floor: int) -> list[int]:
    """For each cell, the first cell of a pool that has at least `floor` rows.

    A number's pools are runs of neighbouring sets. A category's rare levels are pooled first.
    """
    pools, rows = list(range(len(counts))), counts.tolist()
    for levels, (start, end) in zip(
        premises.features.levels, pairwise(first_cells(premises)), strict=True
    ):
        cells = sorted(range(start, end), key=lambda cell: counts[cell] if levels else cell)
        runs: list[list[int]] = [[]]
        for cell in cells:
            if sum(rows[member] for member in runs[-1]) >= floor:
                runs.append([])
            runs[-1].append(cell)
        if len(runs) > 1 and sum(rows[member] for member in runs[-1]) < floor:
            runs[-2:] = [runs[-2] + runs[-1]]
        for run in runs:
            for cell in run:
                pools[cell] = run[0]
    return pools


def _symmetric(triangles: Floats, size: int) -> Floats:
    left, right = np.triu_indices(size)
    grams = np.empty((len(triangles), size, size))
    grams[:, left, right] = grams[:, right, left] = triangles
    return grams


def _fits(grams: Floats, cost: Floats) -> tuple[Floats, Floats]:
    """Each Gram matrix's ridge solution, and its error by generalised cross-validation."""
    inverse = np.linalg.inv(grams[:, :-1, :-1] + _RIDGE * cost)
    solution = np.einsum("cij,cj->ci", inverse, grams[:, :-1, -1])
    residual = np.c_[-solution, np.ones(len(grams))]
    error = np.einsum("ci,cij,cj->c", residual, grams, residual)
    freedom = np.einsum("cij,cij->c", inverse, grams[:, :-1, :-1])
    return solution, error / (1 - freedom / grams[:, 0, 0]).clip(0.05) ** 2


def _best_split(
    premises: Premises, leaf: Antecedent, pools: Floats, grams: Floats, cost: Floats
) -> Split | None:
    first = first_cells(premises)
    whole = grams[: first[1]].sum(axis=0)
    (solution,), (error,) = _fits(whole[None], cost)
    cuts, sides = [], []
    for index, (start, end) in enumerate(pairwise(first)):
        sets = open_sets(leaf, index, end - start)
        cells = sorted({int(pools[start + member]) for member in sets})
        if premises.features.levels[index]:
            # Levels with like residuals belong on the same side.
            means = grams[cells, 0] @ np.append(-solution, 1) / grams[cells, 0, 0]
            cells = [cells[place] for place in np.argsort(means.round(7), kind="stable")]
        for cut in range(1, len(cells)):
            left = [member for member in sets if pools[start + member] in cells[:cut]]
            cuts.append((index, left, [member for member in sets if member not in left]))
        sides.append(np.cumsum(grams[cells[:-1]], axis=0))
    if not cuts:
        return None
    lefts = np.concatenate(sides)
    errors = _fits(lefts, cost)[1] + _fits(whole - lefts, cost)[1]
    best = first_best(errors, 1e-7)
    index, left, right = cuts[best]
    return Split(error - errors[best], (narrowed(leaf, index, left), narrowed(leaf, index, right)))
