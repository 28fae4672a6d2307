"""How many persons stand behind a coefficient: those whose feature is not its commonest value.

If a feature is 0 for all but five persons, its coefficient is their mean outcome, however many
rows the rule has. Values are dealt into a few buckets by a hash, and the persons outside the
fullest bucket are counted. A collision can only make that count too low.
"""

import numpy as np

from fedxai_core.codec import Floats, Ints

_BITS = 3
BUCKETS = 1 << _BITS
# 2^64 over the golden ratio (Knuth, The Art of Computer Programming, section 6.4).
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def buckets(values: Floats) -> Ints:
    words = (values + 0.0).view(np.uint64)
    return ((words ^ (words >> 32)) * GOLDEN >> (64 - _BITS)).astype(np.int64)


def bucket_counts(lines: Floats, weights: Floats, group: Ints | int = 0, groups: int = 1) -> Floats:
    """The rows' `weights`, added up by group, line (of shape (lines, rows)) and bucket."""
    places = buckets(lines) + group * BUCKETS
    counts = [np.bincount(line, weights, groups * BUCKETS) for line in places]
    return np.reshape(counts, (len(lines), groups, BUCKETS)).swapaxes(0, 1)


def dissenters(counts: Floats) -> Floats:
    """From `bucket_counts`, those outside the fullest bucket."""
    outside: Floats = (counts.sum(axis=-1) - counts.max(axis=-1)).round(6)
    return outside
