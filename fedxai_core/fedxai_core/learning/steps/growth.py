"""Grown antecedents: split the rules that gain most, one level of the tree per round, then prune.

Each new rule starts from its parent's consequent, corrected by the sums that split it. An exact
job judges splits on the strongest features. Noise would swamp so many sums, so a private job judges
them on the linear model's score and on where each set lies, and on features only as rows allow.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.splitting import Floor, Judge, Split, Sums, first_best
from fedxai_core.learning.steps.tune import T
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.premises import Antecedent, Premises
from fedxai_core.queries.sampling import LOTS
from fedxai_core.queries.splits import (
    GRAM_WEIGHT,
    CellGradients,
    CellGrams,
    CellPersons,
    Cells,
    spans,
)

STEP = "grow rules"

# The way from the root to a rule: which child is taken at each split.
Path = tuple[int, ...]
Tree = dict[Path, Antecedent]

# More rows than this barely change the antecedents.
SEARCH_ROWS = 60_000
# An exact search looks at this many cells of a rule, and at this many sums in each.
_MOST_CELLS, _MOST_SUMS = 160, 160
# Per row, in standard units. Without it, whitening would stretch the difference of two like
# columns without end.
_RIDGE = 0.01


@dataclass
class _Node:
    """`persons` counts each cell, where that is known. `split` is the best one, once `seen`."""

    antecedent: Antecedent
    weights: Floats
    persons: Floats | None = None
    seen: bool = False
    split: Split | None = None
    children: list["_Node"] = field(default_factory=list)


def lots_to_search(solver: Solver) -> int:
    """Equal rows share a lot, so it takes more of them where rows repeat."""
    lots = math.ceil(LOTS * SEARCH_ROWS * solver.repeats / solver.scale.row_limit)
    return lots if 2 * lots <= LOTS and not solver.noise else LOTS


def correlations(solver: Solver) -> Floats:
    """The linear model's Gram matrix per row."""
    gram = np.linalg.inv(solver.whitening @ solver.inverses[0] @ solver.whitening.T)
    per_row: Floats = gram / gram[0, 0]
    return per_row


def whitened(directions: Floats, gram: Floats) -> Floats:
    """Uncorrelated combinations of `directions` (size, count). The first stays the constant."""
    matrix = directions.T @ gram @ directions
    matrix[1:, 1:] += T["wridge"] * np.eye(len(matrix) - 1)
    return directions @ np.linalg.inv(np.linalg.cholesky(matrix)).T


class Growth:
    """Grows up to `rules` rules on the sets of `root`, from the linear model in `solver`."""

    def __init__(self, solver: Solver, root: Premises, rules: int, floor: int) -> None:
        self._solver, self._root, self._rules, self._floor = solver, root, rules, max(1, floor)
        self._frame, self._lots = solver.scale.frame, lots_to_search(solver)
        self._tree = _Node((), solver.weights[:, 0])
        self._owner = self._frame.features.owner[self._frame.used]
        self._inputs = [int(index) for index in np.unique(self._owner) if root.sizes[index] > 1]
        self.gram = correlations(solver)
        rows = solver.scale.rows * self._lots / LOTS
        slopes = solver.weights[:, 0, 1:] * np.sqrt(solver.target.unit)[:, None]
        self._effects = rows * (slopes**2).sum(axis=0) / solver.deviation**2
        self._gains = np.zeros(len(root.sizes))
        # A correction of 1 in the cells' sums, in each output's scores.
        unit = solver.target.unit[:, None]
        self._unit = solver.deviation * math.sqrt(unit.mean()) / unit / min(2, len(unit)) ** 0.5

    def strongest(self, count: int) -> Ints:
        """The constant and then the columns that weigh most, in the linear model and in splits."""
        shares = np.bincount(self._owner)[self._owner] ** -0.5
        weight = self._effects + T["gw"] * self._gains[self._owner] * shares
        order = np.argsort(-np.log1p(weight).round(5), kind="stable")
        return np.append(0, 1 + np.sort(order[: count - 1]))

    def run(self, rounds: int, share: float) -> Learner[Tree]:
        """The rules, after at most `rounds` rounds, for `share` of the budget."""
        if self._inputs and self._solver.noise:
            yield from self._noised(rounds, share)
        elif self._inputs:
            yield from self._exact(rounds)
        # The best of many splits gains about twice their number's logarithm by chance alone.
        cuts = sum(self._root.sizes[index] - 1 for index in self._inputs)
        variance = 1.0 if self._solver.noise else self._variance
        toll = (
            T["ntoll" if self._solver.noise else "toll"]
            * math.log(1 + cuts)
            * self._solver.repeats
            * variance
        )
        subtrees = _subtrees(self._tree, (), self._rules)
        gains = np.array([gain - toll * splits for splits, (gain, _) in enumerate(subtrees)])
        return subtrees[first_best(gains)][1]

    @property
    def _variance(self) -> float:
        """That of the residuals under the rules, as a part of the linear model's."""
        if self._solver.loss.outcome != "number":
            return 1.0
        gain = max(gain for gain, _ in _subtrees(self._tree, (), self._rules))
        return max(1e-3, 1 - gain / (self._solver.rows.sum() * self._lots / LOTS))

    def _exact(self, rounds: int) -> Learner[None]:
        outputs, size = self._solver.loss.outputs, self._frame.size
        most = max(m for m in range(2, 32) if m == 2 or m * (m + 1) / 2 + m * outputs <= _MOST_SUMS)
        if size > most or sum(self._root.sizes[index] for index in self._inputs) > _MOST_CELLS:
            yield from self._level([_Node((), self._tree.weights)], self._coarse(2), 0.0, False)
            self._narrow(len(self._inputs))
            rounds -= 2
        basis = whitened(np.eye(size)[:, self.strongest(most)], self.gram)
        for left in reversed(range(max(2, rounds - 1))):
            # A split that gains little can open the way to one that gains much.
            if not (nodes := self._open(min(int(T["over"] * self._rules), limits.RULES))):
                break
            yield from self._level(nodes, basis, 0.0, paired=left > 0)

    def _noised(self, rounds: int, share: float) -> Learner[None]:
        room = self._solver.scale.rows / self._solver.noise
        basis = self._coarse(int(np.clip(math.sqrt(room) / T["mroom"], 2, 4)))
        parts = T["rise"] ** np.arange(
            min(max(2, rounds), math.ceil(math.log2(self._rules)) + T["xl"])
        )
        for done, part in enumerate((share * parts / parts.sum()).tolist()):
            if not (nodes := self._open(self._rules)):
                break
            yield from self._level(nodes, basis, part, False)
            self._solver.spent += part
            if not done:
                self._narrow(T["ninputs"])

    def _coarse(self, count: int) -> Floats:
        """Up to `count` columns: the constant, the linear score, and the strongest features."""
        unit, slopes = (
            np.eye(self._frame.size),
            self._tree.weights * (np.arange(self._frame.size) > 0),
        )
        # With several outputs, the score along which they differ most.
        score = np.linalg.eigh(slopes @ self.gram @ slopes.T)[1][:, -1] @ slopes
        score *= np.sign(score.sum()) / math.sqrt(max(score @ self.gram @ score, 1e-300))
        others = self.strongest(min(count, len(unit)) - 1)[1:]
        return whitened(np.column_stack([unit[0], score, unit[:, others]]), self.gram)

    def _narrow(self, most: int) -> None:
        """Keeps the inputs that weigh most, for as long as their cells fit."""
        weight = np.bincount(self._owner, self._effects, len(self._gains)) + T["gw"] * self._gains
        ranked = sorted(self._inputs, key=lambda index: -round(math.log1p(weight[index]), 5))
        cells = np.cumsum([self._root.sizes[index] for index in ranked[:most]])
        self._inputs = sorted(ranked[: max(1, int((cells <= _MOST_CELLS).sum()))])

    def _open(self, rules: int) -> list[_Node]:
        """The rules yet to be seen, in the tree of `rules` rules that takes the best splits."""
        leaves = [self._tree]
        while len(leaves) < rules and (ready := [leaf for leaf in leaves if leaf.split]):
            best = ready[first_best(np.array([leaf.split.gain for leaf in ready if leaf.split]))]
            leaves = [leaf for leaf in leaves if leaf is not best] + best.children
        return [leaf for leaf in leaves if not leaf.seen]

    def _level(
        self, nodes: list[_Node], basis: Floats, share: float, paired: bool
    ) -> Learner[None]:
        """Finds each node's best split, judged on the columns of `basis`."""
        solver, scale = self._solver, self._solver.scale
        premises = replace(self._root, antecedents=tuple(node.antecedent for node in nodes))
        iterate = replace(
            solver.iterate,
            design=LocalLinear(self._frame, premises),
            weights=np.stack([node.weights for node in nodes], axis=1),
            whitening=basis,
            clip=solver.deviation,
        )
        cells = Cells(iterate, tuple(self._inputs), self._lots)
        pools = np.tile(np.arange(cells.shape[1]), (len(nodes), 1))
        if solver.noise:
            rare = solver.target.heavy or solver.loss.outcome != "number"
            bound = (
                T["cb"] * math.sqrt(basis.shape[1] * solver.loss.outputs) * (1 + T["rare"] * rare)
            )
            sums = yield scale.ask(CellGradients(cells, bound), STEP, share)
            fewest = max(
                T["few"] * sums.noise[0] / GRAM_WEIGHT, scale.rows / (T["bal"] * self._rules)
            )
        else:
            if nodes[0].persons is None:
                counted = yield scale.ask(CellPersons(cells), STEP)
                nodes[0].persons = counted.values[0][0, 0].round(6)
            pools = np.array([_pools(cells, node.persons, self._floor) for node in nodes])
            sums = yield scale.ask(CellGrams(cells, pools.astype(float), paired), STEP)
            fewest = T["efew"] * self._floor * solver.repeats ** T["rp"]
        judge = Judge(self._root, fewest, solver.repeats, solver.loss.outcome == "number")
        coarse = solver.noise or (nodes[0] is not self._tree and not self._tree.seen)
        for place, (node, values, pool) in enumerate(
            zip(nodes, sums.values[0], pools, strict=True)
        ):
            found = _unpacked(cells, values, node.persons, pool, sums.noise[0])
            found = found.with_column(self._positions()) if coarse else found
            judge = (
                judge if coarse else dataclasses.replace(judge, floor=self._floor_of(node, basis))
            )
            splits = judge.splits(node.antecedent, found, pool, list(spans(cells)))
            for split in splits:
                self._gains[split.input] = max(self._gains[split.input], split.gain)
            node.seen = True
            if splits:
                node.split = splits[first_best(np.array([split.gain for split in splits]))]
                self._branch(node, cells, sums.values[1][0, place] if paired else None)

    def _branch(self, node: _Node, cells: Cells, pairs: Floats | None) -> None:
        split, basis = node.split, cells.iterate.whitening
        assert split and basis is not None
        for antecedent, move in zip(split.children, split.moves, strict=True):
            if move.shape[1] > basis.shape[1]:
                # The last column stood for the input itself.
                own = np.flatnonzero(self._frame.used == self._frame.features.first[split.input])
                step = move[:, :-1] @ basis.T
                step[:, 1 + own] += move[:, -1:]
            else:
                step = move @ basis.T
            child = _Node(antecedent, node.weights + self._unit * step)
            if pairs is not None:
                sets = next(c.sets for c in antecedent if c.input == split.input)
                start = cells.first[cells.inputs.index(split.input)]
                child.persons = _symmetric(pairs)[start + np.array(sets)].sum(axis=0).round(6)
            node.children.append(child)

    def _floor_of(self, node: _Node, basis: Floats) -> Floor | None:
        columns = 1 + np.flatnonzero(basis[1:].any(axis=1))
        least = 0.9 * self._floor * self._steps[columns - 1] ** 2
        undo = (self._tree.weights - node.weights)[:, columns] / self._unit
        return Floor(basis[columns], least, undo) if least.any() else None

    @cached_property
    def _steps(self) -> Floats:
        """For each column that mostly has one value, how far its others lie from that one."""
        frame, marginals = self._frame, self._solver.scale.marginals
        steps = frame.features.indicators.astype(float)
        for index, place in enumerate(frame.features.first[:-1]):
            if marginals[index].rest:
                values, weights = marginals[index].sample()
                distinct, which = np.unique(values, return_inverse=True)
                shares = np.bincount(which, weights)
                if shares.max() > 0.4 and len(distinct) > 1:
                    steps[place] = np.median(
                        np.abs(values - distinct[shares.argmax()])[which != shares.argmax()]
                    )
        return steps[frame.used] / frame.deviation[frame.used]

    def _positions(self) -> Floats:
        """Per cell, the mean of its number in standard units; 0 for a level or a blank."""
        found, frame = [], self._frame
        for index in self._inputs:
            means, place = np.zeros(self._root.sizes[index]), frame.features.first[index]
            if (partition := self._root.partitions[index]) and frame.deviation[place]:
                values, weights = self._solver.scale.marginals[index].sample()
                best, span = partition.best(values), frame.features.ranges[index]
                assert span
                values = values.clip(span.low, span.high) - frame.features.mean[place]
                totals = (np.bincount(best, w, len(means)) for w in (weights * values, weights))
                means = next(totals) / next(totals).clip(1e-9) / frame.deviation[place]
            found.append(means)
        return np.concatenate(found)


def _symmetric(triangles: Floats) -> Floats:
    size = math.isqrt(2 * triangles.shape[-1])
    places = np.zeros((size, size), np.int64)
    places[np.triu_indices(size)] = np.arange(triangles.shape[-1])
    return triangles.take(np.maximum(places, places.T), axis=-1)


def _unpacked(
    cells: Cells, values: Floats, persons: Floats | None, pools: Ints, noise: float
) -> Sums:
    size = cells.iterate.size
    entries = math.comb(size + 1, 2)
    grams = _symmetric(values[:, :entries]) / (GRAM_WEIGHT if noise else 1)
    gradients = values[:, entries : cells.width].reshape(len(values), -1, size)
    behind = grams[:, 0, 0] if persons is None else np.bincount(pools, persons, len(pools))
    blur = (
        np.tile(noise**2 * np.eye(size), (len(values), 1, 1))
        if noise
        else np.zeros((len(values), size, size))
    )
    return Sums(grams, gradients, values[:, -1], behind, blur)


def _pools(cells: Cells, persons: Floats | None, floor: int) -> list[int]:
    """For each cell, the first cell of a pool that has at least `floor` persons.

    A number's pools are runs of neighbouring sets. A category's rare levels are pooled first.
    """
    assert persons is not None
    pools, counts = list(range(len(persons))), persons.tolist()
    for index, start, end in spans(cells):
        levels = cells.premises.features.levels[index]
        runs: list[list[int]] = [[]]
        for cell in sorted(range(start, end), key=lambda cell: counts[cell] if levels else cell):
            if sum(counts[member] for member in runs[-1]) >= floor:
                runs.append([])
            runs[-1].append(cell)
        if len(runs) > 1 and sum(counts[member] for member in runs[-1]) < floor:
            runs[-2:] = [runs[-2] + runs[-1]]
        for run in runs:
            for cell in run:
                pools[cell] = run[0]
    return pools


def _subtrees(node: _Node, path: Path, rules: int) -> list[tuple[float, Tree]]:
    """The gains and the rules of the best subtrees, with 1, 2 and so on up to `rules` rules."""
    found = [(0.0, {path: node.antecedent})]
    if node.split:
        left, right = (_subtrees(c, (*path, side), rules) for side, c in enumerate(node.children))
        for size in range(min(len(left) + len(right), rules) - 1):
            ways = range(max(0, size - len(right) + 1), min(size + 1, len(left)))
            gains = np.array([left[i][0] + right[size - i][0] for i in ways])
            i = ways[first_best(gains)]
            found.append((node.split.gain + float(gains.max()), left[i][1] | right[size - i][1]))
    return found
