"""The default method: a TSK rule base from summed statistics. docs/tsk.md describes it.

The linear model comes first. Rules then correct it, and are released if they clearly beat it.
"""

from dataclasses import dataclass

import numpy as np

from fedxai_core import limits
from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps import centres, consequents, growth, release, scale, solver
from fedxai_core.learning.steps.antecedents import clustered, premises_of
from fedxai_core.learning.steps.consequents import MEANS_SHARE
from fedxai_core.learning.steps.corrections import STEP, Candidate, fit_rules, one_rule
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.tree import Tree
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.premises import Premises
from fedxai_core.spec import JobSpec

_SCALE_SHARE = 0.24
# The first fit of the linear model: at least, at most if rules follow, and at most if none do.
_LEAST_LINEAR, _BEFORE_RULES, _MOST_LINEAR = 0.1, 0.25, 0.45
# The part of the rules' budget that finds their antecedents.
_SEARCH_PART = 0.45
# A Gram matrix of k columns shows through the noise if its rows are this many times k^1.5 units of
# `Context.noise`, with the whole budget (see `solver`).
_ROWS_PER_GRAM = 15
# With noise, rules correct as many columns as leave room for six of them, within these limits.
_FEWEST_COLUMNS, _MOST_COLUMNS = 4, 24
_MOST_POLISHES = 7


@dataclass(frozen=True)
class _Size:
    """The most `rules`, the `columns` that they correct, and the linear model's `share`."""

    rules: int
    columns: int
    share: float


def plan(spec: JobSpec) -> dict[str, float]:
    """What a step leaves unused goes to the later ones."""
    search = centres.STEP if spec.rules.antecedents == "clustered" else growth.STEP
    shares = {scale.STEP: _SCALE_SHARE, solver.STEP: 0.13, search: 0.24, STEP: 0.3}
    return shares | {release.STEP: 0.07, consequents.STEP: MEANS_SHARE}


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    found = yield from scale.find_scale(spec, context, _SCALE_SHARE)
    frame, size = found.frame, _affordable(spec, context, found)
    design = LocalLinear(frame)
    fitted = yield from solver.fit_linear(design, spec.schema, found, context, size.share)
    context.rounds.left -= release.release_rounds(fitted)

    root = premises_of(found, spec.rules.sets or 9)
    candidates = [one_rule(fitted, root, np.outer(fitted.constant, np.eye(frame.size)[0]), 1)]
    # A few rows that repeat many times can be fitted exactly, and the check could not tell.
    thin = fitted.repeats > max(2, float(fitted.rows.sum()) / frame.size)
    if frame.size > 1 and not thin:
        rules = (yield from _rules(spec, fitted, root, size)) if _may_grow(fitted, size) else None
        candidates += rules or [(yield from _finish_linear(fitted, root))]
    elif context.noise:
        yield from _finish_linear(fitted, root)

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
    """Without noise, the rules' Gram matrices must fit in one sum. With it, they must show."""
    size, most = found.frame.size, spec.rules.max_rules
    if not context.noise:
        outputs = len(spec.schema.target.levels) if spec.schema.kind == "classes" else 1
        most = min(most, limits.VALUES // (4 * outputs * size**2), int(found.rows / size))
        return _Size(max(1, most), size, 0.0)
    room = found.rows / context.noise / _ROWS_PER_GRAM
    needed = max(_LEAST_LINEAR, size**1.5 / room)
    columns = min(size, int(np.clip((room / 6.4) ** (2 / 3), _FEWEST_COLUMNS, _MOST_COLUMNS)))
    share = min(needed, _BEFORE_RULES)
    rules = min(most, int(2 * room * (1 - _SCALE_SHARE - share) / columns**1.5))
    if needed > 1 or rules < 2:
        return _Size(1, size, min(needed, _MOST_LINEAR))
    return _Size(rules, columns, share)


def _left(fitted: Solver) -> float:
    """The part of the budget that is neither spent nor kept for the check."""
    return 1 - fitted.scale.spent - fitted.spent - release.release_share(fitted)


def _may_grow(fitted: Solver, size: _Size) -> bool:
    """Where a line that the budget could barely pay for already explains nine tenths, further
    steps on it buy more than rules would."""
    if size.rules == 1 or not fitted.noise:
        return size.rules > 1
    explained = fitted.deviation**2 < 0.1 * fitted.target.dispersion
    return _left(fitted) > _BEFORE_RULES and not (explained and size.share == _BEFORE_RULES)


def _finish_linear(fitted: Solver, root: Premises) -> Learner[Candidate]:
    rows, size = float(fitted.rows.sum()), fitted.scale.frame.size
    if fitted.noise:
        steps = int(np.clip(fitted.rounds.left, 2, _MOST_POLISHES if fitted.hidden else 3))
        yield from fitted.polish(solver.STEP, _left(fitted), steps)
    elif not fitted.converged:
        yield from fitted.converge(solver.STEP)
    elif fitted.loss.outcome == "number" and rows / 2 <= size < 0.9 * rows:
        # So many weights hide the residuals' size until it is measured. They then flatter it by
        # the part `size / rows`, and cost more on fresh rows than Akaike's estimate allows.
        yield from fitted.step(solver.STEP, estimate=lambda _: fitted.weights)
        fitted.deviation *= rows / (rows - size)
    fitted.linear_deviation = fitted.deviation
    return one_rule(fitted, root, fitted.weights[:, 0], size)


def _rules(
    spec: JobSpec, fitted: Solver, root: Premises, size: _Size
) -> Learner[list[Candidate] | None]:
    """The linear model and the rules, unless the rows support fewer than two."""
    share = _SEARCH_PART * (_left(fitted) - MEANS_SHARE)
    # The rounds that fit the rules: with noise three steps, and without a count and one or two.
    later = 2 if fitted.loss.outcome == "number" and not fitted.noise else 3
    grower = growth.Growth(fitted, root, size.rules, spec.row_floor)
    if spec.rules.antecedents == "clustered":
        found, context = fitted.scale, Context(fitted.noise)
        most = min(size.rules, centres.supported(spec, context, found, share))
        middles = yield from centres.cluster(spec, context, found, share, most)
        root, fitted.spent = clustered(found, spec.rules.sets or 3, middles), fitted.spent + share
        tree: Tree = {(place,): rule for place, rule in enumerate(root.antecedents)}
    else:
        # One more round measures each rule's mean.
        tree = yield from grower.run(fitted.rounds.left - later - 1, share)
    share = _left(fitted) - MEANS_SHARE
    return (yield from fit_rules(spec, fitted, grower, root, tree, size.columns, share))
