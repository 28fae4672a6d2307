"""What a client shows its owner: its ledger, its connection and its timings, and no row's value."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric

from fedxai_security.ledger.ledger import Ledger
from fedxai_services.logs import log
from fedxai_services.network.trust import Trust
from fedxai_services.observability.metrics import Exporter, durations

_PHASES = ("compute", "mask")


class ClientMetrics(Exporter):
    def __init__(self, ledger: Ledger, trust: Trust) -> None:
        self._ledger, self._name = ledger, trust.credentials.identity.name
        self._connected = frozenset[str]()
        self._durations = durations(
            "fedxai_phase_duration_seconds", "Time that the gate spends on a round.", "phase"
        )
        self._phases = {phase: self._durations.labels(phase) for phase in _PHASES}
        super().__init__(trust)

    def warn(self, message: str) -> None:
        log.error(message)

    def timed(self, phase: str, seconds: float) -> None:
        self._phases[phase].observe(seconds)

    def refused(self, reason: str) -> None:
        self._refusals[self._name, reason] += 1

    def connected(self, connected: bool) -> None:
        self._connected = frozenset([self._name] if connected else [])

    def _clients(self) -> Sequence[str]:
        return (self._name,)

    def _families(self) -> Iterator[Metric]:
        standing = self._ledger.standing
        yield from self._shared({self._name: standing}, self._connected, {}, standing.exact_sums)
        yield from self._durations.collect()
