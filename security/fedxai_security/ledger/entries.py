"""What a ledger records. Each entry is also the client's receipt to the aggregator."""

import math
from typing import Literal

from msgspec.structs import replace

from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.spec import DEFAULT_DELTA, DEFAULT_EPSILON
from fedxai_security.identity.chain import Link, Sealed, unseal
from fedxai_security.privacy.accounting import Cost, Filter, rho_of

_DEFAULT_RHO = rho_of(DEFAULT_EPSILON, DEFAULT_DELTA)


class Standing(Value, frozen=True):
    """Where a ledger stands. `spent` is a Renyi divergence at the budget's order."""

    budget: Filter
    unit: Literal["row", "person"]
    spent: float = 0.0
    exact_sums: int = 0

    def __post_init__(self) -> None:
        numbers = self.spent, self.budget.epsilon, self.exact_sums
        require(all(0 <= number < 1e15 for number in numbers), "a standing is out of range")

    @property
    def epsilon(self) -> float:
        return math.inf if self.exact_sums else self.budget.epsilon_after(self.spent)

    def share_of(self, divergence: float) -> float:
        return divergence and divergence / max(self.budget.capacity, divergence)

    @property
    def share_used(self) -> float:
        return self.share_of(self.spent)

    @property
    def jobs_left(self) -> int:
        """How many more jobs fit at the default epsilon."""
        return max(0, int((self.budget.capacity - self.spent) / (_DEFAULT_RHO * self.budget.order)))

    def __str__(self) -> str:
        return (
            f"{self.share_used:.0%} of the budget used, {self.jobs_left} default jobs left "
            f"(epsilon {self.epsilon:.3g} of {self.budget.epsilon:g} per {self.unit})"
        )


class Account(Value, frozen=True):
    """One job's part of a ledger: the `limit` it reserved (None if exact), and what it used."""

    job: str
    terms: bytes
    limit: Cost | None
    rho: float = 0.0
    steps: int = 0
    exact: bool = False

    @property
    def used(self) -> Cost:
        sgd = self.limit.sgd if self.limit else None
        return Cost(self.rho, sgd and replace(sgd, steps=self.steps))

    @property
    def left(self) -> Cost:
        if self.limit is None:
            return Cost()
        sgd = self.limit.sgd and replace(self.limit.sgd, steps=self.limit.sgd.steps - self.steps)
        return Cost(max(0.0, self.limit.rho - self.rho), sgd)


class Charge(Value, frozen=True):
    """A mechanism and its parameters. `view` is the view's digest; for DP-SGD, the query's."""

    query: str
    view: bytes
    cost: Cost
    sigma: float = 0.0
    rows_per_unit: int = 1


class Entry(Value, frozen=True):
    """A receipt. `standing` and `account` are as they are after it; `model` is a digest."""

    kind: Literal["policy", "reserve", "charge", "exact", "close", "restore"]
    standing: Standing
    account: Account | None = None
    charge: Charge | None = None
    model: bytes = b""


def read_entry(data: bytes) -> Sealed[Entry]:
    return unseal(data, Link[Entry], "ledger")
