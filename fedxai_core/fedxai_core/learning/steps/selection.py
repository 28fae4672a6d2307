"""Rules without noise: fit several rule bases, and keep the one that validates best."""

import math

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.antecedents import clustered, premises_of
from fedxai_core.learning.steps.growth import Tree, grow, pruned
from fedxai_core.learning.steps.inquiry import QUERY_BYTES, together
from fedxai_core.learning.steps.ridge import (
    WEIGHTINGS,
    Candidate,
    Fitted,
    first_best,
    fit_global,
    fit_rules,
    penalty,
)
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.model.rules import Premises
from fedxai_core.queries.consequents import Basis
from fedxai_core.queries.lots import LOTS, LotSizes
from fedxai_core.spec import JobSpec

# A clustered rule names one set of every input, so with many sets it would fire on few rows.
_CLUSTERED_SETS, _GROWN_SETS = [3, 5], [5, 7, 9]
# More rules must lower the error by more than this part of it.
_MARGIN = 0.003
# A subtree is fitted if its estimated error is within about this many deviations of the best.
_DOUBT = 5
# Splits are judged on at most this many features, since their cost grows with the square.
_SPLIT_COLUMNS = 20
# Choosing the antecedents is nine tenths of the work, and more rows than this barely change them.
SEARCH_ROWS = 100_000


def _lots_to_search(scale: Scale) -> Learner[int]:
    """Equal rows share a lot, so the lots' sizes vary by as much as rows repeat."""
    if scale.rows < 2 * SEARCH_ROWS:
        return LOTS
    sizes = (yield scale.ask(LotSizes(), "grow rules")).values[0].round()
    repeats = max(1, sizes.var() / sizes.mean())
    lots: int = math.ceil(SEARCH_ROWS * repeats / sizes.mean())
    return lots if 2 * lots <= LOTS else LOTS


def select(spec: JobSpec, scale: Scale, centres: Floats) -> Learner[Fitted]:
    options, frame = spec.rules, scale.frame
    varying = tuple(np.flatnonzero(frame.deviation).tolist())
    whole = Basis(frame, varying, np.zeros(frame.width + 1))
    inquiry = fit_global(whole, premises_of(scale, options.sets or 3), scale.rows)
    (linear,) = yield from together([inquiry], scale, "linear model")
    if options.max_rules == 1 or not frame.target_deviation:
        return linear.fitted

    def corrections(most: int) -> tuple[Basis, Floats]:
        """A basis of the `most` features that weigh most in the linear model, and its penalty."""
        base = linear.fitted.consequents[0]
        weights = np.abs(base[whole.places[1:]]).round(6)
        chosen = np.sort(np.argsort(-weights, kind="stable")[:most])
        places = np.ix_(*[np.append(0, chosen + 1)] * 2)
        basis = Basis(frame, tuple(varying[place] for place in chosen), base)
        return basis, penalty(linear.gram[places] / scale.rows)

    lots = yield from _lots_to_search(scale)
    shapes: list[Premises] = []
    if options.antecedents != "grown":
        counts = [options.sets] if options.sets else _CLUSTERED_SETS
        shapes += [clustered(scale, sets, centres) for sets in counts]
    if options.antecedents != "clustered":
        counts = [options.sets] if options.sets else _GROWN_SETS
        roots = [premises_of(scale, sets) for sets in counts]
        cells = min(2 * options.max_rules, limits.RULES) * sum(roots[-1].sizes)
        basis, cost = corrections(min(_SPLIT_COLUMNS, math.isqrt(limits.VALUES // cells) - 2))
        growing = [grow(basis, root, cost, spec.row_floor, options.max_rules) for root in roots]
        trees = yield from together(growing, scale, "grow rules", lots)
        shapes += _promising(roots, trees, options.max_rules, linear, lots / LOTS)

    # The leave-one-out query carries a square matrix per rule and power, in one message.
    basis, cost = corrections(math.isqrt(QUERY_BYTES // (8 * WEIGHTINGS * options.max_rules)) - 3)
    shapes = [shape for shape in shapes if len(shape.antecedents) > 1]

    def fit(shapes: list[Premises], lots: int) -> Learner[list[Candidate]]:
        fitting = [fit_rules(basis, shape, cost, scale.rows, spec.row_floor) for shape in shapes]
        return list(filter(None, (yield from together(fitting, scale, "fit rules", lots))))

    candidates = yield from fit(shapes, lots)
    if candidates and lots < LOTS:
        candidates = yield from fit([_best(candidates).premises], LOTS)
    return _best([linear, *candidates])


def _score(premises: Premises, error: float, rows: float) -> float:
    """Leaving a row out does not undo the choice of antecedents, so the error flatters more rules
    and finer sets. Each further rule pays half a row's error for each place it could be cut."""
    cuts = max((partition.sets - 1 for partition in premises.partitions if partition), default=1)
    return error * (1 + (len(premises.antecedents) - 1) * cuts / 2 / rows)


def _promising(
    roots: list[Premises], trees: list[Tree], most: int, linear: Candidate, part: float
) -> list[Premises]:
    """The subtrees worth fitting, by their splits' own estimate on this `part` of the rows."""
    scored, rows = [], float(linear.fitted.rows.sum()) * part
    for root, tree in zip(roots, trees, strict=True):
        subtrees = pruned(tree, most)
        for gain, leaves in (subtrees[size - 1] for size in _sizes(len(subtrees))):
            shape = replace(root, antecedents=leaves)
            scored.append((_score(shape, max(0, linear.error * part - gain), rows), shape))
    # The estimate is the rougher, the fewer rows there are.
    limit = min(score for score, _ in scored) + linear.error * part * _DOUBT / math.sqrt(rows)
    return [shape for score, shape in scored if score <= limit]


def _best(candidates: list[Candidate]) -> Fitted:
    candidates = sorted(candidates, key=lambda candidate: len(candidate.fitted.rows))
    scores = [_score(c.fitted.premises, c.error, float(c.fitted.rows.sum())) for c in candidates]
    return candidates[first_best(np.array(scores), _MARGIN)].fitted


def _sizes(most: int) -> list[int]:
    """The numbers of rules worth trying: each about two thirds of the next."""
    return sorted({round(most / 1.5**step) for step in range(7)} - {0})
