"""Whether any rows could have given a job's sums.

Masks hide each client's part, so a faulty or lying client shows only in the totals. Every
histogram adds up to the same number of persons, which the clients' slots bound; no bin is
negative; and n clipped rows give a sum of norm at most n times the bound. A client that makes up
whole rows passes all this: `fedxai data score` is the defence against that.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Ask, Sums
from fedxai_core.queries.base import Query, RowQuery
from fedxai_core.queries.columns import Histograms
from fedxai_core.queries.count import Count
from fedxai_core.queries.residuals import Errors, ErrorSizes
from fedxai_core.queries.study import LossSizes, LossSums, MissRatios, MissSizes, Tabulate

# In deviations of the noise. Honest clients fail one check in 10^12.
_DEVIATIONS = 7.2
# For rounding to integers, as a part of a count.
_ROUNDING = 0.002
_SIDES = ("training", "holdout")


class _Counts(NamedTuple):
    """Bins that add up to the `side`'s persons or, if they `are_rows`, to its rows."""

    side: str
    bins: Floats
    noise: float
    are_rows: bool = False


def _counts(query: Query, sums: Sums) -> Iterator[_Counts]:
    blocks = list(zip(sums.values, sums.noise, strict=True))
    match query:
        case Count() | Histograms() | Tabulate():
            yield from (_Counts("training", *b, isinstance(query, Count)) for b in blocks)
        case ErrorSizes():
            yield from (_Counts("all", *block, True) for block in blocks[:2])
            yield _Counts("holdout", *blocks[2])
        case MissSizes():
            yield _Counts("all", *blocks[0])
        case Errors() | LossSizes() | LossSums() | MissRatios():
            for values, noise in blocks if isinstance(query, LossSizes) else blocks[:1]:
                for side, bins in zip(_SIDES, values.reshape(2, -1), strict=True):
                    yield _Counts(side, bins, noise, isinstance(query, Errors))


class Consistency:
    """Holds each sum against the earlier ones of its job."""

    def __init__(self) -> None:
        self._sources: object = None
        self._ranges: dict[tuple[str, bool], tuple[float, float]] = {}

    def check(self, ask: Ask, sums: Sums, sources: object, slots: int) -> None:
        """Raises if no rows could have given `sums`. It compares only sums of equal `sources`,
        which hold at most `slots` rows."""
        if sources != self._sources:
            self._sources, self._ranges = sources, {}
        if problem := next(self._problems(ask.query, sums, slots), None):
            raise FedxaiError(
                f"no rows could have given the sums of the step {ask.step!r}: {problem}. "
                "A client is faulty or has lied, and the masks hide which"
            )

    def _problems(self, query: Query, sums: Sums, slots: int) -> Iterator[str]:
        private = any(sums.noise)
        for side, bins, noise, are_rows in _counts(query, sums):
            total = float(bins.sum())
            slack = _ROUNDING * abs(total) * private + 1e-3
            if bins.min() < -_DEVIATIONS * noise - slack:
                yield f"a count is {bins.min():,.0f}"
            slack += _DEVIATIONS * noise * math.sqrt(bins.size)
            # With noise, the gate makes every count one of persons.
            unit = are_rows and not private
            least, most = self._range(side, unit, slots)
            if not least - slack <= total <= most + slack:
                rows = "rows" if side == "all" else f"{side} rows"
                yield f"they count {total:,.0f} {rows}, where there are {least:,.0f} to {most:,.0f}"
            self._ranges[side, unit] = max(least, total - slack), min(most, total + slack)
        if private and isinstance(query, RowQuery):
            most = self._range("all" if query.sees_holdout else "training", False, slots)[1]
            for block, values, noise in zip(query.blocks(), sums.values, sums.noise, strict=True):
                room = most * block.bound + noise * (math.sqrt(block.size) + _DEVIATIONS)
                if np.linalg.norm(values.ravel()) > room * (1 + _ROUNDING):
                    yield f"a sum is larger than {most:,.0f} clipped rows can add up to"

    def _range(self, side: str, unit: bool, slots: int) -> tuple[float, float]:
        """What the sums so far leave for a count, given that the two sides add up to all."""
        known = {s: np.array(self._ranges.get((s, unit), (0, slots))) for s in (*_SIDES, "all")}
        if side == "all":
            implied = known["training"] + known["holdout"]
        else:
            implied = known["all"] - known[_SIDES[side == "training"]][::-1]
        return float(max(known[side][0], implied[0])), float(min(known[side][1], implied[1]))
