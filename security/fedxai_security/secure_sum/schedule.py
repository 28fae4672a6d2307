"""How the aggregator spends a job's reservation. Clients check each round for themselves."""

from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Checkpoint, Context
from fedxai_core.queries.base import SgdQuery
from fedxai_security.privacy import noise
from fedxai_security.secure_sum.views import Terms, View

# No round may take all that is left, or a drop-out in the last one would end the job.
_MOST_AT_FIRST, _MOST_AT_RETRY = 0.95, 0.5
# The rate of drop-outs is judged as if this many rounds had gone well before the first.
_BENEFIT_OF_DOUBT = 3


class Schedule:
    """An abandoned round is charged all the same, so later ones shrink to stay inside the job.

    They also leave room for drop-outs to go on at the rate seen so far. Otherwise the early rounds
    and their retries would spend nearly everything, and the late ones would be all noise.
    """

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._rho = terms.cost.rho if terms.cost else 0.0
        self._spent = 0.0
        self._retrying = False
        self._sums = self.abandoned = 0
        self.share_done = 0.0

    def context(self, checkpoint: Checkpoint) -> Context:
        terms, clients = self._terms, len(self._terms.clients)
        unit = self._rho and noise.unit_noise(
            self._rho, terms.rows_per_unit, clients, terms.colluders
        )
        return Context(unit, clients, checkpoint)

    def attempt(self, ask: Ask) -> float:
        """The sigma of a round that is about to start, which from now on counts as spent."""
        if self._terms.cost is None or isinstance(ask.query, SgdQuery):
            return 0.0
        left = self._rho - self._spent
        require(left > 0, "drop-outs have used up the job's epsilon")
        most = _MOST_AT_RETRY if self._retrying else _MOST_AT_FIRST
        self.abandoned += self._retrying
        attempts = 1 + self.abandoned / (self._sums + _BENEFIT_OF_DOUBT)
        part = ask.share / max(ask.share, 1 - self.share_done) / attempts
        rho = min(part, most) * left
        self._spent, self._retrying = self._spent + rho, True
        return noise.sigma_for(rho, self._terms.rows_per_unit)

    def completed(self, ask: Ask) -> None:
        self._sums += not isinstance(ask.query, SgdQuery)
        self.share_done, self._retrying = self.share_done + ask.share, False

    def replayed(self, view: View) -> None:
        if view.sigma:
            self._spent += noise.rho_for(view.sigma, self._terms.rows_per_unit)

    def reported(self, rho: float) -> None:
        """A client has been charged this much for the job."""
        self._spent = max(self._spent, min(rho, self._rho))
