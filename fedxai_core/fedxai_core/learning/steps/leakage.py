"""The attack that calls a row a training row if its error is small, scored from two histograms."""

import math
from dataclasses import dataclass

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.model.file import Estimate, Leakage, Privacy

FALSE_POSITIVES = 0.01
Z = 1.96

# An interval for the AUC that is wider than this says nothing.
_WIDEST = 0.6
_CANDIDATES = np.linspace(0, 1, 10_001)


def auc_ceiling(privacy: Privacy) -> float:
    """The area under the best ROC curve that the guarantee leaves to any attack."""
    if privacy.epsilon is None or privacy.delta is None:
        return 1.0
    odds = math.exp(-privacy.epsilon)
    return 1 - (1 - privacy.delta) ** 2 * odds / (1 + odds)


def tpr_ceiling(privacy: Privacy, false_positives: float = FALSE_POSITIVES) -> float:
    """That curve's height (Kairouz, Oh and Viswanath 2015)."""
    if privacy.epsilon is None or privacy.delta is None:
        return 1.0
    odds, delta = math.exp(min(privacy.epsilon, 700)), privacy.delta
    return min(odds * false_positives + delta, 1 - (1 - delta - false_positives) / odds, 1.0)


def resolves_tpr(holdout_rows: float, noise: float) -> bool:
    """Whether 1% of the holdout is a whole row, and shows through the noise on a count."""
    return holdout_rows * FALSE_POSITIVES >= max(1, noise)


@dataclass(frozen=True)
class Histogram:
    """Rows by rising error, with noise of deviation `noise` on each count.

    A person's rows are alike and fall on one side together, so `repeats` rows count as one draw.
    """

    counts: Floats
    noise: float
    repeats: float = 1.0

    @property
    def rows(self) -> float:
        return float(self.counts.sum())

    @property
    def draws(self) -> float:
        return max(1.0, self.rows / self.repeats)

    @property
    def shares(self) -> Floats:
        return self.counts / self.rows

    @property
    def places(self) -> Floats:
        """Per bin, the share of rows below it. A tie counts half."""
        return np.cumsum(self.shares) - self.shares / 2

    def rates(self) -> tuple[Floats, Floats, Floats]:
        """The share of rows below each edge, with Wilson's interval widened by the noise."""
        rate = np.cumsum(self.shares)[:-1].clip(0, 1)
        below = np.arange(1, len(self.counts))
        blur = (self.noise / self.rows) ** 2 * (below * (1 - rate) ** 2 + below[::-1] * rate**2)
        k = Z**2 / self.draws
        middle = (rate + k / 2) / (1 + k)
        reach = np.sqrt(k * rate * (1 - rate) + k**2 / 4 + (1 + k) * Z**2 * blur) / (1 + k)
        return _rising(rate), _rising(middle - reach), _rising(middle + reach)


def _rising(rates: Floats) -> Floats:
    """From 0 to 1. Where noise makes them fall, half way between the curves above and below."""
    rates = np.r_[0, rates.clip(0, 1), 1]
    curve: Floats = (np.maximum.accumulate(rates) + np.minimum.accumulate(rates[::-1])[::-1]) / 2
    return curve


def _auc(training: Histogram, holdout: Histogram) -> Estimate:
    """A score interval: every AUC from which the one observed lies within Z deviations.

    The sampling variance is Newcombe's (2006), which does not vanish at an AUC of 1, or DeLong's
    (1988) where that is larger. The noise's follows from the AUC's slope in each count.
    """
    sides = (training, 1 - holdout.places), (holdout, training.places)
    value = float(np.clip(holdout.shares @ training.places, 0, 1))
    auc, m, n = _CANDIDATES, training.draws, holdout.draws
    pairs = 1 + ((m + n) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
    delong = sum(side.shares.clip(0) @ (wins - value) ** 2 / side.draws for side, wins in sides)
    variance = np.maximum(auc * (1 - auc) * pairs / (m * n), delong)
    for side, wins in sides:
        variance += (
            (side.noise / side.rows) ** 2 * len(wins) * (wins.var() + (wins.mean() - auc) ** 2)
        )
    plausible = np.append(auc[(auc - value) ** 2 <= Z**2 * variance], value)
    low, high = float(plausible.min()), float(plausible.max())
    # With k bins, ties hide about 1.5 / k^2 of what finer thresholds would gain over guessing.
    return Estimate(
        value, low, min(1.0, high + max(0, high - 0.5) * 1.5 / len(holdout.counts) ** 2)
    )


def measure_leakage(training: Histogram, holdout: Histogram) -> Leakage | None:
    """None if the noise hides how many rows there are, or leaves the AUC open."""
    if any(side.rows <= 2 * side.noise * len(side.counts) ** 0.5 for side in (training, holdout)):
        return None
    auc = _auc(training, holdout)
    if auc.high - auc.low > _WIDEST:
        return None
    true, true_low, true_high = training.rates()
    false, false_low, false_high = holdout.rates()
    tpr = None
    if resolves_tpr(holdout.rows, holdout.noise):
        curves = (false, true), (false_high, true_low), (false_low, true_high)
        tpr = Estimate(*(float(np.interp(FALSE_POSITIVES, *curve)) for curve in curves))
    return Leakage(auc, tpr, np.unique(np.c_[false, true], axis=0))
