"""What a client is shown of a job and a round. Masks are bound to every byte of it."""

import math
from typing import Final, Literal

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.spec import JobSpec
from fedxai_security.identity.roster import check_name
from fedxai_security.privacy.accounting import Cost, floor_of
from fedxai_security.privacy.noise import LARGEST_SENSITIVITY, rho_for

VERSION: Final = 2
# With fewer in one sum, two sums could carry the same controls by chance.
_CONTROLS_IN_A_JOB, _FEWEST_CONTROLS = 512, 4


def default_colluders(roster_size: int) -> int:
    return max(1, roster_size // 3)


class Terms(Value, frozen=True, kw_only=True):
    """A job as it is offered to `clients`. `cost` is the most it may spend, None if it is exact."""

    version: Literal[1, 2] = VERSION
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
    def floor(self) -> float:
        """The rho that each computation on rows pays, whatever comes of it."""
        return 0.0 if self.cost is None or self.version == 1 else floor_of(self.cost, self.spec)

    def controls(self, sensitivity: int) -> int:
        """How many controls a sum carries: the job's, in proportion to what the sum costs."""
        if self.cost is None or not sensitivity:
            return 0
        rho = rho_for(sensitivity, max(1, len(self.clients) - self.colluders))
        return max(_FEWEST_CONTROLS, math.ceil(_CONTROLS_IN_A_JOB * rho / max(rho, self.cost.rho)))


class View(Value, frozen=True, kw_only=True):
    """One round. `terms`, `query` and `cohort` are SHA-256 digests of those bytes.

    `sensitivity` is how far one person may move a noised answer, in the integer units of `noise`,
    and 0 where there is no noise. `rows` fixes the range of an exact sum. Logs of version 1 state
    `sigma` instead: the honest clients' noise, at a sensitivity of 2^30 a row.
    """

    version: Literal[1, 2] = VERSION
    terms: bytes
    round: int
    query: bytes
    cohort: bytes
    sensitivity: int = 0
    sigma: float = 0.0
    rows: int = limits.ROWS

    def __post_init__(self) -> None:
        require(self.round > 0, "rounds count from 1")
        limits.check(self.round, limits.ROUNDS, "rounds in one job")
        require(0 <= self.sensitivity <= LARGEST_SENSITIVITY, "the sensitivity is out of range")
        require(0 <= self.sigma < math.inf, "the noise level must be finite and not negative")
        require(0 <= self.rows <= limits.ROWS * limits.CLIENTS, "the row bound is out of range")
