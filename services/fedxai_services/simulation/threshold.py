"""Which levels and missing codes a private `simulate` may copy from the rows into its schema.

This is the weighted Gaussian mechanism of Gopi et al., "Differentially Private Set Union" (2020).

In each of C categories, a person's m rows weigh 1/m each. Missing codes take two rounds, each over
all numbers together. A person who holds k codes gives each the weight 0.8 / sqrt(k). Of the codes
that pass, a person with values near k of them gives each 0.6 / sqrt(k), and a code with many such
persons is a real value. As 0.8^2 + 0.6^2 = 1, a person moves all counts by at most D = sqrt(C + 1)
in L2 norm, and noise of deviation s = D / sqrt(2 rho) is rho-zCDP over both rounds.

A level is counted only if somebody holds it. A person alone can hold at most t = C x K levels, each
with a count of at most 1, and a discrete Gaussian passes z with probability at most
exp(-z^2 / 2 s^2). So with the threshold 1 + s sqrt(2 ln(t / delta)), any of them is listed with
probability at most delta. Missing codes come from a fixed list, so all of them are counted.
"""

import math
from collections.abc import Callable, Sequence
from itertools import compress

import msgspec
import numpy as np

from fedxai_core.codec import Ints
from fedxai_core.spec import JobSpec
from fedxai_core.tables.drafting.kinds import Candidates
from fedxai_core.tables.drafting.levels import level_key
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import schema_budget

# The integer weight of one person.
PERSON = 2**20
# K: a person's later rows are not counted.
MOST_ROWS = 100
# Of the job's budget. Up to four categories, a count's deviation is 12 persons at epsilon 3.
_SHARE_PER_COLUMN, _LARGEST_SHARE = 0.02, 0.1
HOLDER, NEIGHBOUR = 0.8, 0.6
# In deviations. Noise alone passes it less than once in 100,000 times.
_SOME_NEIGHBOURS = 4.3


def level_counts(candidates: Candidates, persons: Ints) -> Ints:
    rows = np.flatnonzero(candidates.held >= 0)
    rows = rows[np.argsort(persons[rows], kind="stable")]
    rows = rows[np.arange(len(rows)) - np.searchsorted(persons[rows], persons[rows]) < MOST_ROWS]
    counts = np.zeros(len(candidates.spellings), np.int64)
    np.add.at(counts, candidates.held[rows], PERSON // np.bincount(persons[rows])[persons[rows]])
    return counts


def shared_counts(groups: Sequence[Ints], weight: float) -> Ints:
    """The persons in each group, where one who is in k groups weighs `weight` / sqrt(k)."""
    groups = [np.unique(group) for group in groups]
    k = np.bincount(np.concatenate([np.zeros(0, np.int64), *groups]))
    weights = (weight * PERSON / np.sqrt(k.clip(1))).astype(np.int64)
    return np.array([weights[group].sum() for group in groups], np.int64)


class NoisyThreshold:
    """A `Threshold` for a job with the epsilon and delta of `spec`. After its one call, `share` is
    the job's `schema_share`, and `persons` about how many must hold a level."""

    def __init__(self, spec: JobSpec, add_noise: Callable[[Ints, float], Ints] | None = None):
        self._spec, self._add_noise = spec, add_noise or noise.sampler()
        self.share = self.persons = 0.0

    def __call__(
        self, levels: Sequence[Candidates], codes: Sequence[Candidates], persons: Ints
    ) -> list[list[str]]:
        assert not self.share, "it is paid for once"
        self.share = min(_LARGEST_SHARE, _SHARE_PER_COLUMN * (len(levels) + 1))
        rho, delta = schema_budget(msgspec.structs.replace(self._spec, schema_share=self.share))
        deviation = PERSON * math.sqrt((len(levels) + 1) / (2 * rho))
        alone = max(1, len(levels)) * MOST_ROWS
        least = PERSON + deviation * math.sqrt(2 * math.log(alone / delta))
        self.persons = least / PERSON

        def noised(counts: Ints) -> Ints:
            return self._add_noise(counts, deviation) if len(counts) else counts

        lists = []
        for candidates in levels:
            counted = np.flatnonzero(counts := level_counts(candidates, persons))
            totals = noised(counts[counted])
            passing = counted[np.argsort(-totals)][: np.count_nonzero(totals > least)]
            spellings: dict[str, str] = {}
            for place in passing:
                spellings.setdefault(
                    level_key(candidates.spellings[place]), candidates.spellings[place]
                )
            lists.append(list(spellings.values()))
        # Each is a column's place, and a code's.
        pairs = [
            (n, c) for n, candidates in enumerate(codes) for c in range(len(candidates.spellings))
        ]
        holders = noised(shared_counts([persons[codes[n].held == c] for n, c in pairs], HOLDER))
        common = [(n, codes[n].spellings[c]) for n, c in compress(pairs, holders > HOLDER * least)]
        near = noised(shared_counts([persons[codes[n].near(c)] for n, c in common], NEIGHBOUR))
        apart = list(compress(common, near < _SOME_NEIGHBOURS * deviation))
        return lists + [[code for n, code in apart if n == place] for place in range(len(codes))]
