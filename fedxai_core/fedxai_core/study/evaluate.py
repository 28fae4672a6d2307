"""The rounds of `job evaluate`.

A loss q is a row's deviance under a model, or the difference of two. Models that err on the same
rows have a small difference, so it is clipped, summed and noised by itself.

Errors have long tails. A cap C that holds every row would drown the holdout's n rows in noise, of
deviation s C / n, and a lower one alone would flatter the model. So

    mean q = mean over the holdout of clip(q, C) + mean over the training rows of (q - clip(q, C)).

The training rows are many, and no row is in both sums, so the second costs no budget. It misses the
holdout's own excess by t = sqrt(E (|q| - C)+^2 / n), which the interval counts. The first round
finds the sizes of q, and from them the least C at which t is small beside the noise. Without noise
that is a C beyond every row.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Context, Learner
from fedxai_core.model.file import Model
from fedxai_core.queries.study import LossSizes, LossSums, Scored, Subgroups
from fedxai_core.schema import Column, Schema, fold
from fedxai_core.spec import JobSpec
from fedxai_core.study.document import estimate, group_names
from fedxai_core.study.evaluation import Evaluation, Loss, Scores
from fedxai_core.study.moments import showing

STEP = "evaluate"

_SIZES_SHARE = 0.2
# Edges for the sizes of losses, as multiples of a model's own holdout loss.
_NOISED_EDGES, _EXACT_EDGES = 2.0 ** np.arange(-8, 17), 2.0 ** (np.arange(-80, 240) / 4)
# The noise is at least this many times t.
_NOISE_OVER_TAIL = 1.8
# The bins beyond the last that shows: how many, the most rows in the first in deviations of the
# noise, and the least and the most of its rows that each next one keeps.
_HIDDEN_BINS, _SHOWN, _KEPT = 3, 1.5, (0.2, 0.4)
# A model fits its training rows better, so their excess is trusted only to within this part.
# Noise keeps it from fitting them much better.
_TRUST, _NOISED_TRUST = 0.3, 0.08
# A model is overfitted if this top part of its losses is this many times as full in the holdout.
_TOP, _MORE = 0.05, 1.5
# A mean is given once its rows are this many deviations of their noise.
_DEVIATIONS = 4
# The first loss, less the second, less their difference, is 0.
_AGREEMENT = np.array([1, -1, -1])


def _reading(column: Column) -> Column:
    """Without what does not change the values that are read."""
    return replace(
        column, name="-" if column.derived else fold(column.name), bounds=None, trend=None
    )


def joint_schema(models: Sequence[Model], others: Sequence[Column] = ()) -> Schema:
    """A schema with the inputs of all `models`, and with `others`."""
    first = models[0].schema
    inputs: dict[Column, Column] = {}
    for column in (*others, *(column for model in models for column in model.schema.inputs)):
        taken = {fold(c.name) for c in inputs.values()}
        if _reading(column) not in inputs and fold(column.name) in taken:
            require(column.derived, f"the models read {column.name!r} with other levels or markers")
            column = replace(column, name=f"{column.name} ({len(inputs)})")
        inputs.setdefault(_reading(column), replace(column, trend=None))
    schema = replace(first, inputs=tuple(inputs.values()))
    for model in models:
        scored(model, schema)
    return schema


def scored(model: Model, schema: Schema) -> Scored:
    """Raises unless a job of this `schema` can score `model`."""
    tasks = [
        (_reading(one.target), one.kind, one.exposure and _reading(one.exposure))
        for one in (model.schema, schema)
    ]
    require(tasks[0] == tasks[1], "the models differ in their target, outcome or exposure")
    places = {_reading(column): place for place, column in enumerate(schema.inputs)}
    for column in model.schema.inputs:
        require(_reading(column) in places, f"the job lacks a model's input {column.name!r}")
    return Scored(model.predictor, tuple(places[_reading(c)] for c in model.schema.inputs))


class _Sizes(NamedTuple):
    """The distribution of |q|, as `values` with `weights` that add up to 1. `held` is the largest
    that shows in the holdout. The training rows' losses are `alike`, or say nothing of its tail."""

    values: Floats
    weights: Floats
    held: float
    alike: bool

    @classmethod
    def of(cls, edges: Floats, sides: Floats, noise: float) -> "_Sizes":
        """From the counts of both sides. With noise, the training rows stand in for the holdout,
        unless their losses are plainly smaller."""
        alike = bool(noise) and not _overfitted(sides, noise)
        tops, counts = np.append(edges, 2 * edges[-1]), sides[0 if alike else 1]
        require(counts.max() > 3 * noise, "there are too few rows to evaluate on at this epsilon")
        # Rows crowd to the low end of the far bins.
        values = 0.6 * np.append(0, edges) + 0.4 * tops
        if not noise:
            return cls(values, counts / counts.sum(), float(tops[counts > 0].max()), alike)
        fullest = int(counts.argmax())
        shown = showing(counts / noise, fullest)
        held = tops[showing(sides[1] / noise, min(fullest, int(sides[1].argmax()))) - 1]
        # Beyond the last bin that shows, the counts go on falling.
        last, before = counts[shown - 1], counts[max(0, shown - 2)]
        kept = np.clip(last / max(before, last), *_KEPT)
        steps = np.arange(1, _HIDDEN_BINS + 1)
        hidden = min(last * kept, _SHOWN * noise) * kept ** (steps - 1)
        weights = np.r_[counts[:shown].clip(0), hidden]
        values = np.r_[values[:shown], values[shown - 1] * 2.0**steps]
        return cls(values, weights / weights.sum(), float(held) / 2, alike)

    def excess(self, cap: float) -> float:
        """The mean of (|q| - cap)+^2."""
        return float(self.weights @ (self.values - cap).clip(0) ** 2)

    def unseen(self, cap: float) -> float:
        """The mean of (|q| - cap)+ that the training rows do not make up for."""
        return 0.0 if self.alike else float(self.weights @ (self.values - cap).clip(0))

    def cap(self, rows: float, noise: float) -> float:
        """For `rows` holdout rows, and a sum with this `noise`."""
        cap = self.held
        while noise and _NOISE_OVER_TAIL * math.sqrt(self.excess(cap) * rows) > noise * cap:
            cap *= 1.1
        return cap


def _overfitted(sides: Floats, noise: float) -> bool:
    """Whether far more of the holdout than of the training rows have a large loss."""
    rows = sides.sum(axis=1).clip(1)
    beyond = np.cumsum(sides[:, ::-1], axis=1) / rows[:, None]
    place = int((beyond[0] > _TOP).argmax())
    doubt = noise * math.sqrt(place + 1) / rows[1]
    return bool(beyond[1, place] > _MORE * beyond[0, place] + 3 * doubt)


def _unit(model: Model) -> float:
    """About the size of its mean deviance."""
    low, high = model.predictor.loss.bounds
    usual = model.headline.value if model.headline else min(high - low, 1e100) / 10
    return (usual**2 if model.schema.kind == "number" else usual) if 0 < usual < 1e90 else 1.0


def evaluate(spec: JobSpec, context: Context, models: Sequence[Model]) -> Learner[Evaluation]:
    """`models` are those that `spec.study` names. `privacy` is left for the driver."""
    assert spec.study is not None
    schema, exact, place = spec.schema, not context.noise, spec.study.place(spec.schema)
    column = None if place is None else schema.inputs[place]
    by = Subgroups(place or 0, len(column.levels) if column else 0)
    each = tuple(scored(model, schema) for model in models)
    edges = min(map(_unit, models)) * (_EXACT_EDGES if exact else _NOISED_EDGES)
    sums = yield Ask(LossSizes(exact, each, edges), STEP, _SIZES_SHARE)
    counts = [values.reshape(2, -1).round(6) for values in sums.values]
    floor = max(1, spec.row_floor) if exact else 1
    require(not exact or counts[0][1].sum() >= floor, "there are too few rows to evaluate on")
    sizes = [_Sizes.of(edges, *pair) for pair in zip(counts, sums.noise, strict=True)]

    held = max(1.0, spec.holdout * float(np.sum(counts)) / len(counts))
    reach = max(1.0, (1 - spec.holdout) / spec.holdout / 2)
    query = LossSums(exact, each, by, *np.ones((2, len(sizes))))
    noises = [context.noise / math.sqrt(b.share * (1 - _SIZES_SHARE)) for b in query.blocks()[1:]]
    caps = np.array([s.cap(held, noise) for s, noise in zip(sizes, noises, strict=True)])
    query = replace(query, caps=caps, tails=reach * caps)
    sums = yield Ask(query, STEP, 1 - _SIZES_SHARE)

    tables, noise = np.reshape(sums.values, (len(sums.values), 2, by.count)), np.array(sums.noise)
    names = group_names(column)
    lines = [(tables.sum(axis=2), noise * math.sqrt(by.count))]
    lines += [(tables[:, :, group], noise) for group in range(len(names) - 1)]
    # A log loss is half the deviance.
    scale = 0.5 if schema.target.levels else 1.0
    trust = np.array([_NOISED_TRUST if m.privacy and m.privacy.epsilon else _TRUST for m in models])
    groups, level = [], 0.0
    for name, (table, noise) in zip(names, lines, strict=True):
        rows = estimate(round(float(table[0, 1]), 3), float(noise[0]), 0)
        if table[0].min() < _DEVIATIONS * noise[0] or rows.value < floor:
            groups.append(Scores(name, rows))
            continue
        means, blurs, doubts = _means(table, noise, caps, reach, trust)
        # A group's losses are taken to spread as those of all rows do, in proportion to their mean.
        size = np.maximum(means, np.sqrt(blurs))[: len(models)].sum()
        level = level or size or 1.0
        spread = (size / level) ** 2 / rows.value
        tails = spread * np.array([one.excess(cap) for one, cap in zip(sizes, caps, strict=True)])
        sampling = spread * np.array([one.excess(0) for one in sizes]) - means**2 / rows.value
        unseen = size / level * np.array([s.unseen(c) for s, c in zip(sizes, caps, strict=True)])
        variances = blurs + doubts + unseen**2 + np.array([tails, np.maximum(sampling, tails)])
        losses = [
            Loss(*(estimate(scale * mean, scale * deviation, least) for deviation in deviations))
            for mean, deviations, least in zip(
                means, np.sqrt(variances).T, (0, 0, -math.inf), strict=False
            )
        ]
        groups.append(Scores(name, rows, tuple(losses[: len(models)]), *losses[len(models) :]))
    require(groups[0].losses, "the holdout is too small to evaluate on at this epsilon")
    return Evaluation(
        schema=schema,
        filter=spec.filter,
        by=column.name if column else "",
        models=spec.study.models,
        measure="log loss" if scale < 1 else "MSE" if schema.kind == "number" else "deviance",
        groups=tuple(groups),
        caps=() if exact else tuple((scale * caps).tolist()),
    )


def _means(
    table: Floats, noise: Floats, caps: Floats, reach: float, trust: Floats
) -> tuple[Floats, Floats, Floats]:
    """From one group's sums of `LossSums`: each mean loss, its variance from the noise, and that
    from trusting the training rows for its tail, which holds to within each model's `trust`."""
    rows, units = table[0].clip(1e-9), np.outer(caps, [reach * noise.all(), 1])
    parts = table[1:] / rows
    variances = (noise[1:, None] ** 2 + (parts * noise[0]) ** 2) * (units / rows) ** 2
    doubts = trust**2 * ((parts * units)[:, 0] ** 2 - variances[:, 0]).clip(0)[: len(trust)]
    doubts = np.append(doubts, doubts.sum())[: len(caps)]
    means, blurs = (parts * units).sum(axis=1), variances.sum(axis=1)
    if len(means) == len(_AGREEMENT) and noise.all():
        # Least squares, so that the three agree. Each model's mean then also draws on the other's.
        pull = blurs / blurs.sum()
        means, blurs = means - pull * _AGREEMENT * (means @ _AGREEMENT), blurs * (1 - pull)
    return means, blurs, doubts
