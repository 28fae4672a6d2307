"""What a ledger records. Each entry is also the client's receipt to the aggregator."""

import math
from typing import Literal

from msgspec.structs import replace

from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.spec import DEFAULT_DELTA, DEFAULT_EPSILON
from fedxai_security.identity.chain import Link, Sealed, unseal
from fedxai_security.policy import Policy
from fedxai_security.privacy.accounting import Cost, Filter, rho_of

_DEFAULT_RHO = rho_of(DEFAULT_EPSILON, DEFAULT_DELTA)


class Standing(Value, frozen=True):
    """Where a ledger stands. `spent` is a Renyi divergence at the budget's order, and
    `delta_spent` comes out of the delta that the budget sets aside.

    `spent_before_change` is the part of `spent` from before the owner changed what a person is.
    `lost_spent` and `lost_exact_sums` are those of this client's `lost_ledgers`, at the same order.
    `settings` is a digest of the policy and the catalogue, and `changes` counts their changes.
    """

    budget: Filter
    unit: Literal["row", "person"]
    spent: float = 0.0
    exact_sums: int = 0
    delta_spent: float = 0.0
    spent_before_change: float = 0.0
    lost_ledgers: int = 0
    lost_spent: float = 0.0
    lost_exact_sums: int = 0
    settings: bytes = b""
    changes: int = 0

    def __post_init__(self) -> None:
        numbers = self.spent, self.budget.epsilon, self.exact_sums, self.delta_spent, self.changes
        lost = self.lost_ledgers, self.lost_spent, self.lost_exact_sums
        require(all(0 <= n < 1e15 for n in (*numbers, *lost)), "a standing is out of range")
        require(0 <= self.spent_before_change <= self.spent, "a standing is out of range")

    def _epsilon(self, spent: float, exact_sums: int = 0) -> float:
        # Charges that took no delta keep the epsilon that they had before any was set aside.
        took_delta = self.delta_spent or self.lost_spent
        budget = self.budget if took_delta else replace(self.budget, set_aside=0.0)
        return math.inf if exact_sums else budget.epsilon_after(spent)

    @property
    def epsilon(self) -> float:
        """Per `unit`: of this ledger's charges since the unit last changed."""
        return self._epsilon(self.spent - self.spent_before_change, self.exact_sums)

    @property
    def epsilon_before_change(self) -> float:
        """Of the charges from before that. It is no guarantee per person."""
        return self._epsilon(self.spent_before_change)

    @property
    def total_epsilon(self) -> float:
        """Per `total_unit`: of all that this client has spent, in lost ledgers too."""
        return self._epsilon(self.spent + self.lost_spent, self.exact_sums + self.lost_exact_sums)

    @property
    def total_unit(self) -> Literal["row", "person", "mixed"]:
        return "mixed" if self.spent_before_change or self.lost_spent else self.unit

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
        text = f"epsilon {self.epsilon:.3g} of {self.budget.epsilon:g} per {self.unit}"
        if self.spent_before_change:
            text += f"; before the unit changed, {self.epsilon_before_change:.3g} per earlier unit"
        if self.lost_ledgers:
            text += f"; {self.total_epsilon:.3g} with the ledgers that were lost"
        used = f"{self.share_used:.0%} of the budget used"
        return f"{used}, {self.jobs_left} default jobs left ({text})"


class Account(Value, frozen=True):
    """One job's part of a ledger: the `limit` it reserved (None if exact), and what it used."""

    job: str
    terms: bytes
    limit: Cost | None
    rho: float = 0.0
    steps: int = 0
    exact: bool = False
    delta: float = 0.0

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
    """A mechanism and its parameters. `view` is the view's digest if a noised sum is paid for, and
    otherwise the query's.

    `cost` holds the `floor` for a computation's timing, which also takes `delta`. A noised sum
    has a `sensitivity`, and counts on the noise of `honest` clients. Entries of version 1 state
    `sigma` and `rows_per_unit` instead.
    """

    query: str
    view: bytes
    cost: Cost
    sigma: float = 0.0
    rows_per_unit: int = 1
    sensitivity: int = 0
    honest: int = 0
    floor: float = 0.0
    delta: float = 0.0


class Entry(Value, frozen=True):
    """A receipt. `standing` and `account` are as they are after it.

    A "floor" pays for a computation's timing alone. "policy" has the `policy` and a keyed digest of
    the `catalogue` from then on. "reserve" names any `approval`, and "close" the digest of any
    `model`. With "anchor" the owner accepts that the anchor was lost, and with "unit" changes
    the unit.
    """

    kind: Literal[
        "policy", "reserve", "floor", "charge", "exact", "close", "restore", "anchor", "unit"
    ]
    standing: Standing
    account: Account | None = None
    charge: Charge | None = None
    model: bytes = b""
    policy: Policy | None = None
    catalogue: bytes = b""
    approval: str = ""


def read_entry(data: bytes) -> Sealed[Entry]:
    return unseal(data, Link[Entry], "ledger")
