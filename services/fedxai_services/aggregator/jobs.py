"""The queue of jobs, run one at a time."""

import asyncio
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fedxai_core.codec import to_json
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import Model
from fedxai_core.offer import Offer
from fedxai_core.spec import JobSpec
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_services.aggregator.admission import Quorum
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.hub import Hub, Signal
from fedxai_services.aggregator.metrics import Metrics
from fedxai_services.aggregator.promotion import decide, promote_on_upgrade
from fedxai_services.aggregator.session import Disconnected, Refused, Session
from fedxai_services.aggregator.studies import models_for
from fedxai_services.aggregator.training import Training, persist, unit_of
from fedxai_services.logs import log
from fedxai_services.storage.errors import StorageError
from fedxai_services.storage.jobs import DEFAULT_MODEL_NAME, Ending, Holdout, Job, Promote, Result
from fedxai_services.storage.store import Store

_CLOSE_SECONDS, _RECEIPTS_SECONDS = 5, 15


class NoSuchJob(FedxaiError):
    pass


class Unheard(Exception):
    """A job's columns depend on clients that have not joined yet. It may be tried again."""


def _holdout_of(outcome: object) -> Holdout | None:
    measure = outcome.headline if isinstance(outcome, Model) else None
    return Holdout(measure.label, measure.value, measure.margin) if measure else None


class Jobs:
    """`changed` fires whenever the status of a job may have changed."""

    def __init__(self, config: AggregatorConfig, hub: Hub, store: Store, metrics: Metrics) -> None:
        self._config, self._hub, self._store, self._metrics = config, hub, store, metrics
        self.changed = Signal()
        self._current, self._step, self._began = "", "", time.monotonic()
        self._task: asyncio.Task[None] | None = None

    def get(self, name: str) -> Job:
        job = self._store.job(name)
        if job is None:
            raise NoSuchJob(f"there is no job named {name[:80]!r}")
        return job

    def status(self, job: Job, served: Mapping[str, str] | None = None) -> pb.Job:
        """`served` saves reading which models are served again for each job of a list."""
        served = self._store.models.served() if served is None else served
        if job.name == self._current and job.phase in ("succeeded", "failed"):
            # Whoever sees a job end must find the clients' last receipts there too.
            job = replace(job, phase="running", error="", ended_at=None)
        holdout, clients = job.result.holdout, job.clients.split()
        return pb.Job(
            name=job.name,
            phase=job.phase,
            method=job.spec.task,
            epsilon=None if job.spec.exact else job.spec.epsilon,
            unit=job.result.unit if job.ended_at else unit_of(self._hub, clients),
            step=self._step if job.name == self._current and not job.ended_at else "",
            rounds=job.rounds,
            error=job.error,
            holdout_rmse=holdout.value if holdout and holdout.measure == "RMSE" else None,
            holdout=pb.Measure(name=holdout.measure, value=holdout.value, margin=holdout.margin)
            if holdout
            else None,
            clients=clients,
            absent=job.result.absent if job.ended_at else self._absent(clients),
            served_as=[name for name, model in served.items() if model == job.name],
            not_promoted=job.result.not_promoted,
            submitted_by=job.submitted_by,
            submitted_at=job.submitted_at,
            started_at=job.started_at,
            ended_at=job.ended_at,
        )

    def _absent(self, clients: list[str]) -> tuple[str, ...]:
        """Nobody counts as absent before the first sum."""
        roster = self._hub.trust.roster.clients if clients else ()
        return tuple(name for name in roster if name not in clients)

    def offers(self, clients: Sequence[str]) -> Mapping[str, Offer]:
        """What these `clients`, or else the roster's, have offered since the aggregator started.
        After the grace period some are enough, as they are for a private job."""
        roster = self._hub.trust.roster.clients
        wanted = [name for name in roster if name in clients] or roster
        offers = {name: self._hub.offers[name] for name in wanted if name in self._hub.offers}
        early = time.monotonic() - self._began < self._config.grace_seconds
        if not offers or (early and len(offers) < len(wanted)):
            missing = ", ".join(name for name in wanted if name not in offers) or "a client"
            raise Unheard(f"waiting for {missing} to join and list its columns")
        return offers

    def submit(
        self,
        name: str,
        spec: JobSpec,
        submitted_by: str,
        model_name: str = "",
        promote: Promote = "IfFirst",
    ) -> Job:
        Quorum.of(spec, self._hub.trust.roster)
        name, model_name = name or f"job-{secrets.token_hex(4)}", model_name or DEFAULT_MODEL_NAME
        if not self._store.job(name):
            models_for(spec, self._store)
        job = self._store.submit(name, spec, submitted_by, model_name, promote)
        log.info("job submitted", job=job.name, by=submitted_by)
        self.announce()
        return job

    def cancel(self, name: str) -> Job:
        """A job that has ended stays as it is."""
        if not self.get(name).ended_at:
            self._end(name, "cancelled")
            log.info("job cancelled", job=name)
            if self._task is not None and self._current == name:
                self._task.cancel()
            self.announce()
        return self.get(name)

    def _end(
        self,
        name: str,
        phase: Ending,
        error: str = "",
        model: bytes = b"",
        holdout: Holdout | None = None,
    ) -> None:
        job = self.get(name)
        clients = job.clients.split()
        by, why_not = decide(self._store, job, holdout) if model else ("", "")
        result = Result(holdout, self._absent(clients), why_not, unit_of(self._hub, clients))
        self._store.end(name, phase, error, model, result, by)

    def announce(self) -> None:
        self._metrics.jobs_changed()
        self.changed.fire()

    def _show(self, step: str) -> None:
        self._step = step
        self.changed.fire()

    async def run(self) -> None:
        await persist(partial(promote_on_upgrade, self._store), self._show)
        self.announce()
        while True:
            waiting = self._store.unfinished()
            if not waiting:
                await self._idle()
                continue
            self._current, self._step = waiting[0].name, "starting"
            self._task = asyncio.create_task(self._run(waiting[0]))
            try:
                await asyncio.wait([self._task])
            finally:
                self._task.cancel()
            if not self._task.cancelled():
                self._task.result()
            self._show("closing")
            await self._close_all()
            self._current = ""
            self.announce()

    async def _idle(self) -> None:
        """Fetches receipts now and then, since a client's owner may change its policy unasked."""
        due = time.monotonic() + _RECEIPTS_SECONDS
        while not self._store.unfinished():
            if (left := due - time.monotonic()) <= 0:
                return await self._close_all()
            await self.changed.wait(left)

    async def _run(self, job: Job) -> None:
        log.info("job resumed" if job.terms else "job started", job=job.name)
        training = Training(job, self._config, self._hub, self._store, self._metrics, self._show)
        try:
            outcome = await training.run()
            data = await asyncio.to_thread(to_json, outcome)
        except StorageError:  # the job is not at fault, and resumes in the next process
            raise
        except Exception as error:
            expected = isinstance(error, FedxaiError)
            log.error("job failed", job=job.name, why=str(error), exc_info=not expected)
            why = str(error) if expected else f"the aggregator failed: {error!r}"
            await persist(partial(self._end, job.name, "failed", why), self._show)
            return
        end = partial(self._end, job.name, "succeeded", "", data, _holdout_of(outcome))
        await persist(end, self._show)
        log.info("job succeeded", job=job.name)

    async def _close_all(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await asyncio.gather(*map(self.close, self._hub.sessions.values()))

    async def close(self, session: Session) -> None:
        """Between jobs: closes whichever job the client has open, and fetches its receipts."""
        head, held = self._hub.heads[session.name].link, -1
        with suppress(Disconnected, Refused, StorageError):
            while held < session.receipts and not self._store.newest_job("running"):
                account = head.record.account if session.job is not None else None
                close = pb.Close(model=self._store.model_digest(account.job) if account else b"")
                held, session.job = session.receipts, b""
                await session.call([pb.Request(close=close)])
                if session.receipts >= head.sequence:
                    return
