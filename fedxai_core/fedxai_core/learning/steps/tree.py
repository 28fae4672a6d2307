"""The tree of splits whose leaves are the rules."""

from dataclasses import dataclass, field

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.splitting import Split, first_best
from fedxai_core.model.premises import Antecedent

# The way from the root to a rule: which child is taken at each split.
Path = tuple[int, ...]
Tree = dict[Path, Antecedent]


@dataclass
class Node:
    """A rule and its consequent's `weights`. `persons` counts each of its cells, where that is
    known. Once it has been `seen`, `split` is its best one, if it has any."""

    antecedent: Antecedent
    weights: Floats
    persons: Floats | None = None
    seen: bool = False
    split: Split | None = None
    children: list["Node"] = field(default_factory=list)

    def unseen(self, rules: int) -> list["Node"]:
        """The leaves yet to be seen, in the tree of `rules` leaves that takes the best splits."""
        leaves = [self]
        while len(leaves) < rules and (ready := [leaf for leaf in leaves if leaf.split]):
            best = ready[first_best(np.array([leaf.split.gain for leaf in ready if leaf.split]))]
            leaves = [leaf for leaf in leaves if leaf is not best] + best.children
        return [leaf for leaf in leaves if not leaf.seen]

    def subtrees(self, rules: int, path: Path = ()) -> list[tuple[float, Tree]]:
        """The gains and the leaves of the best subtrees, with 1, 2 and so on up to `rules`."""
        found = [(0.0, {path: self.antecedent})]
        if self.split:
            left, right = (c.subtrees(rules, (*path, side)) for side, c in enumerate(self.children))
            for size in range(min(len(left) + len(right), rules) - 1):
                ways = range(max(0, size - len(right) + 1), min(size + 1, len(left)))
                gains = np.array([left[i][0] + right[size - i][0] for i in ways])
                i = ways[first_best(gains)]
                found.append(
                    (self.split.gain + float(gains.max()), left[i][1] | right[size - i][1])
                )
        return found
