"""Lines of inquiry that do not depend on each other share their rounds."""

from collections.abc import Generator, Sequence
from typing import TypeVar

from fedxai_core import limits
from fedxai_core.codec import Floats, pack
from fedxai_core.learning.base import Learner
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.queries.batch import MOST_PARTS, Batch, Part
from fedxai_core.queries.lots import LOTS

T = TypeVar("T")

# Like a learner, but it yields queries of one block and is sent that block's exact sum.
Inquiry = Generator[Part, Floats, T]

QUERY_BYTES = limits.MESSAGE_BYTES * 3 // 4


def together(
    inquiries: Sequence[Inquiry[T]], scale: Scale, step: str, lots: int = LOTS
) -> Learner[list[T]]:
    """Runs inquiries side by side, with as many queries in a round as the limits allow."""
    results: dict[int, T] = {}
    waiting: dict[int, Part] = {}

    def advance(index: int, answer: Floats | None) -> None:
        inquiry = inquiries[index]
        try:
            waiting[index] = next(inquiry) if answer is None else inquiry.send(answer)
        except StopIteration as finished:
            results[index] = finished.value

    for index in range(len(inquiries)):
        advance(index, None)
    while waiting:
        batch: dict[int, Part] = {}
        size = values = 0
        for index, part in list(waiting.items())[:MOST_PARTS]:
            size += len(pack(part))
            values += part.blocks()[0].size
            if batch and (size > QUERY_BYTES or values > limits.VALUES):
                break
            batch[index] = waiting.pop(index)
        sums = yield scale.ask(Batch(tuple(batch.values()), lots), step)
        for index, answer in zip(batch, sums.values, strict=True):
            advance(index, answer)
    return [results[index] for index in range(len(inquiries))]
