"""The published method: each client learns rules alone, and rules with one antecedent merge.

Corcuera Barcena, Ducange, Ercolani, Marcelloni and Renda, "An Approach to Federated Learning of
Explainable Fuzzy Regression Models", FUZZ-IEEE 2022.
"""

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.learning.base import Ask, Context, Fit, Learner
from fedxai_core.learning.steps.marginals import Marginal
from fedxai_core.learning.steps.rounding import near, rounded
from fedxai_core.learning.steps.scale import Scale, find_scale
from fedxai_core.model.losses import Loss
from fedxai_core.model.partitions import Partition
from fedxai_core.model.rules import Rule, RuleBase
from fedxai_core.queries.bloom import Key, KeyTotal
from fedxai_core.queries.local_rules import LocalRules
from fedxai_core.spec import JobSpec

STEP = "merge"

_ATTEMPTS = 3
# The published consequents are not shortened, only cut to the digits that are printed.
_PRECISION = 5e-9


def plan(spec: JobSpec) -> dict[str, float]:
    """It runs only as an exact job, which has no budget."""
    return {}


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    scale = yield from find_scale(spec, context, 0.0)
    frame, notes = scale.frame, list(scale.notes)
    query = first_query(spec, scale, context.clients)
    entries = yield from _gather(query)
    floor = f"{max(1, spec.row_floor)} effective rows of different persons"
    if not entries:
        notes.append(f"No client had a rule with {floor}, so the one rule is a linear model.")
        query = replace(query, conditioned=())
        entries = yield from _gather(query)
    require(entries, f"no client has {floor} of its own, which merge needs: use tsk")

    rules = [_merged(query, key, entry) for key, entry in entries.items()]
    rules.sort(key=lambda rule: -rule.rows)
    if len(rules) > limits.RULES:
        notes.append(f"Of {len(rules):,} rules, the {limits.RULES} with the most rows were kept.")
    kept, inference = tuple(rules[: limits.RULES]), spec.rules.inference
    predictor = RuleBase(frame.features, query.partitions, kept, inference, loss=query.loss)
    centres = scale.background()
    return Fit(
        predictor, centres, scale.rows, frame.target_mean, frame.target_deviation, tuple(notes)
    )


def first_query(spec: JobSpec, scale: Scale, clients: int) -> LocalRules:
    """The method knows only numbers, so categories enter the consequents and no antecedent."""
    frame, target, centres = scale.frame, scale.target, spec.rules.max_rules
    features = frame.features
    # The published consequents are linear in the inputs themselves.
    plain = [True] * features.first[-1] + [extra.kind == "missing" for extra in features.extras]
    frame = replace(frame, deviation=frame.deviation * plain)
    # Indicators are centred, or least squares would give them a part of the intercept.
    low, span = np.append(features.mean, 0), np.ones(frame.width + 1)
    partitions: list[Partition | None] = []
    places = [*features.first[:-1], -1]
    for place, column, marginal in zip(places, spec.schema.columns, scale.marginals, strict=True):
        start, end = _whole_range(marginal, column.bounds)
        partitions.append(None if column.levels else Partition(start, end, spec.rules.sets or 3))
        if not column.levels:
            low[place], span[place] = start, end - start
    numbers = [index for index, count in enumerate(features.levels) if not count]
    return LocalRules(
        frame=frame,
        loss=Loss.of(spec.schema, target.floor, target.ceiling),
        low=low,
        span=span,
        partitions=tuple(partitions[:-1]),
        conditioned=tuple(index for index in numbers if frame.deviation[places[index]]),
        centres=centres,
        seed=spec.rules.seed,
        row_floor=spec.row_floor,
        # Twice as many cells in all as there can be antecedents; peeling needs 1.3 times.
        cells=16 + centres * clients // 2,
    )


def _whole_range(marginal: Marginal, bounds: tuple[float, float] | None) -> tuple[float, float]:
    """What the paper's sets span: the least and the greatest value. Each of those is one person's,
    so they are estimated, halfway into the margin. Declared bounds stand in for both."""
    low, high = (marginal.floor + marginal.low) / 2, (marginal.high + marginal.ceiling) / 2
    if marginal.shared is not None and marginal.floor <= marginal.shared <= marginal.ceiling:
        low, high = min(low, marginal.shared), max(high, marginal.shared)
    if low == high:
        high = low + (abs(low) or 1)
    return bounds or (near(low, (high - low) / 50), near(high, (high - low) / 50))


def _gather(query: LocalRules) -> Learner[dict[Key, KeyTotal]]:
    parts, _, width = query.table.shape
    for attempt in range(_ATTEMPTS):
        cells = min(query.cells << attempt, limits.VALUES // (parts * width))
        sized = replace(query, cells=cells, salt=attempt)
        entries = sized.table.peel((yield Ask(sized, STEP, rows=1)).values[0])
        if entries is not None:
            return entries
    raise FedxaiError(
        f"the rules could not be listed in {_ATTEMPTS} attempts: lower maxRules, or use tsk"
    )


def _merged(query: LocalRules, key: Key, entry: KeyTotal) -> Rule:
    """Consequents are averaged by rule weight, and the weights by plain mean."""
    weight, rows = entry.values[:2].tolist()
    consequent = entry.values[2:] / weight * query.span[-1]
    coefficients = np.where(query.frame.deviation > 0, consequent[1:] / query.span[:-1], 0)
    coefficients = rounded(coefficients, _PRECISION * np.abs(coefficients))
    intercept = float(query.low[-1] + consequent[0] - coefficients @ query.low[:-1])
    intercept = near(intercept, _PRECISION * query.span[-1])
    return Rule(query.antecedent(key), intercept, coefficients, rows, weight / entry.times)
