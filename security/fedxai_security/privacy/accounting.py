"""Renyi differential privacy: what mechanisms cost, and what that is in epsilon."""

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
        return max(0.0, float((curve + _toll(orders, delta)).min())) if curve.any() else 0.0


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


def _toll(order: Floats, delta: float) -> Floats:
    """Epsilon is the divergence plus this (Canonne, Kamath and Steinke 2020)."""
    toll: Floats = np.log1p(-1 / order) - (math.log(delta) + np.log(order)) / (order - 1)
    return toll


def _largest_rho(epsilon: float, delta: float, orders: Floats) -> tuple[float, float]:
    """The most rho that `epsilon` allows, and the order at which it does."""
    rhos = (epsilon - _toll(orders, delta)) / orders
    return float(rhos.max()), float(orders[rhos.argmax()])


def rho_of(epsilon: float, delta: float) -> float:
    return _largest_rho(epsilon, delta, _ORDERS)[0] * (1 - 1e-12)


class Filter(Value, frozen=True):
    """A lifetime budget as a Renyi filter (Feldman and Zrnic 2021).

    However the charges are chosen, all of them together are (epsilon, delta)-private while their
    divergences at `order` add up to at most `capacity`. That needs the order fixed beforehand.
    """

    epsilon: float
    delta: float
    order: int

    @classmethod
    def of(cls, epsilon: float, delta: float) -> "Filter":
        return cls(epsilon, delta, int(_largest_rho(epsilon, delta, _WHOLE_ORDERS)[1]))

    def __post_init__(self) -> None:
        require(2 <= self.order <= _WHOLE_ORDERS[-1], "the filter's order is out of range")
        require(0 < self.delta < 1 and 0 < self.epsilon < math.inf, "the budget is out of range")

    @property
    def _toll(self) -> float:
        return float(_toll(np.array(self.order), self.delta))

    @property
    def capacity(self) -> float:
        return self.epsilon - self._toll

    def epsilon_after(self, spent: float) -> float:
        return max(0.0, spent + self._toll) if spent > 0 else 0.0


def _least(enough: Callable[[float], bool], low: float, high: float) -> float:
    while high > low * 1.001:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def cost_of(spec: JobSpec) -> Cost:
    """The most that a private job can spend within its epsilon."""
    rho = rho_of(spec.epsilon, spec.delta)
    if spec.method != "fedavg":
        return Cost(rho)
    network = spec.network

    def cost(multiplier: float) -> Cost:
        steps = network.rounds * network.local_steps
        return Cost(rho * _SUMS_SHARE, Sgd(network.sampling_rate, multiplier, steps))

    return cost(_least(lambda m: cost(m).epsilon(spec.delta) <= spec.epsilon, 0.01, 1e6))
