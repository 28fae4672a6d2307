"""The best that any membership attack can do against a model, given its guarantee.

Gaussian sums that are rho-zCDP together hide a person as well as one draw of N(0, 1) hides a shift
of mu = sqrt(2 rho) (Dong, Roth and Su 2022). At a false positive rate a, that leaves

    TPR = Phi(Phi^-1(a) + mu),    AUC = Phi(mu / sqrt(2)) = Phi(sqrt(rho)).

Delta is added for the thresholds that a job pays for with it. DP-SGD is not such a sum, so its
ceiling is the one that every (epsilon, delta) guarantee sets (Kairouz, Oh and Viswanath 2015):

    TPR = min(e^epsilon a + delta, 1 - e^-epsilon (1 - delta - a)).
"""

import math
from statistics import NormalDist

from fedxai_core.learning.steps.leakage import FALSE_POSITIVES
from fedxai_core.model.file import Model
from fedxai_security.privacy.accounting import rho_of

_NORMAL = NormalDist()


def gaussian_auc(rho: float) -> float:
    """The best AUC against Gaussian mechanisms that cost `rho` together."""
    return _NORMAL.cdf(math.sqrt(rho))


def auc_ceiling(model: Model) -> float:
    """The area under the best ROC curve; 1 for a model with no guarantee."""
    privacy = model.privacy
    if privacy is None or privacy.epsilon is None or privacy.delta is None:
        return 1.0
    if model.method != "fedavg":
        return min(1.0, gaussian_auc(rho_of(privacy.epsilon, privacy.delta)) + privacy.delta)
    odds = math.exp(-privacy.epsilon)
    return 1 - (1 - privacy.delta) ** 2 * odds / (1 + odds)


def tpr_ceiling(model: Model, false_positives: float = FALSE_POSITIVES) -> float:
    """That curve's height at the rate `false_positives`, which is from 0 to 1."""
    privacy = model.privacy
    if privacy is None or privacy.epsilon is None or privacy.delta is None or false_positives == 1:
        return 1.0
    epsilon, delta = privacy.epsilon, privacy.delta
    if model.method != "fedavg":
        mu = math.sqrt(2 * rho_of(epsilon, delta))
        height = false_positives and _NORMAL.cdf(_NORMAL.inv_cdf(false_positives) + mu)
        return min(1.0, height + delta)
    odds = math.exp(min(epsilon, 700))
    return min(odds * false_positives + delta, 1 - (1 - delta - false_positives) / odds, 1.0)
