"""An invertible Bloom table (Goodrich and Mitzenmacher 2011) whose cells hold whole numbers.

The sum of several tables is the table of all their entries. It lists each key with its values
added up, and nothing of which table an entry came from.
"""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Floats, Ints

PARTS = 4

# A value is four digits in this base, three of them after the point. That keeps a tiny value as
# precise as a large one, and 2^15 entries in one cell still add up exactly in a float64.
BASE = 2.0**36
_PLACES = BASE ** -np.arange(4.0)

Key = tuple[int, ...]


class KeyTotal(NamedTuple):
    """How many times a key was entered, and the sum of its values."""

    times: int
    values: Floats


@dataclass(frozen=True)
class BloomTable:
    """A key has one of `cells` cells in each of the PARTS. Another `salt` gives it other ones.

    A cell holds a count, then the sums of a check number, of the keys and of the values' digits.
    """

    cells: int
    key_length: int
    value_count: int
    salt: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return PARTS, self.cells, 2 + self.key_length + len(_PLACES) * self.value_count

    def _hash(self, key: Key) -> tuple[int, Ints]:
        """The key's check number and its cells."""
        digest = hashlib.sha256(np.array([self.salt, *key], "<i8").tobytes()).digest()
        words = np.frombuffer(digest, "<u4").astype(np.int64)
        return int(words[-1]), words[:PARTS] % self.cells

    def fill(self, entries: dict[Key, Floats]) -> Floats:
        table = np.zeros(self.shape)
        for key, values in entries.items():
            check, cells = self._hash(key)
            digits = np.trunc(values[:, None] / _PLACES)
            digits[:, 1:] = np.fmod(digits[:, 1:], BASE)
            table[np.arange(PARTS), cells] += np.r_[1, check, key, digits.ravel()]
        return table

    def peel(self, table: Floats) -> dict[Key, KeyTotal] | None:
        """Takes out keys that have a cell to themselves until none is left. None if it sticks."""
        table, entries = table.copy(), {}
        waiting = [(part, cell) for part, cell in np.argwhere(table[:, :, 0]).tolist()]
        while waiting:
            content = table[waiting.pop()].copy()
            if content[0] < 1:
                continue
            times, checks, keys, digits = np.split(content, [1, 2, 2 + self.key_length])
            key = tuple((keys // times).astype(int).tolist())
            check, cells = self._hash(key)
            if checks != times * check or key in entries:
                continue
            entries[key] = KeyTotal(int(content[0]), digits.reshape(-1, len(_PLACES)) @ _PLACES)
            table[np.arange(PARTS), cells] -= content
            waiting += enumerate(cells.tolist())
        return None if table.any() else dict(sorted(entries.items()))
