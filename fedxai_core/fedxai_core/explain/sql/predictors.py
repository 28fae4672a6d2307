"""Each kind of predictor's scores in SQL. `inputs` name the values of `Rows.x`.

Memberships and strengths take the same steps in the same order as in `model`, since a value
halfway between two peaks is common, and the last digit then chooses the rule.
"""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from fedxai_core import limits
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


def _corners(query: Query, axis: Axis, value: str) -> list[tuple[str, str]]:
    """`Axis.corners`: the sets that a row belongs to, and how much."""

    def place(present: str) -> str:
        return query.let("set", case([(f"{value} IS NULL", axis.sets - 1)], present), real=False)

    if len(axis.peaks) < 2:
        return [(place(f"CAST({value} AS integer)" if axis.levels else "0"), "1")]
    clipped, peaks = query.clip(value, axis.peaks[0], axis.peaks[-1]), np.array(axis.peaks)
    scaled = query.let("value", f"ln({clipped})" if axis.log else clipped)
    peaks = np.log(peaks) if axis.log else peaks
    passed = ((f"{scaled} < {literal(peak)}", n) for n, peak in enumerate(peaks[1:-1]))
    below = query.let("below", case(passed, len(peaks) - 2), real=False)
    start, width = (query.dialect.entry(table, [below]) for table in (peaks, np.diff(peaks)))
    part = query.let("part", f"coalesce(({scaled} - {start}) / {width}, 0)")
    return [(place(below), f"(1 - {part})"), (place(f"{below} + 1"), part)]


def additive_scores(query: Query, additive: Additive, inputs: Sequence[str]) -> list[str]:
    sums = [[literal(intercept)] for intercept in additive.intercept]
    for term in additive.terms:
        for corner in product(*(_corners(query, axis, inputs[axis.input]) for axis in term.axes)):
            places, degrees = zip(*corner, strict=True)
            for output, parts in enumerate(sums):
                number = query.dialect.entry(term.values[..., output], places)
                parts.append(" * ".join((number, *degrees)))
    return [query.let("score", joined(parts, "\n    + ")) for parts in sums]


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
