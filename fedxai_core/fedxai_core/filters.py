"""Which rows a job uses: comparisons of one row's own cells with constants, all of which hold."""

import math
from typing import Literal

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import require

MOST_COMPARISONS = 16


class Comparison(Value, frozen=True, omit_defaults=True):
    """A number, or a `date` in days since 1970, is compared with `value`. A category "is" or "is
    not" one of `levels`. A missing cell passes no comparison."""

    column: str
    relation: Literal["<", "<=", ">", ">=", "is", "is not"]
    value: float | None = None
    levels: tuple[str, ...] = ()
    date: bool = False

    def __post_init__(self) -> None:
        what = f"the filter on {self.column!r}"
        require((self.value is None) == bool(self.levels), f"{what} needs a value or levels")
        require(math.isfinite(self.value or 0), f"{what} needs a finite value")
        require(not self.levels or self.relation in ("is", "is not"), f"{what} cannot order levels")
        limits.check(len(self.levels), limits.LEVELS, f"levels in {what}")
