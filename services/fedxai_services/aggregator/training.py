"""Drives one job's learner: from the journal as far as that goes, and from the clients after."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import digest, pack, unpack
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Learner, Sums
from fedxai_core.model.file import Privacy
from fedxai_core.queries.base import SgdQuery
from fedxai_core.study.job import run_job
from fedxai_core.study.results import Result
from fedxai_security.audit.log import Released
from fedxai_security.identity.roster import IdentityError
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.views import VERSION, Terms, View
from fedxai_services.aggregator.admission import admit
from fedxai_services.aggregator.attendance import Attendance
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.consistency import Consistency
from fedxai_services.aggregator.hub import Hub
from fedxai_services.aggregator.metrics import Metrics
from fedxai_services.aggregator.rounds import Rounds
from fedxai_services.aggregator.studies import models_for
from fedxai_services.logs import log
from fedxai_services.storage.errors import StorageError
from fedxai_services.storage.jobs import Job
from fedxai_services.storage.store import Journalled, Store

_DISK_PAUSE = 1.0


async def persist(write: Callable[[], object], show: Callable[[str], None]) -> None:
    """Waits out a full disk or an expired certificate. Giving up would lose a sum that the
    clients have paid for."""
    while True:
        try:
            write()
            return
        except (StorageError, IdentityError) as error:
            show(f"cannot write the aggregator's state: {error}")
            log.error(f"cannot write the state, and will try again: {error}")
            await asyncio.sleep(_DISK_PAUSE)


def unit_of(hub: Hub, clients: Sequence[str]) -> Literal["row", "person"]:
    """What a job's epsilon protects at these `clients`, or with none at all of them. A site without
    a person column has stated that each of its rows is another person."""
    heads = [hub.heads[name] for name in clients or hub.heads if name in hub.heads]
    return "person" if any(head.link.record.standing.unit == "person" for head in heads) else "row"


def _advance(learner: Learner[Result], sums: Sums | None) -> Ask | Result:
    try:
        return next(learner) if sums is None else learner.send(sums)
    except StopIteration as finished:
        result: Result = finished.value
        return result


def _replay(rounds: Rounds, ask: Ask, known: Journalled) -> Sums:
    view = unpack(known.record.view, View, "the journal")
    require(
        view.query == digest(pack(ask.query)),
        f"cannot resume: the query of round {view.round} differs from the journal's, "
        "perhaps because fedxai was upgraded; submit the job again",
    )
    rounds.schedule.replayed(view.sensitivity, len(known.record.cohort))
    layout = Layout(ask.query, view, len(known.record.cohort))
    return layout.decode(np.frombuffer(known.total, layout.dtype))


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
        self._declined: dict[str, str] = {}
        self._consistency = Consistency()

    async def _start(self) -> bytes:
        job, refused = self._job, self._metrics.refused
        terms, self._declined = await admit(
            job.name, job.spec, self._hub, self._config, self._show, refused
        )
        await persist(partial(self._store.start, job, terms), self._show)
        self._metrics.jobs_changed()
        return terms

    async def run(self) -> Result:
        models = models_for(self._job.spec, self._store)
        name, data = self._job.name, self._job.terms or await self._start()
        terms = unpack(data, Terms, "the job")
        require(terms.version == VERSION, "cannot resume after an upgrade: submit the job again")
        least = None if terms.spec.exact else max(terms.colluders + 2, terms.spec.min_clients or 0)
        attendance = Attendance(self._hub, self._config, terms.clients, least, self._show)
        released = self._store.released(name)
        summed = unpack(released[-1].view, View, "the log").round if released else 0
        seconds = self._config.round_seconds
        checkpoint, journal = self._store.checkpoint(name), self._store.journal(name, released)
        rounds = Rounds(data, summed, checkpoint, self._hub, attendance, self._metrics, seconds)
        learner = run_job(terms.spec, rounds.schedule.context(), models)
        sums, saved = None, checkpoint.rounds
        while isinstance(ask := await asyncio.to_thread(_advance, learner, sums), Ask):
            sums = None  # a long sum is let go before the next one is made
            if checkpoint.rounds != saved:
                await persist(partial(self._store.save_checkpoint, name, checkpoint), self._show)
                saved = checkpoint.rounds
            known = None if isinstance(ask.query, SgdQuery) else next(journal, None)
            if known:
                sums = _replay(rounds, ask, known)
                # The journal does not say whether a client came back with other rows meanwhile.
                self._consistency.check(ask, sums, known.record.view, limits.ROWS * sums.clients)
            else:
                sums = await self._sum(rounds, ask)
            rounds.schedule.completed(ask)
            self._metrics.progressed(rounds.schedule.share_done)
        # A client may have come back with another ledger or catalogue while the job ran.
        models_for(terms.spec, self._store)
        return self._stamped(ask, terms, attendance)

    async def _sum(self, rounds: Rounds, ask: Ask) -> Sums:
        self._show(ask.step)
        summed = await rounds.sum(ask)
        total = summed.total.data.cast("B")
        layout = Layout(ask.query, summed.view, len(summed.cohort))
        record = Released(
            job=self._job.name,
            view=pack(summed.view),
            query=ask.query.kind,
            step=ask.step,
            cohort=summed.cohort,
            total=digest(total),
            seconds=summed.seconds,
            controls=layout.controls(summed.total),
        )
        journalled = None if isinstance(ask.query, SgdQuery) else total
        # An exact round that a power cut takes from the journal can simply be run again.
        write = partial(self._store.release, record, journalled, sync=not self._job.spec.exact)
        await persist(write, self._show)
        self._metrics.released(record, time.time())
        sums, hub = layout.decode(summed.total), self._hub
        # A client that has connected anew may have other rows.
        sources = [(name, hub.sessions.get(name) or object()) for name in summed.cohort]
        slots = [hub.offers[n].slots if n in hub.offers else limits.ROWS for n in summed.cohort]
        self._consistency.check(ask, sums, sources, sum(slots))
        return sums

    def _stamped(self, result: Result, terms: Terms, attendance: Attendance) -> Result:
        spec, job = terms.spec, self._store.job(terms.job)
        smallest = (job and job.smallest_cohort) or len(terms.clients)
        epsilon, delta = (None, None) if spec.exact else (spec.epsilon, spec.delta)
        notes = [f"The job went on after {why}." for why in attendance.excluded.values()]
        if absent := sorted(set(self._hub.trust.roster.clients) - set(terms.clients)):
            others = "; ".join(f"{name} ({self._why_absent(name)})" for name in absent)
            notes.append(f"Took part: {', '.join(terms.clients)}. Did not: {others}.")
        for name in spec.study.models if spec.study else ():
            if (trained := self._store.job(name)) and set(trained.spec.filter) - set(spec.filter):
                notes.append(f"{name} was trained under a filter that these rows need not pass.")
        if smallest < len(terms.clients):
            notes.append(f"Some rounds had only {smallest} of {len(terms.clients)} clients.")
        unit = unit_of(self._hub, terms.clients)
        privacy = Privacy(epsilon, delta, unit, terms.colluders, smallest)
        return replace(result, privacy=privacy, notes=(*result.notes, *notes))

    def _why_absent(self, name: str) -> str:
        spec = self._job.spec
        if spec.clients and name not in spec.clients:
            return "the job does not name it"
        if name in self._declined:
            return f"it refused: {self._declined[name]}"
        return "it was not connected when the job started" + (
            ", or refused" if spec.min_clients else ""
        )
