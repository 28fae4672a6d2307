"""Fits the consequents of given antecedents, as corrections to the linear model."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Bools, Floats, Ints
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.consequents import rule_base, varying
from fedxai_core.learning.steps.growth import Growth, whitened
from fedxai_core.learning.steps.hierarchy import Fringe, Hierarchy
from fedxai_core.learning.steps.shortening import shortened
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.learning.steps.tree import Tree
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.premises import Premises
from fedxai_core.model.rules import RuleBase
from fedxai_core.queries.sampling import LOTS
from fedxai_core.queries.support import Support, dissenters
from fedxai_core.spec import JobSpec

STEP = "fit rules"

# On a table of more features than the first, a rule has at most the second as its own terms.
_WIDE, _OWN_TERMS = 20, 5
# Leaving terms out may add this part to the deviance. A risk's or a count's deviance is mostly
# chance, so less of that is given up.
_ALLOWANCE, _CHANCY_ALLOWANCE = 0.005, 0.0015
# Fourth powers over second ones give about the largest squared residual, in units of the variance.
# Beyond this, a single row would set a rule's slopes, so the rule's rows count for less.
_USUAL_SQUARE = 50
# With noise: the first step's part of the budget, and the part of that for its Gram matrices.
_FIRST_PART, _GRAM_PART = 0.45, 0.75


@dataclass(frozen=True)
class Candidate:
    """`freedom` is the number of weights in effect, and `saving` the deviance that the fit expects
    to save over the linear model. `middles` holds the scores of each rule's mean row."""

    model: RuleBase
    freedom: float
    saving: float = 0.0
    middles: Floats | None = None


def one_rule(fitted: Solver, root: Premises, weights: Floats, size: int) -> Candidate:
    """The linear model of `weights` (outputs, columns), of which `size` per output were fitted."""
    own = (weights * np.eye(weights.shape[1])[0])[:, None]
    model = rule_base(fitted, replace(root, antecedents=((),)), weights[:, 1:], own)
    return Candidate(model, len(weights) * size)


def fit_rules(
    spec: JobSpec,
    fitted: Solver,
    grower: Growth,
    root: Premises,
    tree: Tree,
    size: int,
    share: float,
) -> Learner[list[Candidate] | None]:
    """The linear model and the rules of `tree`, which correct it in the `size` strongest columns,
    for `share` of the budget. None if fewer than two rules have enough persons."""
    frame, base = fitted.scale.frame, fitted.weights
    tree, free, fringe = yield from _supported(tree, root, fitted, spec.row_floor, grower.lots)
    if len(tree) < 2:
        return None
    premises, columns = replace(root, antecedents=tuple(tree.values())), grower.strongest(size)
    gram, free = grower.gram[np.ix_(columns, columns)], free[:, columns]
    variance = fitted.deviation**2 / float(fitted.target.unit.mean())
    prior = Hierarchy(list(tree), base[:, 0], columns, gram, free, variance, fringe)
    whitening = whitened(np.eye(frame.size)[:, columns], grower.gram)
    fitted.rebase(LocalLinear(frame, premises), base.repeat(len(tree), axis=1), whitening)
    corrected = base.copy()
    if fitted.noise:
        yield from fitted.step(STEP, _FIRST_PART * share, _GRAM_PART, prior)
        # Where the noise is slight, the Gram matrices are right and a step less will do.
        steps = (
            1 if fitted.loss.outcome == "number" and fitted.scale.rows > 1e5 * fitted.noise else 2
        )
        yield from fitted.polish(STEP, (1 - _FIRST_PART) * share, steps, prior)
        # The linear model was left unfinished. What the rules have in common finishes it.
        pull = (prior.precision @ (fitted.weights - base)[..., columns, None]).sum(axis=1)
        spread = np.linalg.pinv(prior.precision.sum(axis=1), hermitian=True)
        corrected[:, 0, columns] += (spread @ pull)[..., 0]
    else:
        yield from fitted.converge(STEP, prior, max(2, fitted.rounds.left - 1))

    most = _OWN_TERMS if spec.schema.width > _WIDE else size
    model, middles = _short(fitted, premises, base, columns, prior.precision, free, most)
    # Each split was chosen among many, which flatters the training rows like further weights.
    freedom = prior.freedom + 0.7 * grower.chance * (len(tree) - 1)
    # The fit's own expectation counts half, since noise flatters it.
    saving = fitted.deviance_of(fitted.weights - corrected) / 2
    rules = Candidate(replace(model, inference=spec.rules.inference), freedom, saving, middles)
    return [one_rule(fitted, root, corrected[:, 0], frame.size), rules]


def _supported(
    tree: Tree, root: Premises, fitted: Solver, floor: int, lots: int
) -> Learner[tuple[Tree, Bools, Fringe | None]]:
    """The rules that have `floor` persons, the columns in which each may have a term of its own,
    and their fringes. Dropping a rule only adds to the others' rows. With noise there is no floor.
    """
    frame, premises = fitted.scale.frame, replace(root, antecedents=tuple(tree.values()))
    free = np.c_[np.ones(len(tree), bool), varying(premises)[:, frame.used]]
    if fitted.noise or len(tree) < 2:
        return tree, free, None
    # Where the rows are so many that they are sampled, neither fringes nor single rows matter.
    wanted = lots == LOTS and not fitted.loss.categorical
    linear = replace(fitted.iterate, clip=fitted.deviation) if wanted else None
    query = Support(LocalLinear(frame, premises), fitted.target.fence, lots, linear)
    counts, *sums = (yield fitted.scale.ask(query, STEP)).values
    free[:, 1:] &= dissenters(counts)[:, 1:] >= max(1, floor)
    enough = counts[:, 0].sum(axis=1).round(6) >= max(1, floor)
    fringe = None
    if linear:
        grams, gradients = np.split(sums[0][enough], [frame.size], axis=1)
        second, fourth = sums[1][enough, :, 0].T
        trust = 1 / np.maximum(1, fourth / second.clip(1) / _USUAL_SQUARE)
        gradients = gradients * linear.clip / np.sqrt(linear.unit)
        fringe = Fringe(grams, gradients, float(fitted.rows.sum()), trust)
    kept = {path: tree[path] for path, keep in zip(tree, enough, strict=True) if keep}
    return kept, free[enough], fringe


def _short(
    fitted: Solver,
    premises: Premises,
    base: Floats,
    columns: Ints,
    precision: Floats,
    free: Bools,
    most: int,
) -> tuple[RuleBase, Floats]:
    """The rule base with `most` terms of each rule's own at most, and its rules' mean scores."""
    deviance = precision[..., 0, 0].sum() * fitted.deviation**2 / fitted.target.unit.mean()
    allowance = deviance * (_ALLOWANCE if fitted.loss.outcome == "number" else _CHANCY_ALLOWANCE)
    shared, own = shortened((fitted.weights - base)[..., columns], precision, free, allowance, most)
    slopes = base[:, 0].copy()
    slopes[:, columns[1:]] += shared
    weights, means = np.zeros((2, *fitted.weights.shape))
    weights[..., columns] = own
    weights[..., 0] += base[..., 0]
    means[..., columns] = precision[..., 0] / precision[..., :1, 0]
    model = rule_base(fitted, premises, slopes[:, 1:], weights, means[..., 1:])
    return model, (fitted.weights * means).sum(axis=-1).T
