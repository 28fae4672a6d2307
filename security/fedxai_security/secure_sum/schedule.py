"""How the aggregator spends a job's reservation. Clients check each round for themselves."""

from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Checkpoint, Context
from fedxai_core.queries.base import SgdQuery
from fedxai_security.privacy import noise
from fedxai_security.secure_sum.views import Terms

# No round may take all that is left, or a drop-out in the last one would end the job.
_MOST_AT_FIRST, _MOST_AT_RETRY = 0.95, 0.5
# The rate of drop-outs is judged as if this many rounds had gone well before the first.
_BENEFIT_OF_DOUBT = 3
# Floors are kept in hand for a job of this many sums, and for each round of DP-SGD and its retries.
_USUAL_SUMS, _SGD_ATTEMPTS = 30, 1.5


class Schedule:
    """An abandoned round is charged all the same, so later ones shrink to stay inside the job.

    They also leave room for drop-outs to go on at the rate seen so far. Otherwise the early rounds
    and their retries would spend nearly everything, and the late ones would be all noise.
    """

    def __init__(self, terms: Terms, checkpoint: Checkpoint | None = None) -> None:
        self._terms, self._checkpoint = terms, checkpoint or Checkpoint()
        self._rho = terms.cost.rho if terms.cost else 0.0
        self._spent = terms.floor  # for opening the job
        self._retrying = False
        self._sums = self.abandoned = 0
        self.share_done = 0.0

    def _floors_to_come(self, share_done: float, sgd_done: int) -> float:
        terms, count = self._terms, 1 + _USUAL_SUMS * max(0.0, 1 - share_done)
        if terms.cost and terms.cost.sgd:
            count += _SGD_ATTEMPTS * (terms.spec.network.rounds - sgd_done)
        return terms.floor * count

    def context(self) -> Context:
        """The same after a crash as before it, so that the learner asks what it asked then."""
        terms, clients, unit = self._terms, len(self._terms.clients), 0.0
        if terms.cost:
            rho = self._rho - self._floors_to_come(0, 0)
            require(rho > 0, "the job's epsilon is too small to pay for its rounds")
            unit = noise.unit_noise(rho, clients, terms.colluders)
        return Context(unit, clients, self._checkpoint)

    def attempt(self, ask: Ask, cohort: int) -> int:
        """The sensitivity for a round of `cohort` clients, or 0 if the round takes no noise. Its
        floor counts as spent from now on."""
        self._spent += self._terms.floor
        if self._terms.cost is None or isinstance(ask.query, SgdQuery):
            return 0
        left = self._rho - self._spent
        require(left > 0, "drop-outs have used up the job's epsilon")
        to_come = self._floors_to_come(self.share_done + ask.share, self._checkpoint.rounds)
        left = max(left - to_come, left / _USUAL_SUMS)
        most = _MOST_AT_RETRY if self._retrying else _MOST_AT_FIRST
        attempts = 1 + (self.abandoned + self._retrying) / (self._sums + _BENEFIT_OF_DOUBT)
        part = ask.share / max(ask.share, 1 - self.share_done) / attempts
        return noise.sensitivity_for(min(part, most) * left, cohort - self._terms.colluders)

    def shown(self, sensitivity: int, cohort: int) -> None:
        """The round's view goes out, so its noise counts as spent too."""
        if sensitivity:
            self.abandoned += self._retrying
            self._retrying = True
            self._spent += noise.rho_for(sensitivity, cohort - self._terms.colluders)

    def completed(self, ask: Ask) -> None:
        self._sums += not isinstance(ask.query, SgdQuery)
        self.share_done, self._retrying = self.share_done + ask.share, False

    def replayed(self, sensitivity: int, cohort: int) -> None:
        """A round that the journal holds."""
        self._spent += self._terms.floor
        self.shown(sensitivity, cohort)

    def reported(self, rho: float) -> None:
        """A client has been charged this much for the job."""
        self._spent = max(self._spent, min(rho, self._rho))
