"""Rules through noise: one linear model first, then as many rules as the rows can pay for."""

import math
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Ask, Context, Learner
from fedxai_core.learning.steps.antecedents import clustered, narrowed, open_sets, premises_of
from fedxai_core.learning.steps.growth import Split
from fedxai_core.learning.steps.newton import Descent
from fedxai_core.learning.steps.ridge import Fitted
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.model.rules import Antecedent
from fedxai_core.queries.gradients import COUNT_WEIGHT, CellGradients
from fedxai_core.queries.splits import first_cells
from fedxai_core.spec import JobSpec

STEP = "rules"

# The `_room` that a rule needs. Fewer than three rules do not repay the budget that finds them.
_ROOM_PER_RULE, _FEWEST_RULES = 12, 3
# Drawing noise takes most of a client's time, so this bounds the values in a round of splits.
_MOST_VALUES = 100_000
_WHITENINGS = 4


def _size(scale: Scale) -> int:
    """The number of coefficients in a consequent."""
    return int(np.count_nonzero(scale.frame.deviation)) + 1


def _room(context: Context, scale: Scale) -> float:
    """A Gram matrix's eigenvalues over those of its noise, were it given the whole budget."""
    return float(scale.rows / (context.noise * _size(scale) ** 1.5))


def affordable_rules(spec: JobSpec, context: Context, scale: Scale) -> int:
    size, cells = _size(scale), sum(premises_of(scale, 5).sizes)
    most = min(
        _room(context, scale) / _ROOM_PER_RULE,
        scale.rows / (10 * size),
        _MOST_VALUES / (cells * size),
    )
    return min(int(most), spec.rules.max_rules) if size > 1 and most >= _FEWEST_RULES else 1


def fit_noised(
    spec: JobSpec, context: Context, scale: Scale, centres: Floats, share: float
) -> Learner[Fitted]:
    """Spends at most `share`."""
    room, sets = _room(context, scale), spec.rules.sets or 5
    rules = affordable_rules(spec, context, scale)
    clusters = None
    if spec.rules.antecedents == "clustered":
        clusters = list(clustered(scale, sets, centres).antecedents)
        rules = len(clusters)
    # Shortening rows lowers the noise but takes the fit away from least squares.
    reach = math.sqrt(max(1, min(4, room / 8), min(64, room / (rules * _ROOM_PER_RULE))))
    descent = Descent(scale.frame, premises_of(scale, sets), scale.rows, reach)
    if _size(scale) == 1:
        yield from descent.step(STEP, share)
        return descent.fitted

    linear = share * (max(0.1, 15 / room) if rules > 1 else 1)
    for _ in range(_WHITENINGS):
        yield from descent.step(STEP, linear / 2 / _WHITENINGS, 0.7)
    yield from _polish(descent, linear / 2, 5 if rules == 1 else 2)
    if rules == 1:
        return descent.fitted

    share -= linear
    if clusters:
        descent.branch(clusters, [0] * rules)
    else:
        share /= 2
        yield from _grow(descent, rules, share)
    yield from descent.step(STEP, 0.4 * share, 0.75)
    yield from _polish(descent, 0.6 * share, 2)
    return descent.fitted


def _rising(share: float, parts: int, ratio: float) -> list[float]:
    weights = ratio ** np.arange(parts)
    return [float(share * weight) for weight in weights / weights.sum()]


def _polish(descent: Descent, share: float, steps: int) -> Learner[None]:
    """Later steps get more, since their noise is what stays in the model."""
    for part in _rising(share, steps, 1.15):
        yield from descent.step(STEP, part)


def _grow(descent: Descent, rules: int, share: float) -> Learner[None]:
    """Each level refits the rules so far, and then splits those whose two sides disagree."""
    fewest = descent.rows.sum() / (2 * rules)
    for level, part in enumerate(_rising(share, math.ceil(math.log2(rules)), 1.5)):
        if level:
            part /= 2
            yield from descent.step(STEP, part, 0.6)
        sums = yield Ask(CellGradients(replace(descent.iterate, clip=descent.quartile)), STEP, part)
        leaves = descent.iterate.premises.antecedents
        splits = {
            rule: split
            for rule, cells in enumerate(sums.values[0])
            if (split := _best_split(descent, rule, cells, sums.noise[0], fewest))
        }
        chosen = sorted(splits, key=lambda rule: -splits[rule].gain)[: rules - len(leaves)]
        antecedents: list[Antecedent] = []
        parents: list[int] = []
        for rule, leaf in enumerate(leaves):
            children = splits[rule].children if rule in chosen else (leaf,)
            antecedents += children
            parents += [rule] * len(children)
        descent.branch(antecedents, parents)


def _best_split(
    descent: Descent, rule: int, cells: Floats, noise: float, fewest: float
) -> Split | None:
    """A score test: each side is taken to have its share of the rule's own Gram matrix."""
    premises, inverse = descent.iterate.premises, descent.inverses[rule]
    leaf = premises.antecedents[rule]
    counts, gradients = cells[:, 0] / COUNT_WEIGHT, cells[:, 1:]
    fewest = max(fewest, 2 * noise / COUNT_WEIGHT)
    residuals = gradients @ np.linalg.pinv(descent.iterate.whitening)[:, 0]
    best = None
    for index, (start, end) in enumerate(pairwise(first_cells(premises))):
        sets = np.array(open_sets(leaf, index, end - start), int)
        if premises.features.levels[index]:
            # Levels with like residuals belong on the same side.
            sets = sets[np.argsort((residuals / counts.clip(fewest / 4))[start + sets])]
        for cut in range(1, len(sets)):
            left, right = start + sets[:cut], start + sets[cut:]
            rows = counts[left].sum(), counts[right].sum()
            if min(rows) < fewest:
                continue
            part = rows[0] / sum(rows)
            gap = (1 - part) * gradients[left].sum(axis=0) - part * gradients[right].sum(axis=0)
            variance = noise**2 * ((1 - part) ** 2 * len(left) + part**2 * len(right))
            # The best of many splits owes more to noise than the average one does.
            gain = (gap @ inverse @ gap - 1.5 * variance * np.trace(inverse)) / (part * (1 - part))
            if gain > (best.gain if best else 0):
                children = (
                    narrowed(leaf, index, sets[:cut].tolist()),
                    narrowed(leaf, index, sets[cut:].tolist()),
                )
                best = Split(float(gain), children)
    return best
