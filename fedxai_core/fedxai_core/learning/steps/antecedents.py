"""Where antecedents come from: a cluster's centre, or the split of another antecedent."""

from collections.abc import Sequence

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.centres import as_inputs
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.model.rules import Antecedent, Condition, Premises

MOST_CONDITIONS = 4
# A cluster has a condition on a category only if this much of it is of one level.
_MAJORITY = 0.75


def premises_of(scale: Scale, sets: int, antecedents: Sequence[Antecedent] = ((),)) -> Premises:
    """By default, of the one rule that always holds."""
    return Premises(scale.frame.features, scale.partitions(sets), tuple(antecedents))


def clustered(scale: Scale, sets: int, centres: Floats) -> Premises:
    """A centre's best set of each input that varies is an antecedent. Duplicates go."""
    frame = scale.frame
    varying = np.flatnonzero(np.bincount(frame.features.owner, frame.deviation)).tolist()
    memberships = premises_of(scale, sets).memberships(as_inputs(frame, centres), varying)
    conditions: list[list[Condition]] = [[] for _ in centres]
    for index, membership in memberships.items():
        for antecedent, degrees in zip(conditions, membership.T.round(6), strict=True):
            if not frame.features.levels[index] or degrees.max() >= _MAJORITY:
                antecedent.append(Condition(index, (int(degrees.argmax()),)))
    return premises_of(scale, sets, list(dict.fromkeys(map(tuple, conditions))))


def open_sets(antecedent: Antecedent, index: int, size: int) -> tuple[int, ...]:
    """The sets of an input that a split may divide: none if the rule would grow too long."""
    for condition in antecedent:
        if condition.input == index:
            return condition.sets
    return tuple(range(size)) if len(antecedent) < MOST_CONDITIONS else ()


def narrowed(antecedent: Antecedent, index: int, sets: Sequence[int]) -> Antecedent:
    """With its condition on one input replaced, or added at the end."""
    conditions = {condition.input: condition for condition in antecedent}
    conditions[index] = Condition(index, tuple(sorted(map(int, sets))))
    return tuple(conditions.values())
