"""The default method: a TSK rule base from summed statistics. docs/tsk.md describes it.

The linear model comes first. Rules then correct it, and are released if they clearly beat it.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps import centres, consequents, growth, release, scale, solver
from fedxai_core.learning.steps.antecedents import clustered, premises_of
from fedxai_core.learning.steps.hierarchy import Hierarchy
from fedxai_core.learning.steps.shortening import shortened
from fedxai_core.learning.steps.tune import T
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.rules import RuleBase
from fedxai_core.queries.support import Support, dissenters
from fedxai_core.spec import JobSpec

STEP = "fit rules"

# The rounds of a job with grown rules, and those of them that the evaluation takes.
ROUNDS, _EVALUATION_ROUNDS = 22, 2
# On a table of more features than the first, a rule has at most the second as its own terms.
_WIDE, _OWN_TERMS = 20, 5


def plan(spec: JobSpec) -> dict[str, float]:
    """What a step leaves unused goes to the later ones."""
    search = centres.STEP if spec.rules.antecedents == "clustered" else growth.STEP
    return {scale.STEP: T["scale"], solver.STEP: 0.15, search: 0.16, STEP: 0.32, release.STEP: 0.09}


@dataclass
class _Clock:
    rounds: int = 0


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    clock = _Clock()
    learner = _learn(spec, context, clock)
    try:
        ask = next(learner)
        while True:
            clock.rounds += 1
            ask = learner.send((yield ask))
    except StopIteration as finished:
        fit: Fit = finished.value
        return fit


def _learn(spec: JobSpec, context: Context, clock: _Clock) -> Learner[Fit]:
    found = yield from scale.find_scale(spec, context, plan(spec)[scale.STEP])
    frame, left = found.frame, 1 - found.spent
    rules, columns, share = _affordable(spec, context, found)
    fitted = yield from solver.fit_linear(
        LocalLinear(frame),
        spec.schema,
        found,
        context,
        share if rules > 1 else left - 0.07,
        mean_after=True,
    )
    left -= fitted.spent + release.release_share(fitted) + consequents.MEANS_SHARE

    root = premises_of(found, spec.rules.sets or (T["nsets"] if context.noise else T["esets"]))
    outputs, linear = fitted.loss.outputs, fitted.weights[:, 0]
    lines = [np.c_[fitted.constant, np.zeros_like(linear[:, 1:])], linear][: min(2, frame.size)]
    candidates = [
        consequents.rule_base(fitted, root, w[:, 1:], (w * (np.arange(frame.size) == 0))[:, None])
        for w in lines
    ]
    parameters = [float(outputs), float(outputs * frame.size)][: len(lines)]
    if rules > 1 and left > 0.1:
        richer = yield from _fit_rules(spec, context, fitted, root, rules, columns, left, clock)
        if richer:
            candidates, parameters = [*candidates, richer[0]], [*parameters, richer[1]]
    verdict = yield from release.release(candidates, fitted, parameters)
    chosen = candidates[verdict.index].shifted(verdict.shift)
    model = yield from consequents.finished(chosen, fitted, verdict.baseline)
    notes = found.notes + verdict.notes
    if len(candidates) == 2 == verdict.index + 1 and spec.rules.max_rules > 1:
        where = " at this epsilon" if context.noise else ""
        notes += (f"The rows support only one rule{where}, so the model is a linear one.",)
    deviation = fitted.target.deviation
    return Fit(model, found.background(), found.rows, verdict.baseline, deviation, notes)


def _affordable(spec: JobSpec, context: Context, found: scale.Scale) -> tuple[int, int, float]:
    """The most rules, the columns that they correct, and the linear model's share of the budget."""
    size, most = found.frame.size, spec.rules.max_rules
    if size == 1:
        return 1, 1, 0.0
    if not context.noise:
        outputs = len(spec.schema.target.levels) if spec.schema.kind == "classes" else 1
        return min(most, max(1, limits.VALUES // (4 * outputs * size**2))), size, 0.0
    room = found.rows / context.noise
    share = max(0.1, T["lin"] * size**1.5 / room)
    columns = int(np.clip((room / T["room"] / 8) ** (2 / 3), T["mmin"], T["mmax"]))
    columns = min(size, columns)
    rules = min(most, int(room * (0.7 - share) / 0.6 / T["room"] / columns**1.5))
    return (rules if share < T["linmax"] and rules >= T["minrules"] else 1), columns, share


def _fit_rules(
    spec: JobSpec,
    context: Context,
    fitted: solver.Solver,
    root,
    rules: int,
    count: int,
    share: float,
    clock: _Clock,
) -> Learner[tuple[RuleBase, float] | None]:
    found, frame, noise = fitted.scale, fitted.scale.frame, context.noise
    number = fitted.loss.outcome == "number"
    steps = 1 + T["pol"] if noise else 1 if number else 2
    grower, before = growth.Growth(fitted, root, rules, spec.row_floor), fitted.spent
    if spec.rules.antecedents == "clustered":
        part = T["grow"] * share
        most = min(rules, centres.supported(spec, context, found, part))
        middles = yield from centres.cluster(spec, context, found, part, most)
        root = clustered(found, spec.rules.sets or 3, middles)
        tree = {(place,): antecedent for place, antecedent in enumerate(root.antecedents)}
        share -= part
    else:
        checks = 1 + bool(release.release_share(fitted) > 0.0701)
        rounds = ROUNDS - _EVALUATION_ROUNDS - clock.rounds - steps - checks - 1 - (not noise)
        tree = yield from grower.run(rounds, T["grow"] * share)
        share -= fitted.spent - before
    if len(tree) < 2:
        return None
    premises = replace(root, antecedents=tuple(tree.values()))
    free = np.c_[np.ones(len(tree), bool), consequents.varying(premises)[:, frame.used]]
    if not noise:
        query = Support(
            LocalLinear(frame, premises), fitted.target.fence, growth.lots_to_search(fitted)
        )
        counts = (yield found.ask(query, STEP)).values[0]
        free[:, 1:] &= dissenters(counts)[:, 1:] >= max(1, spec.row_floor)
        enough = counts[:, 0].sum(axis=1).round(6) >= max(1, spec.row_floor)
        tree = {path: tree[path] for path, kept in zip(tree, enough, strict=True) if kept}
        if len(tree) < 2:
            return None
        premises, free = replace(root, antecedents=tuple(tree.values())), free[enough]

    columns, base = grower.strongest(count), fitted.weights[:, 0]
    variance = fitted.deviation**2 / float(fitted.target.unit.mean())
    gram = grower.gram[np.ix_(columns, columns)]
    prior = Hierarchy(list(tree), base, columns, gram, free[:, columns], variance)
    whitening = growth.whitened(np.eye(frame.size)[:, columns], grower.gram)
    fitted.rebase(LocalLinear(frame, premises), np.repeat(base[:, None], len(tree), 1), whitening)
    if noise:
        yield from fitted.step(STEP, T["gram"] * share, T["gs"], prior)
        yield from fitted.polish(STEP, (1 - T["gram"]) * share, steps - 1, prior)
    else:
        yield from fitted.converge(STEP, prior, steps)

    corrections = (fitted.weights - base[:, None])[..., columns]
    firmness = prior.precision[..., 0, 0].sum() * fitted.deviation**2 / fitted.target.unit.mean()
    most = T["most"] if spec.schema.width > _WIDE else len(columns)
    shared, own = shortened(
        corrections,
        prior.precision,
        free[:, columns],
        T["allow"] * firmness * (1 if number else 0.3),
        most,
    )
    slopes, weights = base[:, 1:].copy(), np.zeros_like(fitted.weights)
    slopes[:, columns[1:] - 1] += shared
    weights[..., columns] = own
    weights[..., 0] += base[:, :1]
    means = np.zeros_like(weights)
    means[..., columns] = prior.precision[..., 0] / prior.precision[..., :1, 0]
    model = consequents.rule_base(
        fitted, premises, slopes, weights, means[..., 1:], spec.rules.inference
    )
    return model, prior.freedom
