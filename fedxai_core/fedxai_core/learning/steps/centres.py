"""Federated fuzzy c-means. Centres start around the mean, never on rows."""

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.base import Context, Learner
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.model.features import Frame
from fedxai_core.queries.clusters import REACH, Clusters, row_bound
from fedxai_core.spec import JobSpec

STEP = "centres"

_MOST_CENTRES = 30
_EXACT_ITERATIONS, _NOISED_ITERATIONS = 6, 4
# With noise, a centre needs enough rows to place each coordinate within this many deviations.
_TOLERANCE = 0.25


def supported(spec: JobSpec, context: Context, scale: Scale, share: float) -> int:
    """How many centres the rows support. Below two, `cluster` spends nothing."""
    if not scale.frame.deviation.any():
        return 1
    if context.noise:
        reach = row_bound(scale.frame.width + 2)
        each = context.noise * reach * (_NOISED_ITERATIONS / share) ** 0.5 / _TOLERANCE
    else:
        each = 2 * max(1, spec.row_floor)
    return max(1, min(int(scale.rows / each), max(_MOST_CENTRES, spec.rules.max_rules)))


def cluster(
    spec: JobSpec, context: Context, scale: Scale, share: float, count: int
) -> Learner[Floats]:
    """At most `count` centres of the features and the target together, in standard units."""
    varies = scale.frame.gain > 0
    mean = np.zeros((1, len(varies)))
    if count < 2:
        return mean
    # RandomState's stream is frozen across numpy versions, which replaying a journal relies on.
    centres = 0.5 * np.random.RandomState(spec.rules.seed).randn(count, len(varies)) * varies
    # FCM draws all centres into the mean unless 1 / (m - 1) is about half the dimension or more.
    fuzzifier = 1 + 1 / max(3.0, int(varies.sum()) / 2)
    iterations = _NOISED_ITERATIONS if context.noise else _EXACT_ITERATIONS
    for _ in range(iterations):
        if not context.noise:
            centres = yield from _populated(centres, scale, fuzzifier, spec.row_floor)
        if len(centres) < 2:
            return mean
        query = Clusters(scale.frame, centres, fuzzifier)
        sums = yield scale.ask(query, STEP, share / iterations)
        weight, total = np.split(sums.values[0][0], [1], axis=1)
        kept = weight[:, 0] > 3 * sums.noise[0]
        centres = (total[kept] / weight[kept]).clip(-REACH, REACH) * varies
    return centres if len(centres) > 1 else mean


def _populated(centres: Floats, scale: Scale, fuzzifier: float, floor: int) -> Learner[Floats]:
    """Drops the centres with too few effective rows. That only adds to the rows of the others."""
    sums = yield scale.ask(Clusters(scale.frame, centres, fuzzifier, count_only=True), STEP)
    kept: Floats = centres[sums.values[0].ravel().round(6) >= max(floor, 1e-3)]
    return kept


def as_features(frame: Frame, centres: Floats) -> Floats:
    """Laid out like `Features.encode`, in the data's own units."""
    return frame.features.mean + centres[:, :-1] * frame.deviation


def as_inputs(frame: Frame, centres: Floats) -> Floats:
    """Laid out like `Rows.x`. A category takes its commonest level."""
    encoded, first = as_features(frame, centres), frame.features.first
    columns = []
    for index, levels in enumerate(frame.features.levels):
        block = encoded[:, first[index] : first[index + 1]]
        shares = np.c_[block, 1 - block.sum(axis=1)].round(6)
        columns.append(shares.argmax(axis=1) if levels else block[:, 0])
    return np.column_stack(columns).astype(float)
