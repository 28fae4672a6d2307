"""Drives one job's learner: from the journal as far as that goes, and from the clients after."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import digest, pack, unpack
from fedxai_core.errors import require
from fedxai_core.learning import job as learners
from fedxai_core.learning.base import Ask, Learner, Sums
from fedxai_core.model.file import Model, Privacy
from fedxai_core.queries.base import SgdQuery
from fedxai_core.spec import JobSpec
from fedxai_security.audit.log import Released
from fedxai_security.identity.roster import Roster
from fedxai_security.privacy.accounting import cost_of
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.views import Terms, View, default_colluders
from fedxai_services.aggregator.attendance import Attendance
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.hub import Hub
from fedxai_services.aggregator.metrics import Metrics
from fedxai_services.aggregator.rounds import Rounds
from fedxai_services.logs import log
from fedxai_services.storage.store import Job, Journalled, Store

_DISK_PAUSE = 1.0


def colluders_for(spec: JobSpec, roster: Roster) -> int:
    size = len(roster.clients)
    colluders = default_colluders(size) if spec.colluders is None else spec.colluders
    require(
        size >= colluders + 2,
        f"masks that hold against {colluders} colluding clients need at least "
        f"{colluders + 2} clients, and the roster has {size}",
    )
    return colluders


def terms_for(name: str, spec: JobSpec, roster: Roster, clients: Sequence[str]) -> bytes:
    terms = Terms(
        federation=roster.federation,
        job=name,
        nonce=os.urandom(16),
        spec=spec,
        clients=tuple(clients),
        colluders=colluders_for(spec, roster),
        cost=None if spec.exact else cost_of(spec),
    )
    return pack(terms)


async def persist(write: Callable[[], object], show: Callable[[str], None]) -> None:
    """Waits out a full disk. Giving up would lose a sum that the clients have paid for."""
    while True:
        try:
            write()
            return
        except sqlite3.OperationalError as error:
            show(f"cannot write the aggregator's state: {error}")
            log.error(f"cannot write the state, and will try again: {error}")
            await asyncio.sleep(_DISK_PAUSE)


def _advance(learner: Learner[Model], sums: Sums | None) -> Ask | Model:
    try:
        return next(learner) if sums is None else learner.send(sums)
    except StopIteration as finished:
        model: Model = finished.value
        return model


def _replay(rounds: Rounds, ask: Ask, known: Journalled) -> Sums:
    view = unpack(known.record.view, View, "the journal")
    require(
        view.query == digest(pack(ask.query)),
        f"cannot resume: the query of round {view.round} differs from the journal's, "
        "perhaps because fedxai was upgraded; submit the job again",
    )
    rounds.schedule.replayed(view)
    layout = Layout(ask.query, view, len(known.record.cohort))
    return layout.decode(np.frombuffer(known.total, layout.dtype), rounds.terms.colluders)


class Training:
    def __init__(
        self,
        job: Job,
        config: AggregatorConfig,
        hub: Hub,
        store: Store,
        metrics: Metrics,
        show: Callable[[str], None],
    ) -> None:
        self._job, self._config, self._hub = job, config, hub
        self._store, self._metrics, self._show = store, metrics, show

    def _attendance(self, clients: Sequence[str], colluders: int) -> Attendance:
        least = None if self._job.spec.exact else colluders + 2
        return Attendance(self._hub, self._config, clients, least, self._show)

    async def _start(self) -> bytes:
        job, roster = self._job, self._hub.trust.roster
        present = await self._attendance(roster.clients, colluders_for(job.spec, roster)).gather()
        terms = terms_for(job.name, job.spec, roster, list(present))
        await persist(partial(self._store.start, job, terms), self._show)
        self._metrics.jobs_changed()
        return terms

    async def run(self) -> Model:
        name, data = self._job.name, self._job.terms or await self._start()
        terms = unpack(data, Terms, "the job")
        attendance = self._attendance(terms.clients, terms.colluders)
        released = self._store.released(name)
        summed = unpack(released[-1].view, View, "the log").round if released else 0
        seconds = self._config.round_seconds
        rounds = Rounds(data, summed, self._hub, attendance, self._metrics, seconds)
        checkpoint, journal = self._store.checkpoint(name), self._store.journal(name, released)
        learner = learners.learn(terms.spec, rounds.schedule.context(checkpoint))
        sums, saved = None, checkpoint.rounds
        while isinstance(ask := await asyncio.to_thread(_advance, learner, sums), Ask):
            sums = None  # a long sum is let go before the next one is made
            if checkpoint.rounds != saved:
                await persist(partial(self._store.save_checkpoint, name, checkpoint), self._show)
                saved = checkpoint.rounds
            known = None if isinstance(ask.query, SgdQuery) else next(journal, None)
            sums = _replay(rounds, ask, known) if known else await self._sum(rounds, ask)
            rounds.schedule.completed(ask)
            self._metrics.progressed(rounds.schedule.share_done)
        return self._stamped(ask, terms, attendance)

    async def _sum(self, rounds: Rounds, ask: Ask) -> Sums:
        self._show(ask.step)
        summed = await rounds.sum(ask)
        total = summed.total.data.cast("B")
        record = Released(
            job=self._job.name,
            view=pack(summed.view),
            query=ask.query.kind,
            step=ask.step,
            cohort=summed.cohort,
            total=digest(total),
            seconds=summed.seconds,
        )
        journalled = None if isinstance(ask.query, SgdQuery) else total
        # An exact round that a power cut takes from the journal can simply be run again.
        write = partial(self._store.release, record, journalled, sync=not self._job.spec.exact)
        await persist(write, self._show)
        self._metrics.released(record, time.time())
        layout = Layout(ask.query, summed.view, len(summed.cohort))
        return layout.decode(summed.total, rounds.terms.colluders)

    def _stamped(self, model: Model, terms: Terms, attendance: Attendance) -> Model:
        spec, job = terms.spec, self._store.job(terms.job)
        smallest = (job and job.smallest_cohort) or len(terms.clients)
        epsilon, delta = (None, None) if spec.exact else (spec.epsilon, spec.delta)
        notes = [f"The job went on after {why}." for why in attendance.excluded.values()]
        if absent := sorted(set(self._hub.trust.roster.clients) - set(terms.clients)):
            notes.append(f"Not connected when the job started: {', '.join(absent)}.")
        if smallest < len(terms.clients):
            notes.append(f"Some rounds had only {smallest} of {len(terms.clients)} clients.")
        privacy = Privacy(epsilon, delta, spec.unit, terms.colluders, smallest)
        return replace(model, privacy=privacy, notes=(*model.notes, *notes))
