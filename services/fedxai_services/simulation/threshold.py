"""Which levels and missing codes a private `simulate` may copy from the rows into its schema.

This is the weighted Gaussian mechanism of Gopi et al., "Differentially Private Set Union" (2020).

In each of C categories, a person's m rows weigh 1/m each. Over all numbers together, a person who
holds k missing codes gives each the weight 1/sqrt(k). So a person moves the counts by at most
D = sqrt(C + 1) in L2 norm, and noise of deviation s = D / sqrt(2 rho) is rho-zCDP.

A level is counted only if somebody holds it. A person alone can hold at most t = C x K levels, each
with a count of at most 1, and a discrete Gaussian passes z with probability at most
exp(-z^2 / 2 s^2). So with the threshold 1 + s sqrt(2 ln(t / delta)), any of them is listed with
probability at most delta. Missing codes come from a fixed list, so all of them are counted.
"""

import math
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from fedxai_core.codec import Ints
from fedxai_core.schema import fold
from fedxai_core.spec import JobSpec
from fedxai_core.tables.profile import Votes
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import schema_budget

# The integer weight of one person.
PERSON = 2**20
# K: a person's later rows are not counted.
MOST_ROWS = 100
# Of the job's budget. Up to four categories, a count's deviation is 12 persons at epsilon 3.
_SHARE_PER_COLUMN, _LARGEST_SHARE = 0.02, 0.1


def level_counts(votes: Votes, persons: Ints) -> Ints:
    rows = np.flatnonzero(votes.held >= 0)
    rows = rows[np.argsort(persons[rows], kind="stable")]
    rows = rows[np.arange(len(rows)) - np.searchsorted(persons[rows], persons[rows]) < MOST_ROWS]
    counts = np.zeros(len(votes.spellings), np.int64)
    np.add.at(counts, votes.held[rows], PERSON // np.bincount(persons[rows])[persons[rows]])
    return counts


def code_counts(columns: Sequence[Votes], persons: Ints) -> list[Ints]:
    pairs = [np.unique(np.c_[persons, votes.held][votes.held >= 0], axis=0) for votes in columns]
    held = np.bincount(np.concatenate([np.zeros(0, np.int64), *(pair[:, 0] for pair in pairs)]))
    counts = [np.zeros(len(votes.spellings), np.int64) for votes in columns]
    for count, pair in zip(counts, pairs, strict=True):
        np.add.at(count, pair[:, 1], (PERSON / np.sqrt(held[pair[:, 0]])).astype(np.int64))
    return counts


class NoisyThreshold:
    """A `Threshold` for a job with the epsilon and delta of `spec`. After its one call, `share` is
    the job's `schema_share`, and `persons` about how many must hold a level."""

    def __init__(self, spec: JobSpec, add_noise: Callable[[Ints, float], Ints] | None = None):
        self._spec, self._add_noise = spec, add_noise or noise.sampler()
        self.share = self.persons = 0.0

    def __call__(
        self, levels: Sequence[Votes], codes: Sequence[Votes], persons: Ints
    ) -> list[list[str]]:
        assert not self.share, "it is paid for once"
        self.share = min(_LARGEST_SHARE, _SHARE_PER_COLUMN * (len(levels) + 1))
        rho, delta = schema_budget(msgspec.structs.replace(self._spec, schema_share=self.share))
        deviation = PERSON * math.sqrt((len(levels) + 1) / (2 * rho))
        alone = max(1, len(levels)) * MOST_ROWS
        least = PERSON + deviation * math.sqrt(2 * math.log(alone / delta))
        self.persons = least / PERSON
        counts = [level_counts(votes, persons) for votes in levels] + code_counts(codes, persons)
        lists = []
        for place, (votes, count) in enumerate(zip([*levels, *codes], counts, strict=True)):
            counted = np.flatnonzero((count > 0) | (place >= len(levels)))
            noised = self._add_noise(count[counted], deviation) if len(counted) else counted
            passing = counted[np.argsort(-noised)][: np.count_nonzero(noised > least)]
            spellings = {fold(votes.spellings[n]): votes.spellings[n] for n in passing[::-1]}
            keys = dict.fromkeys(fold(votes.spellings[n]) for n in passing)
            lists.append([spellings[key] for key in keys])
        return lists
