"""Grown antecedents: split the rules that gain most, one level of the tree per round, then prune.

Each new rule starts from its parent's consequent, corrected by the sums that split it. An exact
job judges splits on the strongest features. Noise would swamp so many sums, so a private job judges
them on the linear model's score and on where each set lies, and on features only as rows allow.
"""

import math

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.cells import CellSums, pooled, positions, symmetric, usual_steps
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.splitting import Floor, Judge, first_best
from fedxai_core.learning.steps.tree import Node, Tree
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.premises import Premises
from fedxai_core.queries.sampling import LOTS
from fedxai_core.queries.splits import GRAM_WEIGHT, CellGradients, CellGrams, CellPersons, Cells

STEP = "grow rules"

# More rows than this barely change the antecedents of an exact job.
SEARCH_ROWS = 50_000
# A search looks at this many cells of a rule, and an exact one at this many sums in each.
_MOST_CELLS, _MOST_SUMS = 160, 160
# Each input adds to the noise on all, so after the first level a private search keeps this many.
_NOISED_INPUTS = 5
# A split that gains little can open the way to one that gains much, so exact trees grow past
# the goal by this factor.
_OVERGROWTH = 1.5
# Per row, in standard units. Without it, whitening would stretch the difference of two like
# columns without end.
_RIDGE = 0.01
# A side needs this many times the row floor, since the rule that fires most strongly on a row is
# not always the one that holds its best sets. With noise, it needs this many deviations.
_SIDE = 3
# So that one row cannot earn a split, no residual counts as more than this many of the residuals'
# deviations, or than one of the target's.
_FURTHEST = 5.0


def whitened(directions: Floats, gram: Floats) -> Floats:
    """Uncorrelated combinations of `directions` (size, count). The first stays the constant."""
    matrix = directions.T @ gram @ directions
    matrix[1:, 1:] += _RIDGE * np.eye(len(matrix) - 1)
    return directions @ np.linalg.inv(np.linalg.cholesky(matrix)).T


class Growth:
    """Grows up to `rules` rules on the sets of `root`, from the linear model in `solver`.

    `gram` is that model's Gram matrix per row, and `lots` the sample that is searched. `chance` is
    the logarithm of the number of splits on offer: the best of them gains twice that by chance.
    """

    def __init__(self, solver: Solver, root: Premises, rules: int, floor: int) -> None:
        self._solver, self._root, self._rules, self._floor = solver, root, rules, max(1, floor)
        self._frame, self._tree = solver.scale.frame, Node((), solver.weights[:, 0])
        self._owner = self._frame.features.owner[self._frame.used]
        self._inputs = [int(index) for index in np.unique(self._owner) if root.sizes[index] > 1]
        self.chance = math.log(1 + sum(root.sizes[index] - 1 for index in self._inputs))
        gram = np.linalg.inv(solver.whitening @ solver.inverses[0] @ solver.whitening.T)
        self.gram: Floats = gram / gram[0, 0]
        # The solver's figure is two standard errors too low, which a search would exploit.
        self._repeats = min(solver.repeats**3, 1.6 * solver.repeats)
        lots = math.ceil(LOTS * SEARCH_ROWS * self._repeats / solver.scale.row_limit)
        self.lots = lots if 2 * lots <= LOTS and not solver.noise else LOTS
        self._rows = float(solver.rows.sum()) * self.lots / LOTS
        unit = solver.target.unit[:, None]
        # The deviance that each column explains, and that each input's best split gains.
        slopes = self._tree.weights[:, 1:] / solver.deviation
        self._effects = self._rows * (unit * slopes**2).sum(axis=0)
        self._gains = np.zeros(len(root.sizes))
        # A correction of 1 in the cells' sums, in each output's scores.
        self._unit = solver.deviation * math.sqrt(unit.mean() / min(2, len(unit))) / unit

    def strongest(self, count: int) -> Ints:
        """The constant and then the columns that weigh most, in the linear model and in splits."""
        shares = np.bincount(self._owner)[self._owner] ** -0.5
        weight = self._effects + 3 * self._gains[self._owner] * shares
        order = np.argsort(-np.log1p(weight).round(5), kind="stable")
        return np.append(0, 1 + np.sort(order[: count - 1]))

    def run(self, rounds: int, share: float) -> Learner[Tree]:
        """The rules, after about `rounds` rounds at most, for at most `share` of the budget."""
        noise = self._solver.noise
        if self._inputs:
            yield from self._noised(rounds, share) if noise else self._exact(rounds)
        gains, trees = zip(*self._tree.subtrees(self._rules), strict=True)
        left = 1.0
        if self._solver.loss.outcome == "number" and not noise:
            left = max(1e-3, 1 - max(gains) / self._rows)
        # The less of the deviance all the splits leave, the fewer of them owe their gain to chance.
        toll = self.chance * self._repeats * left * (2 if noise else 0.7 + left)
        tree: Tree = trees[first_best(np.array(gains) - toll * np.arange(len(gains)))]
        return tree

    def _exact(self, rounds: int) -> Learner[None]:
        outputs, size = self._solver.loss.outputs, self._frame.size
        most = max(m for m in range(2, 32) if math.comb(m + 1, 2) + m * outputs <= _MOST_SUMS)
        if size > most or sum(self._root.sizes[index] for index in self._inputs) > _MOST_CELLS:
            # A first look at all inputs, which only chooses among them.
            yield from self._level([Node((), self._tree.weights)], self._coarse(2), coarse=True)
            self._narrow(len(self._inputs))
            rounds -= 2
        basis = whitened(np.eye(size)[:, self.strongest(most)], self.gram)
        for later in reversed(range(max(2, rounds - 1))):
            if nodes := self._tree.unseen(min(int(_OVERGROWTH * self._rules), limits.RULES)):
                yield from self._level(nodes, basis, paired=later > 0)

    def _noised(self, rounds: int, share: float) -> Learner[None]:
        """Deeper rules have fewer rows, so later levels get more of the budget."""
        room = self._solver.scale.rows / self._solver.noise
        basis = self._coarse(2)
        parts = 1.3 ** np.arange(min(max(2, rounds), math.ceil(math.log2(self._rules))))
        for part in (share * parts / parts.sum()).tolist():
            if nodes := self._tree.unseen(self._rules):
                yield from self._level(nodes, basis, share=part, coarse=True)
                self._solver.spent += part
                self._narrow(_NOISED_INPUTS)
                basis = self._coarse(int(np.clip(math.sqrt(room) / 60, 2, 4)))

    def _coarse(self, count: int) -> Floats:
        """Up to `count` columns: the constant, the linear score, and the best inputs."""
        unit = np.eye(self._frame.size)
        slopes = self._tree.weights * (1 - unit[0])
        # With several outputs, the score along which they differ most.
        score = np.linalg.eigh(slopes @ self.gram @ slopes.T)[1][:, -1] @ slopes
        score *= np.sign(score.sum()) / math.sqrt(max(score @ self.gram @ score, 1e-300))
        ranked = [np.flatnonzero(self._owner == index) for index in self._ranked()]
        others = [1 + own[self._effects[own].round(3).argmax()] for own in ranked]
        others = others[: min(count, len(unit)) - 2]
        return whitened(np.column_stack([unit[0], score, unit[:, others]]), self.gram)

    def _ranked(self) -> list[int]:
        """The inputs: by their splits' gain where that is beyond chance, and then by effect."""
        gains = np.where(self._gains > 4 * self.chance * self._repeats, self._gains, 0)
        weights = np.bincount(self._owner, self._effects, len(gains)) + 3 * self._gains
        keys = -np.log1p(np.c_[gains, weights]).round(5)
        return sorted(self._inputs, key=lambda index: keys[index].tolist())

    def _narrow(self, most: int) -> None:
        """Keeps the best inputs, for as long as their cells fit."""
        ranked = self._ranked()
        cells = np.cumsum([self._root.sizes[index] for index in ranked[:most]])
        self._inputs = sorted(ranked[: max(1, int((cells <= _MOST_CELLS).sum()))])

    def _level(
        self,
        nodes: list[Node],
        basis: Floats,
        *,
        share: float = 0.0,
        coarse: bool = False,
        paired: bool = False,
    ) -> Learner[None]:
        """Finds each node's best split, judged on the columns of `basis`, and if `coarse` also on
        where each set lies. If `paired`, the children's persons are counted too."""
        solver, scale = self._solver, self._solver.scale
        premises = replace(self._root, antecedents=tuple(node.antecedent for node in nodes))
        iterate = replace(
            solver.iterate,
            design=LocalLinear(self._frame, premises),
            weights=np.stack([node.weights for node in nodes], axis=1),
            whitening=basis,
            clip=solver.deviation,
        )
        cells = Cells(iterate, tuple(self._inputs), self.lots)
        pools = np.tile(np.arange(cells.shape[1]), (len(nodes), 1))
        if solver.noise:
            # A little over the usual length of a row's terms, and more where rare rows matter.
            rare = solver.target.heavy or solver.loss.outcome != "number"
            bound = (2.0 if rare else 1.3) * math.sqrt(basis.shape[1] * solver.loss.outputs)
            sums = yield scale.ask(CellGradients(cells, bound), STEP, share)
            values = np.hstack([v.reshape(len(nodes), -1, cells.width) for v in sums.values])
            fewest = max(_SIDE * sums.noise[0] / GRAM_WEIGHT, scale.rows / (3 * self._rules))
        else:
            if nodes[0].persons is None:
                counted = yield scale.ask(CellPersons(cells), STEP)
                nodes[0].persons = counted.values[0][0, 0].round(6)
            counts = [node.persons for node in nodes if node.persons is not None]
            pools = np.array([pooled(cells, persons, self._floor) for persons in counts])
            reach = max(_FURTHEST, math.sqrt(solver.target.dispersion) / solver.deviation)
            reach = 1e3 if solver.loss.categorical else reach
            sums = yield scale.ask(CellGrams(cells, pools.astype(float), paired, reach), STEP)
            values = sums.values[0]
            fewest = _SIDE * self._floor * max(1, self._repeats * scale.rows / scale.row_limit)

        extra = positions(cells, scale) if coarse else usual_steps(scale)
        for place, (node, pool) in enumerate(zip(nodes, pools, strict=True)):
            persons = node.persons
            if persons is not None:
                persons = np.bincount(pool, persons, len(pool)).astype(np.float64)
            found = CellSums.of(cells, values[place], persons, sums.noise[0])
            floor = None if coarse else self._floor_of(node, basis, extra)
            judge = Judge(cells, fewest, self._repeats, self.chance, floor)
            splits = judge.splits(
                node.antecedent, found.with_column(extra) if coarse else found, pool
            )
            for split in splits:
                self._gains[split.input] = max(self._gains[split.input], split.gain)
            node.seen = True
            if splits:
                node.split = splits[first_best(np.array([split.gain for split in splits]))]
                self._branch(node, cells, sums.values[1][0, place] if paired else None)

    def _branch(self, node: Node, cells: Cells, pairs: Floats | None) -> None:
        split, basis = node.split, cells.iterate.whitening
        assert split and basis is not None
        if split.moves.shape[-1] > basis.shape[1]:
            # The last column stood for the input itself.
            itself = self._frame.used == self._frame.features.first[split.input]
            basis = np.c_[basis, np.append(0, itself)]
        for antecedent, move in zip(split.children, split.moves, strict=True):
            child = Node(antecedent, node.weights + self._unit * (move @ basis.T))
            if pairs is not None:
                sets = next(c.sets for c in antecedent if c.input == split.input)
                start = cells.first[cells.inputs.index(split.input)]
                child.persons = symmetric(pairs)[start + np.array(sets)].sum(axis=0).round(6)
            node.children.append(child)

    def _floor_of(self, node: Node, basis: Floats, steps: Floats) -> Floor | None:
        columns = 1 + np.flatnonzero(basis[1:].any(axis=1))
        # A little under the floor, since the distances are from the mean and not from the rest.
        least = 0.9 * self._floor * steps[columns - 1] ** 2
        undo = (self._tree.weights - node.weights)[:, columns] / self._unit
        return Floor(basis[columns], least, undo) if least.any() else None
