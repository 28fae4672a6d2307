"""A whole job: the method's learner, then the measurements that every model gets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Protocol, TypeVar, cast

from fedxai_core.learning.base import Context, Fit, Learner
from fedxai_core.learning.steps.evaluation import STEP, caveats, evaluate
from fedxai_core.model.file import Model
from fedxai_core.spec import JobSpec

T = TypeVar("T")

EVALUATION_SHARE = 0.1


class MethodModule(Protocol):
    """`fedxai_core.learning.methods.METHOD`. `plan` gives each step's share of the budget."""

    learn: Callable[[JobSpec, Context], Learner[Fit]]
    plan: Callable[[JobSpec], dict[str, float]]


def _method(spec: JobSpec) -> MethodModule:
    return cast(MethodModule, import_module(f"fedxai_core.learning.methods.{spec.method}"))


def _learning_share(spec: JobSpec) -> float:
    return 1 - EVALUATION_SHARE if spec.holdout else 1.0


def plan(spec: JobSpec) -> dict[str, float]:
    """How a private job means to divide its budget. It reads no rows."""
    share = _learning_share(spec)
    steps = {step: part * share for step, part in _method(spec).plan(spec).items()}
    return steps | ({STEP: EVALUATION_SHARE} if spec.holdout else {})


def _within(share: float, start: Callable[[Context], Learner[T]], context: Context) -> Learner[T]:
    """Runs a learner on a part of the budget, which it sees as the whole."""
    learner = start(replace(context, noise=context.noise / share**0.5))
    try:
        ask = next(learner)
        while True:
            ask = learner.send((yield replace(ask, share=ask.share * share)))
    except StopIteration as finished:
        result: T = finished.value
        return result


def learn(spec: JobSpec, context: Context) -> Learner[Model]:
    """The model's `privacy` is left for the driver, which knows what was charged."""
    method = _method(spec)
    fit = yield from _within(_learning_share(spec), lambda c: method.learn(spec, c), context)
    quality = leakage = None
    if spec.holdout:
        measure = partial(evaluate, fit)
        quality, leakage = yield from _within(EVALUATION_SHARE, measure, context)
    return Model(
        schema=spec.schema,
        method=spec.method,
        predictor=fit.predictor,
        centres=fit.centres,
        rows=fit.rows,
        notes=fit.notes + caveats(quality),
        quality=quality,
        leakage=leakage,
    )
