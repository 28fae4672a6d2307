"""The settings of a few steps of SGD at one client."""

import math

from fedxai_core import limits
from fedxai_core.errors import require
from fedxai_core.model.network import Network
from fedxai_core.queries.base import SgdQuery
from fedxai_core.queries.derivatives import Fence

# The norm that gradients are clipped to: each row's under DP-SGD, otherwise the batch's.
GRADIENT_NORM = 1.0


class LocalSgd(SgdQuery, frozen=True):
    """How to train `network`.

    Without noise, each step takes `batch` rows, which `seed` picks, less those beyond the `fence`.
    The change is weighted by the client's part of the federation's `rows`. `unit` is the mean of an
    amount.

    DP-SGD divides each step's sum by `batch`, however many rows it drew, so a larger client moves
    further and no weighting is needed.
    """

    network: Network
    learning_rate: float
    weight_decay: float
    proximal: float
    batch: float
    rows: float
    seed: int
    unit: float = 1.0
    fence: Fence | None = None

    def __post_init__(self) -> None:
        require(self.steps >= 1, "training takes at least one step")
        limits.check(self.steps, limits.SGD_STEPS, "training steps")
        for rate in (self.learning_rate, self.weight_decay, self.proximal):
            require(0 <= rate <= 1e9, "a training rate is out of range")
        require(1 <= self.batch <= limits.ROWS, "the batch size is out of range")
        require(1 <= self.rows < math.inf, "the row count is out of range")
        require(0 < self.unit < math.inf, "the unit of the target is out of range")
        require(0 <= self.seed < 2**32, "the seed is out of range")
