"""What the aggregator shows operators and auditors. All of it comes from released values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import get_args

from cryptography import x509
from prometheus_client import Metric, ProcessCollector

from fedxai_core.codec import unpack
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import decode_model
from fedxai_core.queries.base import SgdQuery
from fedxai_core.queries.registry import QUERIES
from fedxai_core.spec import JobSpec
from fedxai_security.audit.log import Fetched, Record, Released
from fedxai_security.identity.chain import Link
from fedxai_security.identity.roster import Signed
from fedxai_security.ledger.entries import Standing
from fedxai_services.aggregator.exposure import CHANGES, Controls, Repeats, model_families
from fedxai_services.aggregator.histories import Histories
from fedxai_services.logs import log
from fedxai_services.network.trust import Trust
from fedxai_services.observability.metrics import (
    Exporter,
    counters,
    durations,
    gauge,
    gauges,
    leading,
)
from fedxai_services.storage.jobs import Ending, Job
from fedxai_services.storage.store import Store

_ROUND_OUTCOMES = ("completed", "retried", "failed")
_SGD_QUERIES = {query.__name__.lower() for query in QUERIES if issubclass(query, SgdQuery)}


@dataclass
class _Progress:
    """Of the job whose turn it is. `moved` is when it got its turn, or last completed a round."""

    name: str
    spec: JobSpec
    moved: float
    rounds: int = 0
    sgd_rounds: int = 0
    share: float = 0.0

    @property
    def ratio(self) -> float | None:
        """An exact rule learner does not know beforehand how many rounds it will take."""
        if self.spec.method == "fedavg":
            return min(1.0, self.sgd_rounds / self.spec.network.rounds)
        return None if self.spec.exact else min(1.0, self.share)


class Metrics(Exporter):
    """Its methods are for the event loop's thread. It starts from what the store holds."""

    def __init__(self, store: Store, trust: Trust) -> None:
        self._store = store
        self._connected = frozenset[str]()
        self._standings: dict[str, Standing] = {}
        self._certificates: dict[str, x509.Certificate] = {}
        self._away: dict[str, str] = {}
        self._histories = Histories(store)
        self._ended_at: dict[str, float] = {}
        self._fetched_at: dict[str, float] = {}
        self._rounds, self._ended = Counter[str](), Counter[str]()
        self._exact_sums, self._repeats, self._controls = 0, Repeats(), Controls()
        self._unfinished: list[Job] = []
        self._progress: _Progress | None = None
        self._free_since = 0.0
        self._model = list(model_families(None, None))
        self._durations = durations(
            "fedxai_round_duration_seconds", "Time that a completed round took.", "query"
        )
        for query in QUERIES:
            self._durations.labels(query.__name__.lower())
        self._responses = durations(
            "fedxai_client_response_seconds", "Time that a client took to answer.", "client"
        )
        self._replay()
        super().__init__(trust)
        # Not on clients, whose memory would tell how many rows they have.
        ProcessCollector(registry=self.registry)

    def _replay(self) -> None:
        for job in self._store.jobs():
            if job.terms:
                self._progress = _Progress(job.name, job.spec, job.started_at or 0)
                for data in self._store.log(job.name):
                    # Checking signatures is the auditor's work, and would slow the start tenfold.
                    link = unpack(unpack(data, Signed, "the log").body, Link[Record], "the log")
                    if isinstance(link.record, Released):
                        self.released(link.record, link.time)
                    elif isinstance(link.record, Fetched):
                        self.fetched(link.record.by, link.time)
            if job.ended_at:
                self._count_ended(job)
        self._show_model()
        self.jobs_changed()

    def released(self, record: Released, now: float) -> None:
        """A sum is in the log. Counting it no sooner keeps the totals from falling at a restart."""
        self._rounds["completed"] += 1
        self._controls.add(record)
        self._durations.labels(record.query).observe(record.seconds)
        if (job := self._progress) is None or job.name != record.job:
            return
        is_sgd = record.query in _SGD_QUERIES
        job.rounds, job.sgd_rounds, job.moved = job.rounds + 1, job.sgd_rounds + is_sgd, now
        if job.spec.exact:
            self._exact_sums += 1
            if not is_sgd:  # training need not repeat itself to the last digit
                self._repeats.add(record, job.spec.schema)

    def fetched(self, caller: str, now: float) -> None:
        self._fetched_at[caller] = max(now, self._fetched_at.get(caller, 0))

    def abandoned(self, outcome: str) -> None:
        """A round was retried, or failed."""
        self._rounds[outcome] += 1

    def answered(self, client: str, seconds: float) -> None:
        self._responses.labels(client).observe(seconds)

    def refused(self, client: str, reason: str) -> None:
        self._refusals[client, reason] += 1

    def joined(self, client: str, certificate: x509.Certificate) -> None:
        self._connected |= {client}
        self._certificates[client] = certificate
        self._away.pop(client, None)
        self._responses.labels(client)

    def left(self, client: str, reason: str) -> None:
        """`reason` becomes a label, so it must come from a fixed list."""
        self._connected -= {client}
        self._away[client] = reason

    def standing(self, client: str, standing: Standing) -> None:
        self._standings[client] = standing

    def progressed(self, share: float) -> None:
        """The running job has used this share of its planned budget."""
        if self._progress:
            self._progress.share = share

    def read_receipts(self) -> None:
        self._histories.catch_up()

    def jobs_changed(self) -> None:
        """A job was submitted, started or ended."""
        self.read_receipts()
        unfinished = self._store.unfinished()
        for name in {job.name for job in self._unfinished} - {job.name for job in unfinished}:
            if job := self._store.job(name):
                self._count_ended(job)
                if job.phase == "succeeded":
                    self._show_model()
        self._unfinished = unfinished
        if not unfinished:
            self._progress = None
        elif self._progress is None or self._progress.name != unfinished[0].name:
            job = unfinished[0]
            self._progress = _Progress(job.name, job.spec, max(job.submitted_at, self._free_since))

    def _count_ended(self, job: Job) -> None:
        self._ended[job.phase] += 1
        self._ended_at[job.phase] = job.ended_at or 0
        if job.started_at or job.phase == "failed":
            self._free_since = job.ended_at or 0

    def _show_model(self) -> None:
        job, model = self._store.newest_training("succeeded"), None
        try:
            model = decode_model(self._store.model(job.name) or b"") if job else None
        except FedxaiError as error:
            log.error(f"the latest model has no metrics: {error}")
        self._model = list(model_families(model, job.ended_at if job else None))

    def _clients(self) -> Sequence[str]:
        return self._trust.roster.clients

    def _families(self) -> Iterator[Metric]:
        clients, connected = self._clients(), self._connected
        standings, certificates = self._standings.copy(), self._certificates.copy()
        epsilons, away = self._histories.epsilons, self._away.copy()
        yield leading(True)
        yield from self._shared(standings, connected, certificates, self._exact_sums, epsilons)
        yield gauges(
            "fedxai_privacy_ledger_change_timestamp_seconds",
            "When a client's ledger last recorded a change of this kind.",
            ("client", "kind"),
            self._histories.changed_at,
        )
        yield gauges(
            "fedxai_client_away",
            "1 for each client that is not connected, with the reason that it gave.",
            ("client", "reason"),
            {(name, away.get(name, "unseen")): 1 for name in clients if name not in connected},
        )
        yield gauges(
            "fedxai_model_fetch_timestamp_seconds",
            "When a caller last fetched a job's result that it had not had before.",
            ("caller",),
            {(caller,): time for caller, time in self._fetched_at.copy().items()},
        )
        yield from map(copy, self._model)
        yield from self._controls.families()
        yield counters(
            "fedxai_leakage_exact_repeats_total",
            "Exact jobs on the same columns as an earlier one, after the data or roster changed.",
            ("changed",),
            {(change,): self._repeats.counts[change] for change in CHANGES},
        )
        yield gauge("fedxai_roster_clients", "Clients on the roster.", len(clients))
        yield gauge(
            "fedxai_clients_connected", "Clients connected now.", len(connected & set(clients))
        )
        yield counters(
            "fedxai_rounds_total",
            "Rounds that have ended.",
            ("outcome",),
            {(outcome,): self._rounds[outcome] for outcome in _ROUND_OUTCOMES},
        )
        yield from self._durations.collect()
        yield from self._responses.collect()
        yield from self._job_families()

    def _job_families(self) -> Iterator[Metric]:
        phases, job = [job.phase for job in self._unfinished], self._progress
        yield gauges(
            "fedxai_jobs",
            "Jobs that have not ended.",
            ("phase",),
            {(phase,): phases.count(phase) for phase in ("queued", "running")},
        )
        yield counters(
            "fedxai_jobs_ended_total",
            "Jobs that have ended.",
            ("outcome",),
            {(outcome,): self._ended[outcome] for outcome in get_args(Ending)},
        )
        yield gauges(
            "fedxai_jobs_ended_timestamp_seconds",
            "When a job last ended in this way.",
            ("outcome",),
            {(outcome,): time for outcome, time in self._ended_at.copy().items()},
        )
        rounds, ratio, moved = (job.rounds, job.ratio, job.moved) if job else (None, None, None)
        yield gauge("fedxai_job_rounds", "Rounds of the current job so far.", rounds)
        yield gauge("fedxai_job_progress_ratio", "How much of the current job is done.", ratio)
        yield gauge(
            "fedxai_job_progress_timestamp_seconds",
            "When the current job got its turn, or last completed a round.",
            moved,
        )
