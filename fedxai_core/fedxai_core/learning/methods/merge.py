"""The published method: each client learns rules alone, and rules with one antecedent merge.

Corcuera Barcena, Ducange, Ercolani, Marcelloni and Renda, "An Approach to Federated Learning of
Explainable Fuzzy Regression Models", FUZZ-IEEE 2022.
"""

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.learning.base import Ask, Context, Fit, Learner
from fedxai_core.learning.steps.centres import find_centres
from fedxai_core.learning.steps.scale import Scale, find_scale
from fedxai_core.model.rules import Rule, RuleBase
from fedxai_core.queries.bloom import Key, KeyTotal
from fedxai_core.queries.local_rules import LocalRules
from fedxai_core.spec import JobSpec

STEP = "merge"

_ATTEMPTS = 3


def plan(spec: JobSpec) -> dict[str, float]:
    """It runs only as an exact job, which has no budget."""
    return {}


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    scale = yield from find_scale(spec, context, 0.0)
    frame, notes = scale.frame, list(scale.notes)
    query = first_query(spec, scale, context.clients)
    entries = yield from _gather(query)
    floor = f"{max(1, spec.row_floor)} effective rows"
    if not entries:
        notes.append(f"No client had a rule with {floor}, so the one rule is a linear model.")
        query = replace(query, conditioned=())
        entries = yield from _gather(query)
    require(entries, f"no client has {floor} of its own, which merge needs: use tsk")

    rules = [_merged(query, key, entry) for key, entry in entries.items()]
    rules.sort(key=lambda rule: -rule.rows)
    if len(rules) > limits.RULES:
        notes.append(f"Of {len(rules):,} rules, the {limits.RULES} with the most rows were kept.")
    predictor = RuleBase(
        frame.features, query.partitions, tuple(rules[: limits.RULES]), spec.rules.inference
    )
    centres = yield from find_centres(spec, context, scale, 0.0)
    return Fit(
        predictor, centres, scale.rows, frame.target_mean, frame.target_deviation, tuple(notes)
    )


def first_query(spec: JobSpec, scale: Scale, clients: int) -> LocalRules:
    """The method knows only numbers, so categories enter the consequents and no antecedent."""
    features, centres = scale.frame.features, spec.rules.max_rules
    owner = np.append(features.owner, -1)
    ranged = (np.array([*features.levels, 0])[owner] == 0) & (scale.frame.gain > 0)
    # Levels are centred, or least squares would give them a part of the intercept.
    mean = np.append(features.mean, scale.frame.target_mean)
    return LocalRules(
        frame=scale.frame,
        low=np.where(ranged, scale.low[owner], mean),
        span=np.where(ranged, (scale.high - scale.low)[owner], 1),
        partitions=scale.partitions(spec.rules.sets or 3),
        conditioned=tuple(features.owner[ranged[:-1]].tolist()),
        centres=centres,
        seed=spec.rules.seed,
        row_floor=spec.row_floor,
        # Twice as many cells in all as there can be antecedents; peeling needs 1.3 times.
        cells=16 + centres * clients // 2,
    )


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
    intercept = float(query.low[-1] + consequent[0] - coefficients @ query.low[:-1])
    return Rule(query.antecedent(key), intercept, coefficients, rows, weight / entry.times)
