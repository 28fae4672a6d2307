"""A whole job: the method's learner, then the measurements that every model gets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Protocol, TypeVar, cast

from fedxai_core import limits
from fedxai_core.learning.base import Context, Fit, Learner, Rounds
from fedxai_core.learning.steps import intervals
from fedxai_core.learning.steps.evaluation import STEP, caveats, evaluate
from fedxai_core.model.file import Model
from fedxai_core.spec import JobSpec

T = TypeVar("T")

EVALUATION_SHARE = 0.1
_INTERVALS_SHARE = 0.015


class MethodModule(Protocol):
    """`fedxai_core.learning.methods.METHOD`. `plan` gives each step's share of the budget."""

    learn: Callable[[JobSpec, Context], Learner[Fit]]
    plan: Callable[[JobSpec], dict[str, float]]


def _method(spec: JobSpec) -> MethodModule:
    return cast(MethodModule, import_module(f"fedxai_core.learning.methods.{spec.method}"))


def _measuring(spec: JobSpec) -> dict[str, float]:
    """The steps after the method's, with their shares. Each takes two rounds."""
    if not spec.holdout:
        return {}
    if spec.schema.kind != "number":
        return {STEP: EVALUATION_SHARE}
    return {STEP: EVALUATION_SHARE - _INTERVALS_SHARE, intervals.STEP: _INTERVALS_SHARE}


def plan(spec: JobSpec) -> dict[str, float]:
    """How a private job means to divide its budget. It reads no rows."""
    later = _measuring(spec)
    share = 1 - sum(later.values())
    return {step: part * share for step, part in _method(spec).plan(spec).items()} | later


def _within(share: float, start: Callable[[Context], Learner[T]], context: Context) -> Learner[T]:
    """Runs a learner on a part of the budget, which it sees as the whole."""
    learner = start(replace(context, noise=context.noise / share**0.5))
    try:
        ask = next(learner)
        while True:
            context.rounds.left -= 1
            ask = learner.send((yield replace(ask, share=ask.share * share)))
    except StopIteration as finished:
        result: T = finished.value
        return result


def learn(spec: JobSpec, context: Context) -> Learner[Model]:
    """The model's `privacy` is left for the driver, which knows what was charged."""
    later = _measuring(spec)
    context = replace(context, rounds=Rounds(limits.USUAL_ROUNDS - 2 * len(later)))
    fit = yield from _within(1 - sum(later.values()), partial(_method(spec).learn, spec), context)
    quality = leakage = spans = None
    if STEP in later:
        quality, leakage = yield from _within(later[STEP], partial(evaluate, fit), context)
    if intervals.STEP in later:
        find = partial(intervals.find_intervals, fit, quality)
        spans = yield from _within(later[intervals.STEP], find, context)
    return Model(
        schema=spec.schema,
        method=spec.method,
        predictor=fit.predictor,
        centres=fit.centres,
        rows=fit.rows,
        notes=fit.notes + caveats(quality),
        quality=quality,
        leakage=leakage,
        intervals=spans,
        holdout=spec.holdout,
        filter=spec.filter,
    )
