"""Answers as words that add up modulo 2^64, or 2^32 for network weights.

A noised answer also has controls: values that are zero before the noise, so that auditors can
measure the noise itself. Last come a count of clients whose answer was out of range, and two
words that every client leaves at zero. If those do not add up to zero, the masks did not cancel.
"""

import math
import os
from collections.abc import Sequence

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats, Ints
from fedxai_core.errors import require
from fedxai_core.learning.base import Sums
from fedxai_core.queries.base import Query, SgdQuery
from fedxai_security.privacy.noise import decode_noised, noised_size
from fedxai_security.secure_sum.masks import Words
from fedxai_security.secure_sum.views import View

_TRAILER = 3
_TILE = 2**15


class Layout:
    """How one round's answers are encoded. Every party derives it from the view alone, but for
    the `size` of a noised answer, which has `Terms.controls` too."""

    def __init__(self, query: Query, view: View, cohort: int, controls: int = 0) -> None:
        self._blocks, self._view, self._cohort = query.blocks(), view, cohort
        narrow = isinstance(query, SgdQuery)
        self._signed = np.dtype("<i4" if narrow else "<i8")
        self.dtype = np.dtype("<u4" if narrow else "<u8")
        self._values = sum(noised_size(b) if view.sensitivity else b.size for b in self._blocks)
        self.size = self._values + controls + _TRAILER
        self.ranges = [block.bound * (1 if narrow else max(1, view.rows)) for block in self._blocks]
        # The whole cohort at the edge of the range, each rounded up, still fits a signed word.
        room = 2**31 - limits.CLIENTS if narrow else 2**62
        self.steps = [2.0 ** math.ceil(math.log2(reach * cohort / room)) for reach in self.ranges]

    def _parts(self, words: Words) -> list[Ints]:
        ends = np.cumsum([block.size for block in self._blocks])
        return np.split(words.view(self._signed), ends)[:-1]

    def encode(self, values: Sequence[Floats]) -> Words:
        """Raises OverflowError for a value that is out of range, NaN or infinite."""
        words: Words = np.zeros(self.size, self.dtype)
        blocks = zip(self._parts(words), values, self.ranges, self.steps, strict=True)
        for part, block, reach, step in blocks:
            flat = np.reshape(block, len(part))
            for start in range(0, len(flat), _TILE):
                tile = flat[start : start + _TILE]
                if not -reach <= float(tile.min()) <= float(tile.max()) <= reach:
                    raise OverflowError(f"a value is not a number between -{reach:g} and {reach:g}")
                scaled = np.multiply(tile, 1 / step, dtype=np.float64)
                part[start : start + _TILE] = np.rint(scaled, out=scaled)
        return words

    def encode_noised(self, total: Ints) -> Words:
        return np.append(total, np.zeros(_TRAILER, np.int64)).view(np.uint64)

    def encode_fault(self) -> Words:
        """Random values, since zeros would give away the sum of the other clients."""
        random = bytearray(os.urandom(self.size * self.dtype.itemsize))
        words: Words = np.frombuffer(random, self.dtype)
        words[-_TRAILER:] = 1, 0, 0
        return words

    def controls(self, total: Words) -> bytes:
        """The sums of noise alone, as little-endian 64-bit integers. Empty if it is exact."""
        return total[self._values : -_TRAILER].tobytes()

    def decode(self, total: Words) -> Sums:
        faults, *checks = total[-_TRAILER:].tolist()
        require(
            not any(checks),
            "the masks did not cancel: a client sent a wrong answer, or was shown another view",
        )
        require(
            not faults,
            f"{faults} of {self._cohort} clients had a value out of range, NaN or infinite, or "
            "data that was replaced during the job; the log of each such client has the details",
        )
        if self._view.sensitivity:
            values = total[: self._values].view(np.int64)
            return decode_noised(values, self._blocks, self._view.sensitivity, self._cohort)
        blocks = zip(self._parts(total), self._blocks, self.steps, strict=True)
        exact = [np.multiply(p.reshape(b.shape), step, dtype=np.float64) for p, b, step in blocks]
        return Sums(exact, [0.0] * len(exact), self._cohort)
