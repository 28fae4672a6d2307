"""The time that a computation takes is an output too, so it gets noise and has a price.

Every computation does the same operations on the same shapes, whatever the rows. Caches and
branch predictors still let one person move its duration, by at most `effect` seconds: that is an
assumption, and docs/threat-model.md gives its measurement. The result is held back for a further
k t + Z, where Z is Gaussian with deviation t and cut off at +-k t (Ratliff and Vadhan, arXiv
2409.05623).

Claim: with t = effect / sqrt(2 rho), the release time is delta-approximate rho-zCDP.

On neighbouring tables, the two laws are shifted by d <= effect. By symmetry each has the same
mass outside their common interval, at most Phi(d / t - k), and k makes that delta. Within it they
are Gaussians cut off at the same ends, whose Renyi divergence is at most that of whole ones,
d^2 / (2 t^2) times the order. Such guarantees add up, in rho and in delta, under adaptive choices
(Whitehouse, Ramdas, Rogers and Wu 2023).
"""

import math
import secrets
from statistics import NormalDist

from fedxai_core.errors import require
from fedxai_core.queries.base import Query, SgdQuery

# In seconds: for any computation, and then for each of a person's rows.
_PER_COMPUTATION = 4e-6
_PER_ROW = 1e-7
# Two mispredicted branches for each value that a row has or gives.
_PER_VALUE = 1e-8
# The whole time of one multiplication, for each number in the query.
_PER_PARAMETER = 2.5e-10
_LONGEST_DELAY = 900


def effect_on_opening(rows_per_person: int, columns: int) -> float:
    """The most that one person moves the time of selecting a job's rows from `columns` columns."""
    return _PER_COMPUTATION + rows_per_person * (_PER_ROW + _PER_VALUE * columns)


def effect_on_query(rows_per_person: int, columns: int, query: Query, size: int) -> float:
    """The same for a query of `size` bytes. DP-SGD may take one row of a person in each step."""
    shapes = [] if isinstance(query, SgdQuery) else [block.shape for block in query.blocks()]
    # A row finds its group by a binary search, each step of which counts as a value.
    widths = sum(groups.bit_length() + left + right for groups, left, right in shapes)
    rows = query.steps if isinstance(query, SgdQuery) else rows_per_person
    return effect_on_opening(rows, columns + widths) + rows * _PER_PARAMETER * size / 8


def _law(effect: float, rho: float, delta: float) -> tuple[float, float]:
    """t and k."""
    shift = math.sqrt(2 * rho)
    return effect / shift, shift - NormalDist().inv_cdf(delta)


def check_delay(effect: float, rho: float, delta: float) -> None:
    """Raises if a `delay` could keep the client from its owner for too long."""
    deviation, cut = _law(effect, rho, delta)
    require(
        2 * cut * deviation <= _LONGEST_DELAY,
        f"hiding the time of this computation could take over {_LONGEST_DELAY // 60} minutes: "
        "use a larger epsilon, a smaller model or fewer rows per person",
    )


def delay(effect: float, rho: float, delta: float) -> float:
    """Seconds to hold a result back, so that its release time costs at most `rho` and `delta`."""
    (deviation, cut), random = _law(effect, rho, delta), secrets.SystemRandom()
    while abs(draw := random.normalvariate(0, 1)) > cut:
        pass
    return (cut + draw) * deviation
