"""The IF parts of fuzzy rules: how strongly each rule fires on a row, and which rule wins it."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Features
from fedxai_core.model.partitions import SET_NAMES, Partition

# Each distinct condition takes a line of memory per row. Learners make at most half as many.
_MOST_CONDITIONS = 2048


class Condition(Value, frozen=True):
    """ "`input` is one of `sets`": the sets of a number's partition, or levels of a category.

    Its membership is the sum of theirs. The index after a category's last level is "other", and
    the next is "missing" if the features have an indicator for that.
    """

    input: int
    sets: tuple[int, ...]


Antecedent = tuple[Condition, ...]


class Premises(Value, frozen=True, dict=True):
    """The antecedents of a rule base. `partitions` has one entry per input, None for a category.

    Methods take rows laid out like `Rows.x`, and give one line per rule. A missing input that has
    no set of its own counts as its mean. They do the same work whatever the values, and use no
    matrix product, so that a row's result does not depend on its neighbours in any digit.
    """

    features: Features
    partitions: tuple[Partition | None, ...]
    antecedents: tuple[Antecedent, ...]

    def __post_init__(self) -> None:
        require(self.antecedents, "there must be at least one rule")
        limits.check(len(self.antecedents), limits.RULES, "rules")
        require(
            [p is None for p in self.partitions] == [n > 0 for n in self.features.levels],
            "each number needs a partition, and no category may have one",
        )
        named = all(p.sets in SET_NAMES for p in self.partitions if p)
        require(named, f"rules have at most {max(SET_NAMES)} fuzzy sets per input")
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

    @cached_property
    def sizes(self) -> list[int]:
        """How many sets each input has."""
        features = self.features
        return [
            partition.size
            if partition
            else features.levels[index] + 1 + bool(features.extra(index, "missing"))
            for index, partition in enumerate(self.partitions)
        ]

    @cached_property
    def exhaustive(self) -> bool:
        """Whether the rules divide all combinations of sets among them, as a tree's leaves do.
        Then every row fires some rule."""
        listed = [{c.input: set(c.sets) for c in antecedent} for antecedent in self.antecedents]
        inputs = {index for rule in listed for index in rule}
        combinations = sum(
            math.prod(len(rule[i]) if i in rule else self.sizes[i] for i in inputs)
            for rule in listed
        )
        return combinations == math.prod(self.sizes[i] for i in inputs) and all(
            any(i in other and sets.isdisjoint(other[i]) for i, sets in rule.items())
            for place, rule in enumerate(listed)
            for other in listed[:place]
        )

    def _number(self, x: Floats, index: int, partition: Partition) -> Floats:
        values = np.ascontiguousarray(x[:, index])
        if partition.missing:
            return values
        return np.where(np.isfinite(values), values, self.features.mean[self.features.first[index]])

    def _levels(self, x: Floats, index: int) -> Floats:
        """A category's memberships, of shape (sets, rows)."""
        count, start = self.features.levels[index], self.features.first[index]
        missing = ~np.isfinite(x[:, index])
        block = (x[:, index] == np.arange(count)[:, None]).astype(float)
        if self.sizes[index] > count + 1:
            return np.vstack([block, 1 - sum(block) - missing, missing])
        block = np.where(missing, self.features.mean[start : start + count, None], block)
        return np.vstack([block, np.maximum(0, 1 - sum(block))])

    def memberships(self, x: Floats, inputs: Iterable[int]) -> dict[int, Floats]:
        """For each of `inputs`, the membership of each row in each set, of shape (sets, rows)."""
        return {
            index: partition.memberships(self._number(x, index, partition)).T
            if (partition := self.partitions[index])
            else self._levels(x, index)
            for index in inputs
        }

    def best_sets(self, x: Floats, inputs: Iterable[int]) -> list[Ints]:
        """For each of `inputs`, the set that suits each row best."""
        return [
            partition.best(self._number(x, index, partition))
            if (partition := self.partitions[index])
            else self._levels(x, index).argmax(axis=0)
            for index in inputs
        ]

    @cached_property
    def _index(self) -> tuple[list[Condition], Ints]:
        """The distinct conditions, and each rule's places among them, from 1 and padded with 0."""
        places: dict[Condition, int] = {}
        index = np.zeros((len(self.antecedents), max(1, *map(len, self.antecedents))), np.int64)
        for line, antecedent in zip(index, self.antecedents, strict=True):
            line[: len(antecedent)] = [places.setdefault(c, len(places) + 1) for c in antecedent]
        return list(places), index

    def firing(self, x: Floats) -> Floats:
        """The product of each rule's memberships. An empty antecedent always holds fully."""
        conditions, index = self._index
        memberships = self.memberships(x, {condition.input for condition in conditions})
        table = np.zeros((len(conditions) + 1, len(x)))
        table[0] = 1
        for line, condition in zip(table[1:], conditions, strict=True):
            for member in condition.sets:
                line += memberships[condition.input][member]
        strength = table[index[:, 0]]
        for line, places in zip(strength, index[:, 1:].tolist(), strict=True):
            for place in filter(None, places):
                line *= table[place]
        return strength

    def _distances(self, x: Floats) -> Floats:
        """Squared, from each rule's nearest peaks. A whole span counts 1, and so does a level or
        a crisp set that does not hold."""
        conditions, index = self._index
        memberships = self.memberships(x, {condition.input for condition in conditions})
        table = np.zeros((len(conditions) + 1, len(x)))
        for line, condition in zip(table[1:], conditions, strict=True):
            partition, degrees = self.partitions[condition.input], memberships[condition.input]
            if partition and max(condition.sets) < partition.sets > 1:
                position = partition.position(self._number(x, condition.input, partition))
                gaps = np.abs(position - np.array(condition.sets)[:, None])
                line += (gaps.min(axis=0) / (partition.sets - 1)) ** 2
            else:
                line += 1 - sum(degrees[member] for member in condition.sets)
        distance = table[index[:, 0]]
        for places in index.T[1:]:
            distance += table[places]
        return distance

    def winners(self, x: Floats, firing: Floats, weights: Floats | None = None) -> Ints:
        """Each row's strongest rule, given `firing` of the same rows.

        A tie goes to the highest weight, and then to the first rule. A row that fires nothing
        goes to the highest weight too, and then to the nearest rule.
        """
        weights = np.ones(len(firing)) if weights is None else weights
        order = np.argsort(-weights, kind="stable")
        strongest: Ints = order[firing[order].argmax(axis=0)]
        if self.exhaustive:
            return strongest
        # For every row. If this ran only when needed, an aggregator could write rules that one
        # person alone does not fire, and read the answer off the clock.
        heaviest = np.flatnonzero(weights == weights.max())
        nearest = heaviest[self._distances(x)[heaviest].argmin(axis=0)]
        return np.where(firing.max(axis=0) > 0, strongest, nearest)


def normalised(firing: Floats, winners: Ints) -> Floats:
    """Firing strengths that add up to 1 on each row. A row that fires nothing is its winner's."""
    total = firing.sum(axis=0)
    unfired = total == 0
    shares: Floats = firing / (total + unfired)
    shares[winners, np.arange(len(winners))] += unfired
    return shares
