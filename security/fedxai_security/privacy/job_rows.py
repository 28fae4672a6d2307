"""The rows that one job sees: capped per person, and divided into training and holdout."""

import hashlib
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedxai_core.codec import Bools
from fedxai_core.schema import Rows

Persons = NDArray[np.uint64]

_TILE = 2**12


@dataclass(frozen=True, repr=False)
class Snapshot:
    everything: Rows
    training: Rows

    def fingerprint(self) -> bytes:
        content = hashlib.sha256(np.ascontiguousarray(self.everything.x).data)
        content.update(np.ascontiguousarray(self.everything.y).data)
        return content.digest()


def _keyed_draw(words: NDArray[np.uint64], secret: bytes) -> NDArray[np.uint64]:
    """AES-CBC-MAC of each row's length and words: a keyed hash that takes all rows at once."""
    aes = Cipher(algorithms.AES(secret), modes.ECB()).encryptor()
    count, width = words.shape
    message = np.zeros((count, 2 + width + width % 2), np.uint64)
    message[:, 0], message[:, 2 : 2 + width] = width, words
    state = np.zeros((count, 2), np.uint64)
    for start in range(0, message.shape[1], 2):
        block = (state ^ message[:, start : start + 2]).tobytes()
        state = np.frombuffer(aes.update(block), np.uint64).reshape(count, 2)
    return state[:, 0]


def _held_out(rows: Rows, persons: Persons | None, fraction: float, secret: bytes) -> Bools:
    """A row's side depends on that row alone, or on its person. A shuffle would move hundreds
    of rows when one is removed."""
    held = np.zeros(len(rows), bool)
    for start in range(0, len(rows) if fraction else 0, _TILE):
        tile = slice(start, start + _TILE)
        if persons is None:
            words = np.column_stack([rows.x[tile], rows.y[tile]]).view(np.uint64)
        else:
            words = persons[tile, None]
        held[tile] = _keyed_draw(words, secret) < np.uint64(fraction * 2.0**64)
    return held


def _first_rows(persons: Persons, most: int) -> Bools:
    order = np.argsort(persons, kind="stable")
    keep = np.ones(len(persons), bool)
    keep[order[most:]] = persons[order[most:]] != persons[order[:-most]]
    return keep


def select_rows(
    rows: Rows, persons: Persons | None, most: int | None, holdout: float, secret: bytes
) -> Snapshot:
    """Keeps each person's first `most` rows. It reorders `rows` in place, to spare a copy."""
    if persons is not None and most is not None:
        keep = _first_rows(persons, most)
        rows, persons = rows[keep], persons[keep]
    held = _held_out(rows, persons, holdout, secret)
    count = len(rows) - int(held.sum())
    early, late = np.flatnonzero(held[:count]), count + np.flatnonzero(~held[count:])
    for array in (rows.x, rows.y, held):
        array[early], array[late] = array[late], array[early]
    return Snapshot(Rows(rows.x, rows.y, held), Rows(rows.x[:count], rows.y[:count]))
