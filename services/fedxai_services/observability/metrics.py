"""What the aggregator and the clients both export to Prometheus. docs/metrics.md lists it all.

A scrape runs on a thread of its own. It reads values that are replaced whole, and changes nothing.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from cryptography import x509
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.registry import Collector

from fedxai_security.ledger.entries import Standing
from fedxai_security.policy import Reason
from fedxai_services.network.trust import Trust

# From a count over loopback to the longest that a round may take by default.
_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 60, 120, 300, 600, 1800)

Values = Mapping[tuple[str, ...], float]


def gauge(name: str, text: str, value: float | None) -> Metric:
    """None was not measured, and is left out."""
    return gauges(name, text, (), {} if value is None else {(): value})


def gauges(name: str, text: str, labels: Sequence[str], values: Values) -> Metric:
    return _family(Metric(name, text, "gauge"), name, labels, values)


def counters(name: str, text: str, labels: Sequence[str], values: Values) -> Metric:
    return _family(Metric(name.removesuffix("_total"), text, "counter"), name, labels, values)


def _family(family: Metric, name: str, labels: Sequence[str], values: Values) -> Metric:
    for key, value in values.items():
        family.add_sample(name, dict(zip(labels, key, strict=True)), value)
    return family


def leading(leads: bool) -> Metric:
    return gauge("fedxai_aggregator_leading", "1 on the leader, and 0 on a standby.", leads)


def durations(name: str, text: str, label: str) -> Histogram:
    return Histogram(name, text, [label], buckets=_SECONDS, registry=None)


class Exporter(Collector):
    """A subclass sets up its own state first, because registering reads every metric once."""

    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self._refusals = collections.Counter[tuple[str, str]]()
        self._bytes = Counter(
            "fedxai_bytes", "Bytes of messages on clients' streams.", ["direction"], registry=None
        )
        self._directions = {way: self._bytes.labels(way) for way in ("sent", "received")}
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def carried(self, direction: str, size: int) -> None:
        self._directions[direction].inc(size)

    def _clients(self) -> Sequence[str]:
        """Series of any other client are left out."""
        raise NotImplementedError

    def _families(self) -> Iterator[Metric]:
        raise NotImplementedError

    def describe(self) -> list[Metric]:
        return list(self._families())

    def collect(self) -> Iterator[Metric]:
        shown = {None, *self._clients()}
        for family in self._families():
            # Totals that are read back from disk were not created when the process was.
            family.samples = [
                sample
                for sample in family.samples
                if sample.labels.get("client") in shown and not sample.name.endswith("_created")
            ]
            if family.samples:
                yield family

    def _shared(
        self,
        standings: Mapping[str, Standing],
        connected: frozenset[str],
        certificates: Mapping[str, x509.Certificate],
        exact_sums: int,
        epsilons: Mapping[str, float] | None = None,
    ) -> Iterator[Metric]:
        """`certificates` are the clients'. `epsilons` may count ledgers that `standings` do not."""
        clients, own, roster = self._clients(), self._trust.credentials, self._trust.roster
        yield from _budgets(standings, epsilons or {})
        yield counters(
            "fedxai_refusals_total",
            "Requests that a client's gate refused.",
            ("client", "reason"),
            {
                (c, reason): self._refusals[c, reason]
                for c in clients
                for reason in get_args(Reason)
            },
        )
        yield counters(
            "fedxai_leakage_exact_sums_total",
            "Sums without noise that this party has released or contributed to.",
            (),
            {(): exact_sums},
        )
        yield gauges(
            "fedxai_client_connected",
            "1 while the client has a stream to the aggregator, else 0.",
            ("client",),
            {(client,): client in connected for client in clients},
        )
        yield from self._bytes.collect()
        leaves = {("client", name): certificates[name] for name in clients if name in certificates}
        leaves[own.identity.role, own.identity.name] = own.certificate
        yield gauges(
            "fedxai_certificate_start_timestamp_seconds",
            "When a certificate became valid.",
            ("role", "name"),
            {key: leaf.not_valid_before_utc.timestamp() for key, leaf in leaves.items()},
        )
        yield gauges(
            "fedxai_certificate_expiry_timestamp_seconds",
            "When a certificate expires.",
            ("role", "name"),
            {key: leaf.not_valid_after_utc.timestamp() for key, leaf in leaves.items()},
        )
        newest = [max(ca.not_valid_after_utc for ca in cas) for cas in roster.members.values()]
        yield gauge(
            "fedxai_ca_expiry_timestamp_seconds",
            "When the first member of the roster is left without a valid CA.",
            min(newest).timestamp() if newest else None,
        )


def _budgets(standings: Mapping[str, Standing], epsilons: Mapping[str, float]) -> Iterator[Metric]:
    by_unit: dict[tuple[str, ...], Standing] = {(name, s.unit): s for name, s in standings.items()}
    yield gauges(
        "fedxai_privacy_epsilon_spent",
        "The client's epsilon over all of its ledgers; +Inf after an exact answer.",
        ("client", "unit"),
        {
            (name, standing.total_unit): max(standing.total_epsilon, epsilons.get(name, 0))
            for name, standing in standings.items()
        },
    )
    yield gauges(
        "fedxai_privacy_epsilon_budget",
        "The lifetime epsilon that the client's policy allows.",
        ("client", "unit"),
        {key: standing.budget.epsilon for key, standing in by_unit.items()},
    )
    yield gauges(
        "fedxai_privacy_budget_used_ratio",
        "The share of the client's budget that is used.",
        ("client",),
        {(name,): standing.share_used for name, standing in standings.items()},
    )
    yield gauges(
        "fedxai_privacy_default_jobs_left",
        "How many more jobs at the default epsilon fit the client's budget.",
        ("client",),
        {(name,): standing.jobs_left for name, standing in standings.items()},
    )
