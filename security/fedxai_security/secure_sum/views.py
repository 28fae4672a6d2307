"""What a client is shown of a job and a round. Masks are bound to every byte of it."""

import math
from typing import Literal

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.spec import JobSpec
from fedxai_security.identity.roster import check_name
from fedxai_security.privacy.accounting import Cost


def default_colluders(roster_size: int) -> int:
    return max(1, roster_size // 3)


class Terms(Value, frozen=True, kw_only=True):
    """A job as it is offered to `clients`. `cost` is the most it may spend, None if it is exact."""

    version: Literal[1] = 1
    federation: str
    job: str
    nonce: bytes
    spec: JobSpec
    clients: tuple[str, ...]
    colluders: int
    cost: Cost | None

    def __post_init__(self) -> None:
        check_name(self.job, "the job's name")
        require(
            list(self.clients) == sorted(set(self.clients)), "clients must be sorted, once each"
        )
        require(self.spec.exact == (self.cost is None), "only a private job has a cost")

    @property
    def rows_per_unit(self) -> int:
        return self.spec.rows_per_person or 1


class View(Value, frozen=True, kw_only=True):
    """One round. `terms`, `query` and `cohort` are SHA-256 digests of those bytes.

    `sigma` is the noise that the honest clients add up to, in the integer units of `noise`.
    `rows` fixes the range of an exact sum.
    """

    version: Literal[1] = 1
    terms: bytes
    round: int
    query: bytes
    cohort: bytes
    sigma: float = 0.0
    rows: int = limits.ROWS

    def __post_init__(self) -> None:
        require(self.round > 0, "rounds count from 1")
        limits.check(self.round, limits.ROUNDS, "rounds in one job")
        require(0 <= self.sigma < math.inf, "the noise level must be finite and not negative")
        require(0 <= self.rows <= limits.ROWS * limits.CLIENTS, "the row bound is out of range")
