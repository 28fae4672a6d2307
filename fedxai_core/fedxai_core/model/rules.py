"""First-order Takagi-Sugeno-Kang rule bases, in the data's own units."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Features

Inference = Literal["strongest", "average"]

SET_NAMES = {
    3: ("Low", "Medium", "High"),
    5: ("Very low", "Low", "Medium", "High", "Very high"),
    7: ("Very low", "Low", "Fairly low", "Medium", "Fairly high", "High", "Very high"),
    9: (
        "Lowest",
        "Very low",
        "Low",
        "Fairly low",
        "Medium",
        "Fairly high",
        "High",
        "Very high",
        "Highest",
    ),
}

# Rows per pass of `RuleBase.infer`, so that the firing strengths stay in the cache.
_CHUNK_ROWS = 4096
# Each distinct condition takes a line of memory per row. Learners make at most half as many.
_MOST_CONDITIONS = 2048


class Partition(Value, frozen=True):
    """A uniform strong triangular partition: `sets` peaks from `low` to `high`.

    Beyond the outer peaks, the outer sets hold fully.
    """

    low: float
    high: float
    sets: int

    def __post_init__(self) -> None:
        require(self.sets in SET_NAMES, "a partition has 3, 5, 7 or 9 sets")
        require(0 < self.high - self.low < math.inf, "a partition must span a finite range")

    def position(self, values: Floats) -> Floats:
        """0 at the first peak, 1 at the second, and so on."""
        part: Floats = (values.clip(self.low, self.high) - self.low) / (self.high - self.low)
        return part * (self.sets - 1)

    def memberships(self, values: Floats) -> Floats:
        """Of shape (rows, sets)."""
        by_set: Floats = self.position(values) - np.arange(self.sets, dtype=float)[:, None]
        np.subtract(1, np.abs(by_set, out=by_set), out=by_set)
        return by_set.clip(0, 1, out=by_set).T


class Condition(Value, frozen=True):
    """ "`input` is one of `sets`": fuzzy sets of a number, or levels of a category.

    Its membership is the sum of theirs. The index after a category's last level is "other".
    """

    input: int
    sets: tuple[int, ...]


Antecedent = tuple[Condition, ...]


class Premises(Value, frozen=True):
    """The IF parts of a rule base. `partitions` has one entry per input, None for a category.

    Methods take encoded rows (`Features.encode`), and give one line per rule. They use no matrix
    product, so that a row's result does not depend on its neighbours, even in the last digit.
    """

    levels: tuple[int, ...]
    partitions: tuple[Partition | None, ...]
    antecedents: tuple[Antecedent, ...]

    def __post_init__(self) -> None:
        require(self.antecedents, "there must be at least one rule")
        limits.check(len(self.antecedents), limits.RULES, "rules")
        require(
            [partition is None for partition in self.partitions] == [n > 0 for n in self.levels],
            "each number needs a partition, and no category may have one",
        )
        sizes = self.sizes
        distinct = {condition for antecedent in self.antecedents for condition in antecedent}
        limits.check(len(distinct), _MOST_CONDITIONS, "distinct conditions")
        for antecedent in self.antecedents:
            inputs = {condition.input for condition in antecedent}
            require(len(inputs) == len(antecedent), "a rule has two conditions on one input")
            for condition in antecedent:
                sets = condition.sets
                require(0 <= condition.input < len(sizes), "a condition is on no input")
                require(0 < len(sets) == len(set(sets)), "a condition must list distinct sets")
                require(
                    min(sets) >= 0 and max(sets) < sizes[condition.input],
                    "a condition names a set that its input does not have",
                )

    @property
    def sizes(self) -> list[int]:
        """How many sets each input has."""
        return [p.sets if p else n + 1 for p, n in zip(self.partitions, self.levels, strict=True)]

    def blocks(self, encoded: Floats) -> list[Floats]:
        """Per input, its features, of shape (features, rows)."""
        ends = accumulate(levels or 1 for levels in self.levels)
        return [encoded.T[start:end] for start, end in pairwise([0, *ends])]

    def memberships(self, encoded: Floats, inputs: Iterable[int]) -> dict[int, Floats]:
        """For each of `inputs`, the membership of each row in each set, of shape (sets, rows)."""
        blocks = self.blocks(encoded)
        return {
            index: partition.memberships(blocks[index][0]).T
            if (partition := self.partitions[index])
            else np.vstack([blocks[index], np.maximum(0, 1 - sum(blocks[index]))])
            for index in inputs
        }

    def _index(self) -> tuple[list[Condition], Ints]:
        """The distinct conditions, and each rule's places among them, from 1 and padded with 0."""
        places: dict[Condition, int] = {}
        index = np.zeros((len(self.antecedents), max(1, *map(len, self.antecedents))), np.int64)
        for line, antecedent in zip(index, self.antecedents, strict=True):
            line[: len(antecedent)] = [places.setdefault(c, len(places) + 1) for c in antecedent]
        return list(places), index

    def firing(self, encoded: Floats) -> Floats:
        """The product of each rule's memberships. An empty antecedent always holds fully."""
        conditions, index = self._index()
        memberships = self.memberships(encoded, {condition.input for condition in conditions})
        table = np.zeros((len(conditions) + 1, len(encoded)))
        table[0] = 1
        for line, condition in zip(table[1:], conditions, strict=True):
            for member in condition.sets:
                line += memberships[condition.input][member]
        strength = table[index[:, 0]]
        for line, places in zip(strength, index[:, 1:].tolist(), strict=True):
            for place in filter(None, places):
                line *= table[place]
        return strength

    def _distances(self, encoded: Floats) -> Floats:
        """Squared, from each rule's nearest peaks. A whole span, or another level, counts 1."""
        memberships = self.memberships(encoded, (i for i, n in enumerate(self.levels) if n))
        blocks = self.blocks(encoded)
        conditions, index = self._index()
        table = np.zeros((len(conditions) + 1, len(encoded)))
        for line, condition in zip(table[1:], conditions, strict=True):
            if partition := self.partitions[condition.input]:
                position = partition.position(blocks[condition.input][0])
                gaps = np.abs(position - np.array(condition.sets)[:, None])
                line += (gaps.min(axis=0) / (partition.sets - 1)) ** 2
            else:
                line += 1 - sum(memberships[condition.input][level] for level in condition.sets)
        distance = table[index[:, 0]]
        for places in index.T[1:]:
            distance += table[places]
        return distance

    def winners(
        self, encoded: Floats, firing: Floats, weights: Floats | None = None, *, exact: bool = False
    ) -> Ints:
        """Each row's strongest rule.

        A tie goes to the highest weight, and then to the first rule. A row that fires nothing
        goes to the highest weight too, and then to the nearest rule.
        """
        weights = np.ones(len(firing)) if weights is None else weights
        order = np.argsort(-weights, kind="stable")
        strongest = firing.max(axis=0)
        winner: Ints = order[(firing == strongest)[order].argmax(axis=0)]
        unfired = np.flatnonzero(strongest == 0)
        if exact and not len(unfired):
            return winner
        heaviest = np.flatnonzero(weights == weights.max())
        # In a private job always, with a spare row. If this ran only when needed, an aggregator
        # could write rules that one person alone does not fire, and read the answer off the clock.
        distances = self._distances(np.vstack([encoded[unfired], np.zeros(encoded.shape[1])]))
        winner[unfired] = heaviest[distances[heaviest, :-1].argmin(axis=0)]
        return winner


def normalised(firing: Floats, winners: Ints) -> Floats:
    """Firing strengths that add up to 1 on each row. A row that fires nothing is its winner's."""
    total = firing.sum(axis=0)
    unfired = np.flatnonzero(total == 0)
    total[unfired] = 1
    shares: Floats = firing / total
    shares[winners[unfired], unfired] = 1
    return shares


class Rule(Value, frozen=True):
    """IF all of `antecedent` THEN `intercept` + `coefficients` . features.

    `rows` is the effective number of training rows behind it. `weight` breaks ties.
    """

    antecedent: Antecedent
    intercept: float
    coefficients: Array
    rows: float
    weight: float = 1.0

    def __post_init__(self) -> None:
        numbers = np.append(self.coefficients, [self.intercept, self.rows, self.weight])
        require(np.isfinite(numbers).all(), "a rule holds NaN or infinity")


class RuleBase(Value, frozen=True, tag_field="kind", tag="rules"):
    """`partitions` has one entry per input, None for a category.

    The strongest rule alone predicts, or with "average" all do, weighted by firing strength.
    """

    features: Features
    partitions: tuple[Partition | None, ...]
    rules: tuple[Rule, ...]
    inference: Inference = "strongest"

    def __post_init__(self) -> None:
        self.premises()
        shapes = {rule.coefficients.shape for rule in self.rules}
        require(shapes == {(self.features.width,)}, "a rule needs one coefficient per feature")

    def premises(self) -> Premises:
        antecedents = tuple(rule.antecedent for rule in self.rules)
        return Premises(self.features.levels, self.partitions, antecedents)

    def firing(self, x: Floats) -> Floats:
        """Each rule's firing strength on each row, of shape (rows, rules)."""
        return self.premises().firing(self.features.encode(x)).T

    def infer(self, x: Floats) -> tuple[Floats, Ints]:
        """Each row's prediction, and the index of the rule that speaks for it."""
        premises = self.premises()
        weights = np.array([rule.weight for rule in self.rules])
        slopes = np.array([rule.coefficients for rule in self.rules])
        intercepts = np.array([rule.intercept for rule in self.rules])
        predictions, winners = np.empty(len(x)), np.empty(len(x), np.int64)
        for start in range(0, len(x), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            encoded = self.features.encode(x[chunk])
            firing = premises.firing(encoded)
            winner = winners[chunk] = premises.winners(encoded, firing, weights)
            if self.inference == "average":
                outputs = np.einsum("rf,nf->rn", slopes, encoded) + intercepts[:, None]
                predictions[chunk] = sum(normalised(firing, winner) * outputs)
            else:
                linear = np.einsum("nf,nf->n", slopes[winner], encoded)
                predictions[chunk] = intercepts[winner] + linear
        return predictions, winners

    def predict(self, x: Floats) -> Floats:
        return self.infer(x)[0]
