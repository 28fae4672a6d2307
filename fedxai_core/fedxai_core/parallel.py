"""Long passes over rows, shared among the processor's cores. numpy lets go of the GIL for them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")

SPAN_ROWS = 2**16
# With more, threads only wait for the GIL.
_MOST_THREADS = 4


def over_spans(work: Callable[[slice], T], count: int, span: int = SPAN_ROWS) -> Iterator[T]:
    """`work`'s results, in order, for the slices of `span` rows that cover `count` rows.

    There is always at least one slice. They depend on `count` alone, so the results are the same
    on any machine. What is set per thread, such as `np.errstate`, must be set within `work`.
    """
    spans = [slice(start, min(count, start + span)) for start in range(0, max(1, count), span)]
    if len(spans) == 1:
        yield work(spans[0])
        return
    from threadpoolctl import threadpool_limits

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(cores or 1, _MOST_THREADS)) as pool:
        yield from pool.map(work, spans)


def added_up(
    work: Callable[[slice], list[NDArray[Any]]], count: int, span: int = SPAN_ROWS
) -> list[NDArray[Any]]:
    """The sums of the arrays that `work` returns for each slice of `over_spans`."""
    parts = over_spans(work, count, span)
    totals = next(parts)
    for part in parts:
        for total, term in zip(totals, part, strict=True):
            total += term
    return totals
