import numpy as np
import pytest

from tests.security.audit.attacks.builds import quick_noise


@pytest.fixture
def random(monkeypatch):
    """The attacker's coins. The gates' noise is seeded too."""
    quick_noise(monkeypatch)
    return np.random.default_rng(0)
