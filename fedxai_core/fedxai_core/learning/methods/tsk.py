"""The default method: a TSK rule base from summed statistics. docs/tsk.md describes it."""

from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps import centres, noised
from fedxai_core.learning.steps.scale import STEP, find_scale
from fedxai_core.learning.steps.selection import select
from fedxai_core.model.rules import Rule, RuleBase
from fedxai_core.spec import JobSpec


def plan(spec: JobSpec) -> dict[str, float]:
    """What the first two steps leave unused goes to the rules."""
    clustering = 0.15 if spec.rules.antecedents == "clustered" else 0.04
    return {STEP: 0.28, centres.STEP: clustering, noised.STEP: 0.72 - clustering}


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    shares, options = plan(spec), spec.rules
    scale = yield from find_scale(spec, context, shares[STEP])
    count = centres.supported(spec, context, scale, shares[centres.STEP])
    if options.antecedents != "grown":
        count = min(count, options.max_rules)
    if context.noise and options.antecedents == "clustered":
        count = min(count, noised.affordable_rules(spec, context, scale))
    found = yield from centres.cluster(spec, context, scale, shares[centres.STEP], count)
    if context.noise:
        left = 1 - scale.spent - (shares[centres.STEP] if count > 1 else 0)
        fitted = yield from noised.fit_noised(spec, context, scale, found, left)
    else:
        fitted = yield from select(spec, scale, found)

    frame, premises, notes = scale.frame, fitted.premises, scale.notes
    rules = [
        Rule(antecedent, *frame.consequent_in_data_units(consequent), float(rows))
        for antecedent, consequent, rows in zip(
            premises.antecedents, fitted.consequents, fitted.rows, strict=True
        )
    ]
    if len(rules) == 1 < options.max_rules and frame.deviation.any():
        where = " at this epsilon" if context.noise else ""
        notes += (f"The rows support only one rule{where}, so the model is a linear one.",)
    return Fit(
        RuleBase(frame.features, premises.partitions, tuple(rules), options.inference),
        centres.as_inputs(frame, found),
        scale.rows,
        frame.target_mean,
        frame.target_deviation or 1.0,
        notes,
    )
