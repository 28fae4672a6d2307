from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedxai_core.model.file import Privacy
from fedxai_security.audit.ceilings import auc_ceiling, gaussian_auc, tpr_ceiling


def model(method, epsilon, delta=1e-6):
    return SimpleNamespace(method=method, privacy=Privacy(epsilon, epsilon and delta, "row", 1, 3))


def test_known_ceilings():
    assert auc_ceiling(model("tsk", 3)) == pytest.approx(0.666, abs=0.001)
    assert auc_ceiling(model("fedavg", 3)) == pytest.approx(0.953, abs=0.001)
    assert tpr_ceiling(model("fedavg", np.log(9), 0)) == pytest.approx(0.09)
    assert auc_ceiling(model("tsk", None)) == tpr_ceiling(model("tsk", None)) == 1


def test_the_best_test_of_a_gaussian_mechanism_reaches_the_ceiling():
    random, rho = np.random.default_rng(0), 0.2
    inside = random.random(100_000) < 0.5
    released = inside + random.normal(size=len(inside)) / np.sqrt(2 * rho)
    assert roc_auc_score(inside, released) == pytest.approx(gaussian_auc(rho), abs=0.005)


@pytest.mark.parametrize("method", ["tsk", "fedavg"])
@pytest.mark.parametrize("epsilon", [0.1, 3])
def test_the_auc_ceiling_is_the_area_under_the_tpr_ceiling(method, epsilon):
    rates, private = np.linspace(0, 1, 1001), model(method, epsilon)
    area = np.trapezoid([tpr_ceiling(private, rate) for rate in rates], rates)
    assert auc_ceiling(private) == pytest.approx(area, abs=2e-4)
