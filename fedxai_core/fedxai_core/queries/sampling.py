"""Deals rows into lots by their values, so that a sample is the same whoever holds the rows."""

import numpy as np

from fedxai_core.queries.base import CHUNK_ROWS
from fedxai_core.schema import Rows

_BITS = 10
LOTS = 1 << _BITS
# 2^64 over the golden ratio (Knuth, The Art of Computer Programming, section 6.4).
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# A row is hashed by its target and this many inputs at most, evenly spaced among them.
_HASHED = 6


def sample(rows: Rows, lots: int) -> Rows:
    """The rows of the first `lots` lots. Any NaN, and either zero, hashes like the others."""
    if lots >= LOTS or not len(rows):
        return rows
    kept, step = [], -(-rows.x.shape[1] // _HASHED)
    for chunk in rows.chunks(4 * CHUNK_ROWS):
        mixed = np.zeros(len(chunk), np.uint64)
        for values in (*chunk.x.T[::step], chunk.y):
            mixed ^= (np.fmax(values, -1e308) + 0.0).view(np.uint64)
            mixed = (mixed ^ (mixed >> 32)) * GOLDEN
        kept.append(mixed >> (64 - _BITS) < lots)
    return rows[np.flatnonzero(np.concatenate(kept))]
