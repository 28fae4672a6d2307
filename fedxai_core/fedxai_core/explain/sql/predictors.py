"""Each kind of predictor's scores in SQL. `inputs` name the values of `Rows.x`.

Memberships and strengths take the same steps in the same order as in `model`, since a value
halfway between two peaks is common, and the last digit then chooses the rule.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.explain.sql.query import Query, case, joined, linear, literal
from fedxai_core.model.additive import Additive, Axis
from fedxai_core.model.features import Features
from fedxai_core.model.network import REACH, Network
from fedxai_core.model.premises import Condition
from fedxai_core.model.rules import RuleBase

# About 3 MB of query.
_WEIGHTS = 100_000


def _indicator(condition: str) -> str:
    return case([(condition, 1)], 0)


def _features(query: Query, features: Features, inputs: Sequence[str]) -> list[str]:
    clipped = list(inputs)
    for index, span in enumerate(features.ranges):
        clipped[index] = query.clip(inputs[index], span.low, span.high) if span else inputs[index]
    present = []
    for value, count in zip(clipped, features.levels, strict=True):
        present += [_indicator(f"{value} = {level}") for level in range(count)] or [value]
    absent = list(map(literal, features.mean))
    for place, extra in enumerate(features.extras, len(present)):
        if extra.kind == "log":
            present.append(f"ln({clipped[extra.input]})")
        elif extra.kind == "shared":
            present.append(_indicator(f"{inputs[extra.input]} = {literal(extra.value)}"))
        else:
            present.append("0")
            absent[place] = "1"
    return [
        query.let("feature", case([(f"{inputs[owner]} IS NULL", stand_in)], value))
        for owner, stand_in, value in zip(features.owner, absent, present, strict=True)
    ]


class _Premises:
    """`model.premises.Premises`, in SQL."""

    def __init__(self, query: Query, rules: RuleBase, inputs: Sequence[str]) -> None:
        self._query, self._rules, self._inputs = query, rules, inputs

    def _position(self, index: int, with_crisp: bool) -> str:
        query, features, partition = (
            self._query,
            self._rules.features,
            self._rules.partitions[index],
        )
        assert partition
        stand_in = partition.low if partition.missing else features.mean[features.first[index]]
        value = query.let("value", f"coalesce({self._inputs[index]}, {literal(stand_in)})")
        ends = (partition.low, *partition.inner, partition.high)
        ramps = [
            f"({query.clip(value, a, b)} - {literal(a)}) / {literal(b - a or 1)}"
            for a, b in pairwise(ends)
        ]
        position = joined(ramps, " + ") + ("" if partition.inner else f" * {partition.sets - 1}")
        crisp = []
        if with_crisp and partition.missing:
            crisp.append((f"{self._inputs[index]} IS NULL", partition.size - 1))
        if with_crisp and partition.shared is not None:
            crisp.append((f"{value} = {literal(partition.shared)}", partition.sets))
        return query.let("position", case(crisp, position))

    def holds(self, condition: Condition) -> str:
        query, rules, index = self._query, self._rules, condition.input
        if rules.partitions[index]:
            position = self._position(index, with_crisp=True)
            sets = [query.greatest(f"1 - abs({position} - {n})", "0") for n in condition.sets]
            return query.let("holds", joined(sets, " + "))
        blank = rules.premises.memberships(np.full((1, len(self._inputs)), np.nan), [index])[index]
        value, listed = self._inputs[index], ", ".join(map(str, condition.sets))
        absent = literal(sum(blank[list(condition.sets), 0]))
        holds = case([(f"{value} IS NULL", absent), (f"{value} IN ({listed})", 1)], 0)
        return query.let("holds", holds)

    def distance(self, condition: Condition) -> str:
        partition = self._rules.partitions[condition.input]
        if not (partition and max(condition.sets) < partition.sets > 1):
            return f"(1 - {self.holds(condition)})"
        position = self._position(condition.input, with_crisp=False)
        gap = self._query.least(*(f"abs({position} - {n})" for n in condition.sets))
        gap = self._query.let("gap", f"{gap} / {partition.sets - 1}")
        return f"{gap} * {gap}"


def rule_scores(query: Query, rules: RuleBase, inputs: Sequence[str]) -> tuple[list[str], str]:
    """The scores, and the number of the rule that holds and speaks for the row."""
    premises, features = _Premises(query, rules, inputs), _features(query, rules.features, inputs)
    numbered = dict(enumerate(rules.rules, 1))
    strengths = {
        n: query.let("strength", joined([*map(premises.holds, rule.antecedent)] or ["1"], " * "))
        for n, rule in numbered.items()
    }
    strongest = query.let("strongest", query.greatest(*strengths.values()))
    order = sorted(numbered, key=lambda n: -numbered[n].weight)
    winner = case(((strengths[n], n) for n in order), of=strongest)
    if not rules.premises.exhaustive:
        distances = {
            n: query.let(
                "distance", joined([*map(premises.distance, rule.antecedent)] or ["0"], " + ")
            )
            for n, rule in numbered.items()
            if rule.weight == numbered[order[0]].weight
        }
        nearest = query.let("nearest", query.least(*distances.values()))
        fallback = case(((distance, n) for n, distance in distances.items()), of=nearest)
        winner = case([(f"{strongest} > 0", winner)], fallback)
    winner = query.let("rule", winner, real=False)
    scores = []
    for output in range(rules.loss.outputs):
        own = {
            n: linear(
                np.ravel(r.intercept)[output], np.atleast_2d(r.coefficients)[output], features
            )
            for n, r in numbered.items()
        }
        score = case(own.items(), of=winner)
        if rules.inference == "average":
            weighted = joined([f"{strengths[n]} * {own[n]}" for n in numbered], " + ")
            average = f"{weighted} / {joined(list(strengths.values()), ' + ')}"
            score = case([(f"{strongest} > 0", average)], score)
        if rules.shared is not None:
            score = f"{linear(0, np.atleast_2d(rules.shared)[output], features)} + {score}"
        scores.append(query.let("score", score))
    return scores, case([(f"{strongest} > 0", winner)])


def _interpolated(query: Query, values: Floats, axes: Sequence[Axis], inputs: Sequence[str]) -> str:
    """`values` has a dimension for each of `axes`."""
    if not axes:
        return literal(float(values))
    axis, value = axes[0], inputs[axes[0].input]
    *inner, missing = (_interpolated(query, part, axes[1:], inputs) for part in values)
    if axis.levels:
        return case(enumerate(inner), missing, of=value)
    if len(axis.peaks) == 1:
        return case([(f"{value} IS NULL", missing)], inner[0])
    clipped, peaks = query.clip(value, axis.peaks[0], axis.peaks[-1]), np.array(axis.peaks)
    place = query.let("value", f"ln({clipped})" if axis.log else clipped)
    ends = list(pairwise(np.log(peaks) if axis.log else peaks))
    below = case(
        ((f"{place} < {literal(b)}", n) for n, (_, b) in enumerate(ends[:-1])), len(ends) - 1
    )
    below = query.let("below", case([(f"{value} IS NOT NULL", below)]), real=False)
    parts = (f"({place} - {literal(a)}) / {literal(b - a)}" for a, b in ends)
    part = query.let("part", case(enumerate(parts), of=below))
    lines = (f"(1 - {part}) * {a} + {part} * {b}" for a, b in pairwise(inner))
    return case(enumerate(lines), missing, of=below)


def additive_scores(query: Query, additive: Additive, inputs: Sequence[str]) -> list[str]:
    scores = []
    for output, intercept in enumerate(additive.intercept):
        terms = (
            _interpolated(query, t.values[..., output], t.axes, inputs) for t in additive.terms
        )
        scores.append(query.let("score", joined([literal(intercept), *terms], "\n    + ")))
    return scores


def network_scores(query: Query, network: Network, inputs: Sequence[str]) -> list[str]:
    limits.check(len(network.weights), _WEIGHTS, "weights in a query")
    features = _features(query, network.features, inputs)
    values = [
        query.let(
            "unit", query.clip(f"({f} - {literal(c)}) / {literal(s)}", -REACH, REACH) if s else "0"
        )
        for f, c, s in zip(features, network.centre, network.spread, strict=False)
    ]
    for matrix, biases in network.layers():
        sums = [linear(bias, line, values) for bias, line in zip(biases, matrix, strict=True)]
        values = [query.let("unit", query.greatest(total, "0")) for total in sums]
    centre, spread = literal(network.centre[-1]), literal(network.spread[-1])
    return [query.let("score", f"{centre} + {spread} * {total}") for total in sums]
