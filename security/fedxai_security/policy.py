"""What a client's owner allows. The aggregator has no say in it."""

from typing import Literal

from fedxai_core.codec import Value
from fedxai_core.errors import FedxaiError, require
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.spec import DEFAULT_DELTA, DEFAULT_EPSILON
from fedxai_security.identity.roster import Roster
from fedxai_security.privacy.accounting import SET_ASIDE
from fedxai_security.secure_sum.views import Terms, default_colluders

Reason = Literal[
    "policy", "approval", "budget", "schema", "roster", "view", "query", "ledger", "data", "extra"
]


class Refusal(FedxaiError):
    """The only error whose text may go to the aggregator. It never depends on rows."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def insist(condition: object, reason: Reason, message: str) -> None:
    if not condition:
        raise Refusal(reason, message)


class Policy(Value, frozen=True):
    """`epsilon` and `delta` are the budget for the ledger's whole life.

    No private job may take more than `max_job_epsilon`. With `require_approval`, the owner must
    approve each job by itself.
    """

    epsilon: float = 10.0
    delta: float = DEFAULT_DELTA
    allow_exact: bool = False
    max_colluders: int | None = None
    row_floor: int = ROW_FLOOR
    max_job_epsilon: float = DEFAULT_EPSILON
    require_approval: bool = False

    def __post_init__(self) -> None:
        require(0.01 <= self.epsilon <= 1e6, "epsilon must be between 0.01 and 1,000,000")
        require(1e-15 <= self.delta <= 1e-3, "delta must be between 1e-15 and 1e-3")
        require((self.max_colluders or 0) >= 0, "maxColluders cannot be negative")
        require(0.01 <= self.max_job_epsilon <= 1e6, "maxJobEpsilon must be from 0.01 to 1,000,000")

    def admit(self, terms: Terms, roster: Roster) -> None:
        """Raises unless the job is one that this client takes part in, budget aside."""
        spec = terms.spec
        insist(terms.federation == roster.federation, "roster", "the job is of another federation")
        self.admit_cohort(terms, terms.clients, roster)
        if terms.cost is None:
            insist(self.allow_exact, "policy", "it does not allow exact sums (policy.allowExact)")
            insist(
                spec.row_floor >= self.row_floor,
                "policy",
                f"it needs a row floor of at least {self.row_floor} (policy.rowFloor)",
            )
            return
        insist(
            terms.cost.epsilon(spec.delta * (1 - SET_ASIDE)) <= spec.epsilon * (1 + 1e-9),
            "policy",
            f"the job reserves more than its epsilon of {spec.epsilon:g} pays for",
        )
        # At the owner's delta, since a larger one would buy more for the same epsilon.
        delta = max(self.delta, DEFAULT_DELTA)
        insist(
            terms.cost.epsilon(delta * (1 - SET_ASIDE)) <= self.max_job_epsilon * (1 + 1e-9),
            "policy",
            f"it allows one job epsilon {self.max_job_epsilon:g} at delta {delta:g} at most "
            "(policy.maxJobEpsilon)",
        )

    def admit_cohort(self, terms: Terms, names: tuple[str, ...], roster: Roster) -> None:
        strangers = ", ".join(sorted(set(names) - set(roster.clients)))
        insist(not strangers, "roster", f"its roster does not hold {strangers[:500]!r}")
        insist(set(names) <= set(terms.clients), "roster", "the cohort goes beyond the job")
        least = self.max_colluders
        if least is None:
            least = default_colluders(len(roster.clients))
        insist(
            terms.colluders >= least,
            "policy",
            f"it guards against {least} colluders (policy.maxColluders), "
            f"and the job against {terms.colluders}",
        )
        insist(
            len(names) >= terms.colluders + 2,
            "policy",
            f"{terms.colluders} colluders need a cohort of {terms.colluders + 2}, not {len(names)}",
        )
        if terms.cost is None:
            absent = ", ".join(sorted(set(roster.clients) - set(names)))
            insist(not absent, "roster", f"an exact sum needs its whole roster, {absent} too")
