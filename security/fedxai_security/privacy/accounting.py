"""Renyi differential privacy: what mechanisms cost, and what that is in epsilon.

Divergences at one order a add up. A total of r is (epsilon, delta)-private for

    epsilon = r + log(1 - 1 / a) - (log(delta) + log(a)) / (a - 1)

(Canonne, Kamath and Steinke 2020). Thresholds, delays that are cut off and batches that overflow
fail with a small chance, which no divergence can pay for. So a job and a ledger each set a tenth
of their delta aside, and convert with the rest.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.errors import require
from fedxai_core.spec import JobSpec

_WHOLE_ORDERS = np.unique(np.r_[2:64, np.geomspace(64, 8192, 72).round()])
_ORDERS = np.unique(np.r_[1 + np.geomspace(0.02, 63, 400), _WHOLE_ORDERS])

# What a private fedavg job spends on sums (scaling, centres, evaluation), as a part of the rho
# that its epsilon would buy. DP-SGD gets the rest.
_SUMS_SHARE = 0.3

SET_ASIDE = 0.1
# What one computation on rows pays for its timing, as parts of the job's rho and delta.
_FLOOR_SHARE, _DELTA_SHARE = 5e-4, 1e-6
# The floors of all rounds of DP-SGD together, as a part of the rho for sums.
_SGD_FLOORS_SHARE = 0.05
# The delay grows as the floor shrinks. This keeps a small query's within a second.
_LEAST_FLOOR = 1e-8


class Sgd(Value, frozen=True):
    """`steps` steps of DP-SGD, each on a Poisson sample of the rows at `rate`."""

    rate: float
    noise_multiplier: float
    steps: int

    def __post_init__(self) -> None:
        require(0 < self.rate <= 1, "the sampling rate must be above 0 and at most 1")
        require(0.01 <= self.noise_multiplier <= 1e6, "the noise multiplier is out of range")
        require(0 <= self.steps <= 10**9, "the number of steps is out of range")


class Cost(Value, frozen=True):
    """Gaussian sums that are `rho`-zCDP together, and optionally DP-SGD."""

    rho: float = 0.0
    sgd: Sgd | None = None

    def __post_init__(self) -> None:
        require(0 <= self.rho < math.inf, "rho must be finite and not negative")

    def renyi(self, order: float) -> float:
        if self.sgd is None:
            return self.rho * order
        # The divergence grows with the order, so the next whole order bounds it.
        step = _sampled_gaussian(self.sgd.rate, self.sgd.noise_multiplier, math.ceil(order))
        return self.rho * order + self.sgd.steps * step

    def epsilon(self, delta: float) -> float:
        """At the best order for this cost."""
        if self.sgd is not None and self.sgd.steps:
            orders = _WHOLE_ORDERS
            curve = np.array([self.renyi(order) for order in orders])
        else:
            orders, curve = _ORDERS, self.rho * _ORDERS
        return max(0.0, float((curve + _conversion(orders, delta)).min())) if curve.any() else 0.0


@lru_cache(maxsize=4096)
def _sampled_gaussian(rate: float, multiplier: float, order: int) -> float:
    """One step's divergence at a whole order (Mironov, Talwar and Zhang 2019)."""
    if rate == 1:
        return order / (2 * multiplier**2)
    k = np.arange(order + 1)
    log_binomial = np.r_[0, np.cumsum(np.log((order - k[:-1]) / k[1:]))]
    log_weight = log_binomial + k * math.log(rate) + (order - k) * math.log1p(-rate)
    log_moment = np.logaddexp.reduce(log_weight + k * (k - 1) / (2 * multiplier**2))
    return max(0.0, float(log_moment)) / (order - 1)


def _conversion(order: Floats, delta: float) -> Floats:
    """Epsilon is the divergence plus this."""
    term: Floats = np.log1p(-1 / order) - (math.log(delta) + np.log(order)) / (order - 1)
    return term


def _largest_rho(epsilon: float, delta: float, orders: Floats) -> tuple[float, float]:
    """The most rho that `epsilon` allows, and the order at which it does."""
    rhos = (epsilon - _conversion(orders, delta)) / orders
    return float(rhos.max()), float(orders[rhos.argmax()])


def rho_of(epsilon: float, delta: float) -> float:
    """The most rho that a job may spend, once part of its `delta` is set aside."""
    return _largest_rho(epsilon, delta * (1 - SET_ASIDE), _ORDERS)[0] * (1 - 1e-12)


class Filter(Value, frozen=True):
    """A lifetime budget as a Renyi filter (Feldman and Zrnic 2021).

    However the charges are chosen, all of them together are (epsilon, delta)-private while their
    divergences at `order` add up to at most `capacity`. That needs the order fixed beforehand.
    `set_aside` is the part of `delta` that pays for chances of failure. Version 1 had none.
    """

    epsilon: float
    delta: float
    order: int
    set_aside: float = 0.0

    @classmethod
    def of(cls, epsilon: float, delta: float) -> "Filter":
        order = int(_largest_rho(epsilon, delta, _WHOLE_ORDERS)[1])
        return cls(epsilon, delta, order, delta * SET_ASIDE)

    def __post_init__(self) -> None:
        require(2 <= self.order <= _WHOLE_ORDERS[-1], "the filter's order is out of range")
        require(0 < self.delta < 1 and 0 < self.epsilon < math.inf, "the budget is out of range")
        require(0 <= self.set_aside <= self.delta * SET_ASIDE, "too much of delta is set aside")

    @property
    def _conversion(self) -> float:
        return float(_conversion(np.array(self.order), self.delta - self.set_aside))

    @property
    def capacity(self) -> float:
        return self.epsilon - self._conversion

    def epsilon_after(self, spent: float) -> float:
        return max(0.0, spent + self._conversion) if spent > 0 else 0.0


def _least(enough: Callable[[float], bool], low: float, high: float) -> float:
    while high > low * 1.001:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def schema_budget(spec: JobSpec) -> tuple[float, float]:
    """The rho and the delta that drafting the schema from the rows may spend."""
    return rho_of(spec.epsilon, spec.delta) * spec.schema_share, spec.delta * SET_ASIDE / 2


def timing_delta(job_delta: float) -> float:
    """What all the computations of one job may spend: the other half of what it sets aside."""
    return job_delta * SET_ASIDE / 2


def delta_per_computation(job_delta: float, ledger_delta: float) -> float:
    """A ledger can pay this a hundred thousand times."""
    return min(job_delta, ledger_delta) * _DELTA_SHARE


def floor_of(cost: Cost, spec: JobSpec) -> float:
    """The rho that a job which reserves `cost` pays for each computation on rows."""
    share = min(_FLOOR_SHARE, _SGD_FLOORS_SHARE / spec.network.rounds if cost.sgd else 1)
    return max(_LEAST_FLOOR, cost.rho * share)


def cost_of(spec: JobSpec) -> Cost:
    """The most that a private job can spend within its epsilon."""
    rho, drafting = rho_of(spec.epsilon, spec.delta), schema_budget(spec)[0]
    if spec.method != "fedavg":
        return Cost(rho - drafting)
    network, sums = spec.network, (rho - drafting) * _SUMS_SHARE

    def sgd(multiplier: float) -> Sgd:
        return Sgd(network.sampling_rate, multiplier, network.rounds * network.local_steps)

    def enough(multiplier: float) -> bool:
        whole = Cost(sums + drafting, sgd(multiplier))
        return whole.epsilon(spec.delta * (1 - SET_ASIDE)) <= spec.epsilon

    return Cost(sums, sgd(_least(enough, 0.01, 1e6)))
