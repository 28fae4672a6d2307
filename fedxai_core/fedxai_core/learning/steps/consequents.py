"""From fitted weights to the printed rule base: in the data's units, and in round numbers."""

import math

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Bools, Floats
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.rounding import rounded
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.model.features import Features
from fedxai_core.model.premises import Premises
from fedxai_core.model.rules import Rule, RuleBase, per_output
from fedxai_core.queries.support import RuleMeans

STEP = "rule means"
MEANS_SHARE = 0.02

# Rounding all slopes moves a score by about this part of the residuals' deviation.
_PRECISION = 0.03
# A number is nearly always within this many of the target's deviations of its rule's mean.
_USUAL = 2.0
# A rule's mean is shown if its noise is at most this part of a number's deviation, or of a rate.
_MOST_DOUBT = 0.25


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


def _deviations(solver: Solver) -> Floats:
    """Per output, the residuals' deviation in the scores' units, and at most a large effect."""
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
) -> RuleBase:
    """From the `shared` slopes (outputs, size - 1) and each rule's `own` weights (outputs, rules,
    size). Slopes are rounded about `means`, each rule's mean of the design's features."""
    frame, outputs = solver.scale.frame, solver.loss.outputs
    deviations = frame.deviation[frame.used]
    tolerance = _PRECISION * _deviations(solver)[:, None] / math.sqrt(frame.size) / deviations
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
    return RuleBase(features, partitions, tuple(rules), shared=laid_out(formula), loss=solver.loss)


def finished(
    model: RuleBase, solver: Solver, baseline: Floats, middles: Floats | None
) -> Learner[RuleBase]:
    """With round intercepts, and each rule's rows and mean outcome.

    A lone rule has the outcome of the scores `baseline`. Several take a round and MEANS_SHARE of
    the budget, and are expected to have those of `middles`.
    """
    scale, deviation = solver.scale, solver.target.deviation
    rows = np.array([scale.rows if solver.noise else solver.rows.sum()])
    means, doubts = solver.loss.mean(baseline[None]), np.zeros(1)
    if middles is not None:
        rows, means, doubts = yield from _measured(model.premises, solver, middles)
    # A fraction of the standard error of the mean score, so that the mean is kept.
    tolerance = _deviations(solver) * min(_PRECISION, 0.3 / math.sqrt(scale.rows))
    rules = []
    for rule, count, mean, doubt in zip(model.rules, rows.tolist(), means, doubts, strict=True):
        intercept = per_output(rounded(np.atleast_1d(rule.intercept), tolerance))
        within = np.minimum(0.005 * np.abs(mean), 0.02 * deviation) + doubt / 4
        # A figure that is mostly noise would mislead.
        size = (
            deviation
            if solver.loss.outcome == "number"
            else max(mean.max(), solver.loss.mean(baseline[None]).max())
        )
        shown = per_output(rounded(mean, within)) if doubt <= _MOST_DOUBT * size else None
        rules.append(replace(rule, intercept=intercept, rows=float(round(count)), mean=shown))
    return replace(model, rules=tuple(rules))


def _measured(
    premises: Premises, solver: Solver, middles: Floats
) -> Learner[tuple[Floats, Floats, Floats]]:
    """Each rule's rows, their mean outcome, and the deviation of the noise on that."""
    loss, scale, target = solver.loss, solver.scale, solver.target
    exposed = len(scale.marginals) > len(premises.partitions) + 1
    exposure = scale.marginals[-1].ceiling if exposed else 0.0
    centres, reach = loss.mean(middles) * (not exposed), target.reach
    if loss.outcome == "number" and not target.heavy:
        reach = min(reach, _USUAL * target.deviation)
    # An exact sum clips nothing, and needs only a range that holds it.
    wide = 1.0 if solver.noise else 1e6
    query = RuleMeans(premises, loss, centres, reach * wide, exposure * wide, target.fence)
    sums = yield scale.ask(query, STEP, MEANS_SHARE)
    rows = sums.values[0].ravel().clip(1)
    weights = sums.values[2].ravel().clip(sums.noise[2] + 1e-300) if exposed else rows
    means = centres + sums.values[1][..., 0] / weights[:, None]
    ends = (0, 1) if loss.categorical else loss.bounds if loss.outcome == "number" else (0, None)
    return rows, means.clip(*ends), sums.noise[1] / weights
