"""What passes between a learner and whatever drives it."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.model.file import Predictor
from fedxai_core.queries.base import Query
from fedxai_core.schema import Rows

T = TypeVar("T")


@dataclass(frozen=True)
class Ask:
    """One round.

    `step` is what people see while it runs. `share` is its part of the learner's budget: the
    shares of all rounds add up to at most 1, and an exact job ignores them. `rows` is a public
    upper bound on a client's rows; a tight one makes an exact sum more precise (see `Block`).
    """

    query: Query
    step: str
    share: float = 0.0
    rows: int = limits.ROWS


@dataclass(frozen=True)
class Sums:
    """Per block: the sum over `clients` clients, and the deviation of the noise in each value."""

    values: Sequence[Floats]
    noise: Sequence[float]
    clients: int


@dataclass
class Checkpoint:
    """Rounds of an `SgdQuery` are not journalled. The learner keeps its state after `rounds` of
    them here instead; the driver stores it after each, and hands it back after a crash."""

    rounds: int = 0
    vectors: list[np.typing.NDArray[np.floating]] = field(default_factory=list)


@dataclass
class Rounds:
    """How many more rounds a learner may take, for a job of `limits.USUAL_ROUNDS` in all. Steps
    that gain from more rounds stop there. Those that a result needs do not."""

    left: int = limits.USUAL_ROUNDS


@dataclass(frozen=True)
class Context:
    """`noise` is the deviation that a block of bound 1 would carry if it had the whole budget.

    So a block with part p of the budget carries about `noise * bound / sqrt(p)`. It is 0 in an
    exact job. `clients` is the size of the cohort at the start.
    """

    noise: float = 0.0
    clients: int = 1
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    rounds: Rounds = field(default_factory=Rounds)


@dataclass(frozen=True)
class Fit:
    """What a method learnt. `centres` is as in `Model`.

    `baseline` holds the scores of the model that ignores the inputs, and `deviation` is that of
    its residuals.
    """

    predictor: Predictor
    centres: Floats
    rows: float
    baseline: Floats | float
    deviation: float
    notes: tuple[str, ...] = ()


Learner = Generator[Ask, Sums, T]


def drive(learner: Learner[T], answer: Callable[[Ask], Sums]) -> T:
    try:
        ask = next(learner)
        while True:
            ask = learner.send(answer(ask))
    except StopIteration as finished:
        result: T = finished.value
        return result


def run_local(learner: Learner[T], parts: Sequence[Rows]) -> T:
    """Runs a learner on rows that are at hand, with plain exact sums."""
    training = [part if part.holdout is None else part[~part.holdout] for part in parts]

    def answer(ask: Ask) -> Sums:
        seen = parts if ask.query.sees_holdout else training
        totals = [ask.query.total(part) for part in seen]
        values = [np.sum(block, axis=0) for block in zip(*totals, strict=True)]
        return Sums(values, [0.0] * len(values), len(parts))

    return drive(learner, answer)
