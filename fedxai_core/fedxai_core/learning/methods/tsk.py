"""The default method: a TSK rule base from summed statistics. docs/tsk.md describes it.

The linear model comes first. Rules then correct it, and are released if they clearly beat it.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Bools, Floats
from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps import centres, consequents, growth, release, scale, solver
from fedxai_core.learning.steps.antecedents import clustered, premises_of
from fedxai_core.learning.steps.growth import Growth, Tree
from fedxai_core.learning.steps.hierarchy import Hierarchy
from fedxai_core.learning.steps.shortening import shortened
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.tune import T
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.premises import Premises
from fedxai_core.model.rules import RuleBase
from fedxai_core.queries.support import Support, dissenters
from fedxai_core.spec import JobSpec

STEP = "fit rules"

# On a table of more features than the first, a rule has at most the second as its own terms.
_WIDE, _OWN_TERMS = 20, 5


@dataclass(frozen=True)
class _Size:
    """The most `rules`, the `columns` that they correct, and the linear model's `share`."""

    rules: int
    columns: int
    share: float


@dataclass(frozen=True)
class _Candidate:
    """`freedom` is the number of weights in effect, and `saving` the deviance that the fit expects
    to save over the linear model. `middles` holds the scores of each rule's mean row."""

    model: RuleBase
    freedom: float
    saving: float = 0.0
    middles: Floats | None = None


def plan(spec: JobSpec) -> dict[str, float]:
    """What a step leaves unused goes to the later ones."""
    search = centres.STEP if spec.rules.antecedents == "clustered" else growth.STEP
    shares = {scale.STEP: T["scale"], solver.STEP: 0.13, search: 0.17, STEP: 0.33}
    return shares | {release.STEP: 0.07, consequents.STEP: consequents.MEANS_SHARE}


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    found = yield from scale.find_scale(spec, context, plan(spec)[scale.STEP])
    frame, size = found.frame, _affordable(spec, context, found)
    fitted = yield from solver.fit_linear(
        LocalLinear(frame), spec.schema, found, context, size.share
    )
    left = 1 - found.spent - fitted.spent - release.release_share(fitted)
    context.rounds.left -= release.release_rounds(fitted)

    grows = size.rules > 1 and (left > 0.25 or not context.noise)
    if not (grows or fitted.converged):
        steps = max(2, min(T["lpol"], context.rounds.left))
        yield from (
            fitted.polish(solver.STEP, left, steps)
            if context.noise
            else fitted.converge(solver.STEP)
        )
        fitted.linear_deviation = fitted.deviation
    root = premises_of(found, spec.rules.sets or (T["nsets"] if context.noise else T["esets"]))
    candidates = [_one_rule(fitted, root, np.outer(fitted.constant, np.eye(frame.size)[0]), 1)]
    if frame.size > 1:
        candidates.append(_one_rule(fitted, root, fitted.weights[:, 0], frame.size))
    if grows:
        context.rounds.left -= 1
        richer = yield from _rules(spec, fitted, root, size, left - consequents.MEANS_SHARE)
        if len(richer.model.rules) == 1:
            candidates.pop()
        candidates.append(richer)

    models, freedoms = [c.model for c in candidates], [c.freedom for c in candidates]
    verdict = yield from release.release(models, fitted, freedoms, candidates[-1].saving)
    chosen = candidates[verdict.index]
    model = chosen.model.shifted(verdict.shift)
    model = yield from consequents.finished(model, fitted, verdict.baseline, chosen.middles)
    notes = found.notes + verdict.notes
    if len(candidates) == 2 == verdict.index + 1 and spec.rules.max_rules > 1:
        where = " at this epsilon" if context.noise else ""
        notes += (f"The rows support only one rule{where}, so the model is a linear one.",)
    deviation = fitted.target.deviation
    return Fit(model, found.background(), found.rows, verdict.baseline, deviation, notes)


def _affordable(spec: JobSpec, context: Context, found: scale.Scale) -> _Size:
    size, most = found.frame.size, spec.rules.max_rules if found.frame.size > 1 else 1
    outputs = len(spec.schema.target.levels) if spec.schema.kind == "classes" else 1
    if not context.noise:
        return _Size(min(most, max(1, limits.VALUES // (4 * outputs * size**2))), size, 0.0)
    room = found.rows / context.noise
    if spec.schema.target.levels:
        room *= T["catroom"]
    share = max(T["linmin"], T["lin"] * size**1.5 / room)
    columns = min(
        size, int(np.clip((room / T["room"] / T["cols"]) ** (2 / 3), T["mmin"], T["mmax"]))
    )
    rules = min(most, int(room * (0.7 - share) / 0.6 / T["room"] / columns**1.5))
    if share > T["linmax"] or rules < T["minrules"]:
        rules = 1
    return _Size(rules, columns, min(share, T["linfirst"]))


def _one_rule(fitted: Solver, root: Premises, weights: Floats, size: int) -> _Candidate:
    own = (weights * np.eye(weights.shape[1])[0])[:, None]
    return _Candidate(consequents.rule_base(fitted, root, weights[:, 1:], own), len(weights) * size)


def _rules(
    spec: JobSpec, fitted: Solver, root: Premises, size: _Size, share: float
) -> Learner[_Candidate]:
    """Finds and fits the rules. Where there is only one, it finishes the linear model instead."""
    found, frame, noise = fitted.scale, fitted.scale.frame, fitted.noise
    number = fitted.loss.outcome == "number"
    steps = 1 + T["pol"] if noise else 1 if number else 2
    grower, before = Growth(fitted, root, size.rules, spec.row_floor), fitted.spent
    if spec.rules.antecedents == "clustered":
        part, context = T["grow"] * share, Context(noise)
        most = min(size.rules, centres.supported(spec, context, found, part))
        middles = yield from centres.cluster(spec, context, found, part, most)
        root, fitted.spent = clustered(found, spec.rules.sets or 3, middles), before + part
        tree: Tree = {(place,): rule for place, rule in enumerate(root.antecedents)}
    else:
        tree = yield from grower.run(fitted.rounds.left - steps - (not noise), T["grow"] * share)
    share -= fitted.spent - before
    tree, free = yield from _supported(tree, root, fitted, spec.row_floor)
    if len(tree) < 2:
        if noise:
            yield from fitted.polish(solver.STEP, share + consequents.MEANS_SHARE, steps)
        elif not fitted.converged:
            yield from fitted.converge(solver.STEP)
        fitted.linear_deviation = fitted.deviation
        return _one_rule(fitted, replace(root, antecedents=((),)), fitted.weights[:, 0], frame.size)

    premises = replace(root, antecedents=tuple(tree.values()))
    columns, base = grower.strongest(size.columns), fitted.weights
    variance = fitted.deviation**2 / float(fitted.target.unit.mean())
    gram, free = grower.gram[np.ix_(columns, columns)], free[:, columns]
    prior = Hierarchy(
        [(i,) for i in range(len(tree))] if T["flat"] else list(tree),
        base[:, 0],
        columns,
        gram,
        free,
        variance,
    )
    whitening = growth.whitened(np.eye(frame.size)[:, columns], grower.gram)
    fitted.rebase(LocalLinear(frame, premises), base.repeat(len(tree), axis=1), whitening)
    if noise:
        yield from fitted.step(STEP, T["gram"] * share, T["gs"], prior)
        yield from fitted.polish(STEP, (1 - T["gram"]) * share, steps - 1, prior)
    else:
        yield from fitted.converge(STEP, prior, max(steps, fitted.rounds.left))

    corrections = (fitted.weights - base)[..., columns]
    deviance = prior.precision[..., 0, 0].sum() * fitted.deviation**2 / fitted.target.unit.mean()
    allowance = T["nallow" if noise else "allow"] * deviance * (1 if number else 0.3)
    most = T["most"] if spec.schema.width > _WIDE else len(columns)
    shared, own = shortened(corrections, prior.precision, free, allowance, most)
    slopes, weights, means = base[:, 0].copy(), *np.zeros((2, *fitted.weights.shape))
    slopes[:, columns[1:]] += shared
    weights[..., columns] = own
    weights[..., 0] += base[..., 0]
    means[..., columns] = prior.precision[..., 0] / prior.precision[..., :1, 0]
    model = consequents.rule_base(fitted, premises, slopes[:, 1:], weights, means[..., 1:])
    middles = (fitted.weights * means).sum(axis=-1).T
    saving = fitted.deviance_of(fitted.weights - base) * T["sav"]
    return _Candidate(
        replace(model, inference=spec.rules.inference), prior.freedom, saving, middles
    )


def _supported(
    tree: Tree, root: Premises, fitted: Solver, floor: int
) -> Learner[tuple[Tree, Bools]]:
    """The rules that have `floor` persons, and the columns in which each may have a term of its
    own. Dropping a rule only adds to the others' rows. With noise there is no floor."""
    frame, premises = fitted.scale.frame, replace(root, antecedents=tuple(tree.values()))
    free = np.c_[np.ones(len(tree), bool), consequents.varying(premises)[:, frame.used]]
    if fitted.noise or len(tree) < 2:
        return tree, free
    lots = growth.lots_to_search(fitted)
    query = Support(LocalLinear(frame, premises), fitted.target.fence, lots)
    counts = (yield fitted.scale.ask(query, STEP)).values[0]
    free[:, 1:] &= dissenters(counts)[:, 1:] >= max(1, floor)
    enough = counts[:, 0].sum(axis=1).round(6) >= max(1, floor)
    return {path: tree[path] for path, kept in zip(tree, enough, strict=True) if kept}, free[enough]
