"""From fitted weights to the rule base that is printed: in the data's units, and in round numbers."""

import math

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Bools, Floats
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.rounding import rounded
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.model.features import Features
from fedxai_core.model.premises import Premises
from fedxai_core.model.rules import Inference, Rule, RuleBase, per_output
from fedxai_core.queries.support import RuleMeans

STEP = "rule means"
MEANS_SHARE = 0.02

# Rounding all slopes moves a score by about this part of the residuals' deviation.
_PRECISION = 0.03


def varying(premises: Premises) -> Bools:
    """Which features each antecedent leaves room to vary, of shape (rules, features)."""
    features = premises.features
    varies = np.ones((len(premises.antecedents), features.width), bool)
    for line, antecedent in zip(varies, premises.antecedents, strict=True):
        for condition in antecedent:
            places = np.flatnonzero(features.owner == condition.input)
            sets = _sets_of(premises, features, condition.input)
            line[places] = [bool(own & set(condition.sets)) for own in sets]
            flags = features.indicators[places] | _two_valued(premises, condition.input)
            line[places[flags]] &= len(condition.sets) > 1
    return varies


def _sets_of(premises: Premises, features: Features, index: int) -> list[set[int]]:
    """For each feature of an input, the sets in which it is not constant or 0."""
    partition, last = premises.partitions[index], premises.sizes[index] - 1
    fuzzy = set(range(partition.sets if partition else 0))
    kinds = {"log": fuzzy, "shared": {len(fuzzy)}, "missing": {last}}
    own = [fuzzy] if partition else [{level} for level in range(features.levels[index])]
    return own + [kinds[extra.kind] for extra in features.extras if extra.input == index]


def _two_valued(premises: Premises, index: int) -> bool:
    partition, ranges = premises.partitions[index], premises.features.ranges
    if not (partition and partition.sets == 2 and ranges and (span := ranges[index])):
        return False
    return (span.low, span.high) == (partition.low, partition.high)


def _tolerance(solver: Solver) -> Floats:
    """Per output, the residuals' deviation in the scores' units, but no more than a large effect."""
    deviations: Floats = np.minimum(
        solver.deviation / np.sqrt(solver.target.unit), solver.target.spread
    )
    return deviations


def rule_base(
    solver: Solver,
    premises: Premises,
    shared: Floats,
    own: Floats,
    means: Floats | float = 0.0,
    inference: Inference = "strongest",
) -> RuleBase:
    """From the `shared` slopes (outputs, size - 1) and each rule's `own` weights (outputs, rules,
    size). Slopes are rounded about `means`, each rule's mean of the design's features."""
    frame, outputs = solver.scale.frame, solver.loss.outputs
    deviations = frame.deviation[frame.used]
    tolerance = _PRECISION * _tolerance(solver)[:, None] / math.sqrt(frame.size) / deviations
    formula = rounded(shared / deviations, tolerance)
    terms = rounded(own[..., 1:] / deviations, tolerance[:, None])
    slopes = (formula[:, None] + terms) * deviations
    constants = own[..., 0] + ((shared[:, None] + own[..., 1:] - slopes) * means).sum(axis=-1)
    intercepts = constants - slopes @ (frame.features.mean[frame.used] / deviations)

    def laid_out(values: Floats) -> Floats:
        wide = np.zeros((outputs, frame.width))
        wide[:, frame.used] = values
        return wide if outputs > 1 else wide[0]

    rules = (
        Rule(antecedent, per_output(intercepts[:, place]), laid_out(terms[:, place]), 0.0)
        for place, antecedent in enumerate(premises.antecedents)
    )
    features, partitions = frame.features, premises.partitions
    return RuleBase(features, partitions, tuple(rules), inference, laid_out(formula), solver.loss)


def finished(model: RuleBase, solver: Solver, baseline: Floats) -> Learner[RuleBase]:
    """With round intercepts, and each rule's rows and mean outcome. One rule has the outcome of
    the scores `baseline`. More take a round, and MEANS_SHARE of the budget."""
    loss, scale, target = solver.loss, solver.scale, solver.target
    rows = np.array([scale.rows if solver.noise else solver.rows.sum()])
    means = loss.mean(baseline[None])
    if len(model.rules) > 1:
        low, high = loss.bounds if loss.outcome == "number" else (0.0, target.reach)
        low, high = (0.0, 1.0) if loss.categorical else (low, high)
        centre = 0.0 if loss.outputs > 1 or (target.heavy and low == 0) else (low + high) / 2
        # An exact sum clips nothing, and needs only a range that holds it.
        wide = 1.0 if solver.noise else 1e6
        exposed = len(scale.marginals) > len(model.levels) + 1
        exposure = scale.marginals[-1].ceiling if exposed else 0.0
        query = RuleMeans(
            model.premises, loss, centre, (high - centre or 1) * wide, exposure * wide, target.fence
        )
        sums = yield scale.ask(query, STEP, MEANS_SHARE)
        rows = sums.values[0].ravel().clip(1)
        weights = sums.values[2].ravel().clip(sums.noise[2] + 1e-300) if exposure else rows
        means = (sums.values[1][..., 0] + centre * rows[:, None]) / weights[:, None]
        means = means.clip(
            *(0, 1)
            if loss.categorical
            else (min(low, 0) if exposure else low, np.inf if exposure else high)
        )
    # A fraction of the standard error of the mean score, so that the mean is kept.
    tolerance = _tolerance(solver) * min(_PRECISION, 0.3 / math.sqrt(scale.rows))
    rules = []
    for rule, count, mean in zip(model.rules, rows.round().tolist(), means, strict=True):
        intercept = per_output(rounded(np.atleast_1d(rule.intercept), tolerance))
        within = np.minimum(0.005 * np.abs(mean), 0.02 * target.deviation)
        rules.append(
            replace(rule, intercept=intercept, rows=count, mean=per_output(rounded(mean, within)))
        )
    return replace(model, rules=tuple(rules))
