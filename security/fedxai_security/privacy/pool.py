"""Noise that is drawn ahead, kept in memory only, and handed out once.

The exact sampler takes longer over a larger draw. So it runs in whole batches at one scale, where
one value's part of the time is lost among the others' rejected attempts. A batch drawn on demand
is drawn before the computation's release time is fixed. One drawn ahead becomes available only
after a random pause of its own. None is drawn ahead until a computation's release time has passed,
or the stock afterwards would show how much of that time was spent waiting.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from fedxai_core.codec import Ints
from fedxai_security.privacy import noise

BATCH = 1024
_DURING_A_JOB = 2 * BATCH
_MOST_AHEAD = 2**20
_LONGEST_PAUSE = 0.004


class NoisePool:
    """Discrete Gaussians of deviation `noise.SCALE`. `add_noise` stands in for OpenDP's sampler
    where a benchmark or an audit needs many runs."""

    def __init__(self, add_noise: Callable[[Ints, float], Ints] | None = None) -> None:
        self._add_noise = add_noise
        self._stock: list[Ints] = []
        self._held = self._level = self._taken = 0
        self._closed = self._paused = False
        self._changed = threading.Condition()

    def _batch(self) -> Ints:
        return (self._add_noise or noise.sampler())(np.zeros(BATCH, np.int64), noise.SCALE)

    def _put(self, values: Ints) -> None:
        with self._changed:
            self._stock.append(values)
            self._held += len(values)

    def take(self, count: int) -> Ints:
        """`count` values that nobody has had, and nobody else will."""
        parts, lacking = [], count
        while lacking > 0:
            with self._changed:
                part = self._stock.pop() if self._stock else None
                self._held -= 0 if part is None else len(part)
            parts.append(self._batch() if part is None else part)
            lacking -= len(parts[-1])
        if lacking:
            self._put(parts[-1][lacking:])
        with self._changed:
            self._taken += count
            self._changed.notify()
        return np.concatenate(parts)[:count]

    def job_opened(self) -> None:
        with self._changed:
            self._level, self._taken = _DURING_A_JOB, 0
            self._changed.notify()

    def job_closed(self) -> None:
        """Stocks up for another job like the last, so that none need be drawn while that runs."""
        with self._changed:
            self._level = (
                min(self._taken * 3 // 2 + _DURING_A_JOB, _MOST_AHEAD) if self._taken else 0
            )
            self._changed.notify()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """`refill` begins no batch within this block."""
        with self._changed:
            self._paused = True
        try:
            yield
        finally:
            with self._changed:
                self._paused = False
                self._changed.notify()

    def _wanted(self) -> bool:
        return not self._paused and self._held < self._level

    def refill(self) -> None:
        """Runs until `close`, on a thread that the caller provides."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._wanted())
                if self._closed:
                    return
            batch = self._batch()
            time.sleep(secrets.SystemRandom().uniform(0, _LONGEST_PAUSE))
            self._put(batch)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
