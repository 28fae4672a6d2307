import pytest

from fedxai_core.errors import FedxaiError
from fedxai_security.policy import Policy


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": float("inf")}, "epsilon must be between"),
        ({"epsilon": float("nan")}, "epsilon must be between"),
        ({"delta": 0.5}, "delta must be between"),
        ({"max_colluders": -1}, "cannot be negative"),
        ({"max_job_epsilon": float("nan")}, "maxJobEpsilon must be from"),
    ],
)
def test_a_policy_that_would_protect_less_than_it_seems_to_is_refused(settings, message):
    with pytest.raises(FedxaiError, match=message):
        Policy(**settings)
