"""One masked sum over a job's clients, run again under a new number until it is whole."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from fedxai_core import limits
from fedxai_core.codec import digest, pack, unpack
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Checkpoint
from fedxai_core.queries.base import SgdQuery
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.identity.roster import Signed
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.masks import Words
from fedxai_security.secure_sum.schedule import Schedule
from fedxai_security.secure_sum.views import Terms, View
from fedxai_services.aggregator.attendance import DROP_OUT, REFUSAL, STALL, Attendance
from fedxai_services.aggregator.hub import WINDOW, Hub
from fedxai_services.aggregator.metrics import Metrics
from fedxai_services.aggregator.session import Disconnected, Refused, Session
from fedxai_services.aggregator.tally import Tally
from fedxai_services.logs import log
from fedxai_services.network.transport import RECEIPT_BYTES, chunks

_MOST_BLIPS = 6
# Refusals that time may end: a new roster reaches the parties one by one, and disks get cleared.
_PASSING = ("roster", "ledger")

Sessions = dict[str, Session]
Work = Callable[[Session], Awaitable[object]]


class _Lost(Exception):
    """The client cannot finish this round: it has restarted, gone, stalled or refused."""


@dataclass(frozen=True)
class Summed:
    view: View
    cohort: tuple[str, ...]
    total: Words
    seconds: float


class Rounds:
    """`summed` is the number of the last round that gave a sum, 0 before the first."""

    def __init__(
        self,
        terms: bytes,
        summed: int,
        checkpoint: Checkpoint,
        hub: Hub,
        attendance: Attendance,
        metrics: Metrics,
        round_seconds: float,
    ) -> None:
        self._data, self._digest = terms, digest(terms)
        self.terms = unpack(terms, Terms, "the job")
        self.schedule = Schedule(self.terms, checkpoint)
        self._number = self._summed = summed
        self._hub, self._attendance = hub, attendance
        self._metrics, self._round_seconds = metrics, round_seconds
        self._keys: list[Signed] = []
        self._cohort = self._cohort_digest = b""
        self._names: list[str] = []
        self._introduced = False
        self._capsules: dict[tuple[str, str], bytes] = {}

    async def sum(self, ask: Ask) -> Summed:
        wide = 8 * sum(block.size for block in ask.query.blocks()) > limits.CHUNK_BYTES
        while True:
            sessions = await self._attendance.gather()
            began, outcome = time.perf_counter(), "failed"
            try:
                view, cohort, total = await self._attempt(ask, wide, sessions)
                outcome, self._summed = "completed", view.round
                self._attendance.answered(cohort)
                return Summed(view, cohort, total, time.perf_counter() - began)
            except _Lost as lost:
                outcome = "retried"
                log.warning("round abandoned", job=self.terms.job, why=str(lost))
            finally:
                if outcome != "completed":
                    self._metrics.abandoned(outcome)
            if wide:
                gc.collect()  # the lost round's sum is held by cycles of tasks and tracebacks

    async def _attempt(
        self, ask: Ask, wide: bool, sessions: Sessions
    ) -> tuple[View, tuple[str, ...], Words]:
        query, trains = pack(ask.query), isinstance(ask.query, SgdQuery)
        long = len(query) > limits.CHUNK_BYTES
        # A client that fails before the view is shown costs the others only a floor. That is worth
        # a second round trip once the job has had to pay for a drop-out.
        query_first = long or wide or trains or self.schedule.abandoned > 0
        await self._introduce(sessions)
        sensitivity = self.schedule.attempt(ask, len(sessions))
        if query_first:
            spare = trains and self.terms.cost is not None
            sessions = await self._ready(query, sensitivity, sessions, spare)
            await self._introduce(sessions)
        self._number += 1
        self.schedule.shown(sensitivity, len(sessions))
        view = View(
            terms=self._digest,
            round=self._number,
            query=digest(query),
            cohort=self._cohort_digest,
            sensitivity=sensitivity,
            rows=ask.rows,
        )
        message = pb.Round(view=pack(view), query=None if query_first else next(chunks(query)))
        del query  # it may be twice the size of the sum
        tally = Tally(Layout(ask.query, view, len(sessions), self.terms.controls(sensitivity)))
        window = asyncio.Semaphore(WINDOW if wide else len(sessions))

        async def collect(session: Session) -> None:
            async with window:
                began = time.perf_counter()
                sink = partial(tally.add, session.name)
                await self._call(session, lambda s: s.call([pb.Request(round=message)], sink))
                self._metrics.answered(session.name, time.perf_counter() - began)

        await _all(collect, sessions.values())
        return view, tuple(sessions), tally.total

    async def _introduce(self, sessions: Sessions) -> None:
        """Has everyone accept the job and the cohort first, while a refusal costs next to nothing,
        and then relays the capsules with which each pair agrees its secret."""
        keys = [session.signed_key for session in sessions.values()]
        if keys != self._keys:
            self._keys, self._cohort, self._names = keys, pack(keys), list(sessions)
            self._cohort_digest, self._capsules, self._introduced = digest(self._cohort), {}, False
        known = self._data, self._cohort
        strangers = [s for s in sessions.values() if (s.job, s.cohort) != known]
        if strangers or not self._introduced:
            self._introduced = False
            await _all(partial(self._call, paired=False), sessions.values())
            self._introduced = True
        await _all(self._call, [s for s in sessions.values() if not s.paired])

    async def _ready(
        self, query: bytes, sensitivity: int, sessions: Sessions, spare: bool
    ) -> Sessions:
        """Sends the query alone, and returns the clients that then have their answer at hand.
        If the round can `spare` clients, it does not start again for one that is lost."""
        ready = {}

        async def send(session: Session) -> None:
            requests = (
                pb.Request(round=pb.Round(query=chunk, sensitivity=sensitivity))
                for chunk in chunks(query)
            )
            await session.call(requests, long=len(query) > limits.CHUNK_BYTES)
            ready[session.name] = session

        async def prepare(session: Session) -> None:
            with suppress(_Lost) if spare else nullcontext():
                await self._call(session, send)

        await _all(prepare, sessions.values())
        if len(ready) < self.terms.colluders + 2:
            raise _Lost("too few clients became ready")
        return dict(sorted(ready.items()))

    async def _call(
        self, session: Session, work: Work | None = None, *, paired: bool = True
    ) -> None:
        """Brings the client up to date, with its capsules too if `paired`, and then does `work`.
        After a blip the same process is asked the same again, which costs it nothing."""
        name, key, strikes = session.name, session.key, STALL
        try:
            async with asyncio.timeout(self._round_seconds):
                for _ in range(_MOST_BLIPS):
                    try:
                        await self._catch_up(session)
                        if paired and not session.paired:
                            await self._pair(session)
                        if work is not None:
                            await work(session)
                        return
                    except Disconnected:
                        why = f"{name} kept dropping out: {session.ended.result()}"
                    again = await self._attendance.session(name)
                    if again is None or again.key != key:
                        strikes = DROP_OUT
                        why = f"{name} dropped out: {session.ended.result()}"
                        break
                    session = again
        except TimeoutError:
            why = f"{name} did not answer within {self._round_seconds:g} s"
            self._hub.drop(session, why)
        except Refused as refused:
            self._metrics.refused(name, refused.reason)
            if self._number == 0:
                raise
            session.cohort = b""  # so that it is asked again before anyone pays for a round
            self._attendance.strike(name, REFUSAL, str(refused), passing=refused.reason in _PASSING)
            raise _Lost(str(refused)) from None
        self._attendance.strike(name, strikes, why)
        raise _Lost(why)

    async def _catch_up(self, session: Session) -> None:
        """A call may be given up after it was sent, so what the client held is forgotten first."""
        if session.job != self._data:
            session.job, session.cohort = None, b""
            done = await session.call([pb.Request(offer=pb.Offer(terms=self._data))])
            session.job = self._data
            # After a crash, only the clients know of the round that was under way.
            self._number = max(self._number, done.last_round)
            self.schedule.reported(done.rho_spent)
            self._check_same_ledger(session.name)
        cohort, place = self._cohort, self._names.index(session.name)
        higher = self._names[place + 1 :]
        if session.cohort != cohort:
            session.cohort, session.paired = b"", False
            made = (await session.call([pb.Request(cohort=cohort)])).capsules
            if len(made) != len(higher) or any(len(capsule) > RECEIPT_BYTES for capsule in made):
                self._hub.drop(
                    session, "it did not send one ML-KEM ciphertext for each higher name"
                )
                raise Disconnected
            session.cohort, session.capsules = cohort, dict(zip(higher, made, strict=True))
        if higher and (session.name, higher[0]) not in self._capsules:
            self._capsules |= {(session.name, to): data for to, data in session.capsules.items()}

    async def _pair(self, session: Session) -> None:
        lower = self._names[: self._names.index(session.name)]
        capsules = pb.Capsules(signed=[self._capsules[name, session.name] for name in lower])
        await session.call([pb.Request(capsules=capsules)])
        session.paired = True

    def _check_same_ledger(self, name: str) -> None:
        """A client's ledger is what ties it to the rows that it began an exact job with."""
        if self.terms.cost is None and self._summed:
            account = self._hub.heads[name].link.record.account
            require(
                account and account.terms == self._digest and account.exact,
                f"{name} came back with another ledger, so its rows may have changed; "
                "submit the job again",
            )


async def _all(work: Work, sessions: Iterable[Session]) -> None:
    """The first failure ends the others' waits."""
    tasks = [asyncio.ensure_future(work(session)) for session in sessions]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
