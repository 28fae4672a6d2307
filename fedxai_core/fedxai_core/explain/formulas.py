"""The THEN parts of a rule base, with the digits that are printed."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.explain.blocks import Formula
from fedxai_core.explain.wording import (
    language,
    level_names,
    precision,
    ratio_text,
    signed,
    tidy,
    value_text,
)
from fedxai_core.formats import decimal
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase

_tidied = np.vectorize(tidy, otypes=[float])


def sum_of(terms: Iterable[str]) -> tuple[str, ...]:
    """Signed terms, as a formula has them."""
    first, *rest = list(terms) or ["0"]
    return (first.removeprefix("+ ") if first[0] != "-" else f"-{first[2:]}", *rest)


class Consequents:
    """`shared` has the shape (outputs, features), `own` (rules, outputs, features), `intercepts`
    (rules, outputs) and `stand_ins` (features,).

    Numbers that were stored rounded are as stored. Others, as in a version 1 file, are `rounded`
    to keep a score within half a `unit`. The intercept makes up for that at the inputs' means, so
    that an input far from zero needs no more digits than one near it.
    """

    def __init__(self, model: Model, rules: RuleBase) -> None:
        self.unit, self._language = precision(model), language(model)
        self.names: list[str] = []
        # Per feature: how far it ranges, and the change in it that a ratio is given for.
        self._reach: list[float] = []
        self._changes: list[tuple[float, str]] = []
        self._name_features(model, rules)
        reach, mean = np.array(self._reach), rules.features.mean
        step = self.unit / (2 * len(mean) + 1)
        own = np.array([np.atleast_2d(rule.coefficients) for rule in rules.rules])
        shared = np.zeros(own.shape[1:]) + (0 if rules.shared is None else rules.shared)
        self.own, self.shared = _tidied(own, step / reach), _tidied(shared, step / reach)
        stored = rules.consequents[0].T
        self.intercepts = _tidied(stored + (own - self.own + shared - self.shared) @ mean, step)
        steepest = np.abs(own + shared).max(axis=(0, 1))
        # A stand-in needs the digits that the scores need, and enough to place it among the sets.
        self.stand_ins = _tidied(mean, 1 / np.maximum(steepest / step, 1e5 / reach))
        self.used = steepest > 0
        pairs = (own, self.own), (shared, self.shared), (stored, self.intercepts)
        self.rounded = not all(np.array_equal(*pair) for pair in pairs)

    def _add(self, name: str, reach: float = 1, change: tuple[float, str] | None = None) -> None:
        self.names.append(name)
        self._reach.append(reach or 1)
        self._changes.append(change or (1, f"if {name[1:-1]}"))

    def _name_features(self, model: Model, rules: RuleBase) -> None:
        features, columns = rules.features, model.schema.inputs
        for index, (column, partition) in enumerate(zip(columns, rules.partitions, strict=True)):
            for level in column.levels:
                self._add(f"[{column.name} is {level}]")
            if partition:
                bulk = partition.high - partition.low
                span = features.ranges[index] if features.ranges else None
                # A column of 0 and 1 has a step of 1.
                step = 10.0 ** math.floor(math.log10(bulk / 2 if bulk not in (0, 1) else 1))
                per = f"per {decimal(step, step)} {'days ' * column.date}of {column.name}"
                self._add(column.name, span.high - span.low if span else 2 * bulk, (step, per))
        for extra in features.extras:
            column, span = columns[extra.input], features.ranges[extra.input]
            if span and extra.kind == "log":
                doubling = math.log(2), f"per doubling of {column.name}"
                self._add(f"ln({column.name})", math.log(span.high / span.low), doubling)
            elif extra.kind == "shared":
                self._add(f"[{column.name} is {value_text(column, extra.value)}]")
            else:
                self._add(f"[{column.name} is {level_names(column)[-1]}]")

    def _shared_name(self, output: int) -> str:
        return f"shared {self._language.scores[output]}" if len(self.shared) > 1 else "shared"

    def _terms(self, coefficients: Floats, values: Sequence[str] | None) -> list[str]:
        pairs = zip(coefficients, values or self.names, strict=True)
        return [f"{signed(number)} * {name}" for number, name in pairs if number]

    def shared_formulas(self, values: Sequence[str] | None = None) -> dict[int, Formula]:
        """By output, for those that have one. `values` take the place of the features' names."""
        return {
            output: Formula(self._shared_name(output), sum_of(self._terms(line, values)))
            for output, line in enumerate(self.shared)
            if line.any()
        }

    def formulas(self, rule: int, values: Sequence[str] | None = None) -> tuple[Formula, ...]:
        """One for each output, of the rule with that index."""
        found = []
        for output, name in enumerate(self._language.scores):
            terms = [f"+ {self._shared_name(output)}"] if self.shared[output].any() else []
            intercept = self.intercepts[rule, output]
            terms += [signed(intercept)] if intercept else []
            found.append(Formula(name, sum_of(terms + self._terms(self.own[rule, output], values))))
        return tuple(found)

    def ratios(self, rule: int | None = None) -> list[tuple[str, str]]:
        """The odds or rate ratios of the shared formula, or of the terms that a rule changes, each
        with the change that it is for."""
        changed = self.shared[0] if rule is None else self.own[rule, 0]
        total = changed if rule is None else changed + self.shared[0]
        return [
            (ratio_text(total[j] * self._changes[j][0]), self._changes[j][1])
            for j in np.flatnonzero(changed)
            if self._language.ratio
        ]
