"""The one way out of a client: policy, charge, clipping, noise, delay and mask, in that order.

A job is `open`ed. The gate is told its `cohort`, and `receive`s its peers' capsules. Each round is
`prepare`d and then `answer`ed, or both at once. The gate does no networking, and trusts none of
the bytes that it is given.

In a private job, whether it answers depends on the request, the policy, the offer and the ledger,
never on rows. Rows are touched only within `_covered`, after a floor is on disk, and the call that
touched them returns no sooner than its release time. The charge for an answer is derived from the
same sensitivity that clipped it.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats, Ints, digest, unpack
from fedxai_core.errors import FedxaiError
from fedxai_core.offer import Offer, Slots
from fedxai_core.queries.base import Query, RowQuery, SgdQuery
from fedxai_core.queries.registry import decode_query
from fedxai_security.identity.roster import Credentials, Roster
from fedxai_security.ledger.entries import Account, Charge
from fedxai_security.ledger.ledger import Ledger
from fedxai_security.policy import Policy, Reason, Refusal, insist
from fedxai_security.privacy import neural, noise, timing
from fedxai_security.privacy.accounting import Cost, Sgd, delta_per_computation, timing_delta
from fedxai_security.privacy.job_rows import ExactRows, PrivateRows, exact_rows, private_rows
from fedxai_security.privacy.pool import NoisePool
from fedxai_security.privacy.selection import Selection
from fedxai_security.privacy.subnormals import flushing_subnormals
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.keys import Cohort, KeyRing
from fedxai_security.secure_sum.masks import Words, mask
from fedxai_security.secure_sum.views import VERSION, Terms, View


class Source(Protocol):
    """The client's table. `digest` is that of its catalogue. `current` reads nothing."""

    @property
    def offer(self) -> Offer: ...

    @property
    def digest(self) -> bytes: ...

    def current(self) -> Slots: ...


class Owner(Protocol):
    """Hears what must stay with the client."""

    def warn(self, message: str) -> None: ...

    def timed(self, phase: str, seconds: float) -> None: ...


@dataclass(repr=False)
class _Task:
    """A query, and once it is `done` this client's term: a `noised` total, which is good for one
    answer, or `values` that need no noise. With neither, there was a fault. `effect` is the most
    that one person moves its time."""

    digest: bytes
    query: Query
    sensitivity: int
    effect: float = 0.0
    done: bool = False
    noised: Ints | None = None
    values: list[Floats] | None = None


@dataclass(repr=False)
class _Job:
    """`rows` is None where an exact job's data was replaced."""

    terms: Terms
    digest: bytes
    rows: PrivateRows | ExactRows | None = None
    task: _Task | None = None
    sent: tuple[bytes, Words] | None = None


@contextmanager
def _refusing(reason: Reason) -> Iterator[None]:
    """For steps that see no rows, and whose errors may therefore be passed on."""
    try:
        yield
    except Refusal:
        raise
    except (FedxaiError, OSError, sqlite3.Error) as error:
        raise Refusal(reason, str(error)) from error


class Gate:
    def __init__(
        self,
        name: str,
        policy: Policy,
        ledger: Ledger,
        roster: Callable[[], Roster],
        source: Source,
        owner: Owner,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
        pool: NoisePool | None = None,
    ) -> None:
        self.keys, self.pool = KeyRing(name), pool or NoisePool()
        self._policy, self._ledger, self._roster = policy, ledger, roster
        self._source, self._owner, self._clock, self._sleep = source, owner, clock, sleep
        self._job: _Job | None = None
        self._cohort: Cohort | None = None
        self._last_round: dict[bytes, int] = {}
        self._broken = False

    @property
    def busy(self) -> bool:
        """Whether a job has its rows."""
        return self._job is not None

    def adopt(self, policy: Policy, person_column: str | None) -> None:
        """Puts a new policy in force, on the record. An open job that it does not admit ends."""
        self._ledger.adopt(self._source.digest, person_column, policy)
        self._policy = policy
        if self._job is not None:
            try:
                policy.admit(self._job.terms, self._roster())
            except Refusal:
                self._job = None

    def check(self, data: bytes) -> Terms:
        """Raises if `open` would. It touches no rows and costs nothing."""
        insist(not self._broken, "query", "it met a fault, and its owner must restart it")
        with _refusing("view"):
            terms = unpack(data, Terms, "the job")
        insist(terms.version == VERSION, "view", "the job began before an upgrade: submit it again")
        # An open job outlasts a member's removal: each round's cohort is checked by itself.
        if self._job is None or self._job.digest != digest(data):
            self._policy.admit(terms, self._roster())
            with _refusing("schema"):
                Selection(self._source.offer, terms.spec)
        if terms.spec.method == "fedavg":
            with _refusing("extra"):
                neural.require_torch()
        with _refusing("ledger"):
            self._ledger.quote(terms.job, digest(data), terms.cost)
            if self._policy.require_approval:
                self._ledger.require_approval(terms, digest(data), self._source.digest)
        return terms

    def open(self, data: bytes) -> tuple[Account, int]:
        """Reserves the job's cost and pins its rows. Returns its account and last round."""
        terms, name = self.check(data), digest(data)
        if self._job is not None and self._job.digest != name:
            self._job = None
        slots = None if self._job else self._source.current()
        with _refusing("ledger"):
            approval = ""
            if self._policy.require_approval:
                approval = self._ledger.use_approval(terms, name, self._source.digest)
            account = self._ledger.reserve(terms.job, name, terms.cost, approval)
            secret = self._ledger.keep(b"holdout")
        if slots is not None:
            job = _Job(terms, name)
            if terms.cost is None:
                job.rows = self._pin_exact(exact_rows(slots, terms.spec, secret), account)
            else:
                values = len(slots.offer.columns) + terms.spec.schema.operations
                effect = timing.effect_on_opening(slots.offer.rows_per_person, values)
                with _refusing("schema"):
                    timing.check_delay(effect, terms.floor, self._delta(job))
                self._pay(job, Charge("open", b"", Cost()), floor=True)
                self.pool.job_opened()
                with self._covered(job, effect):
                    job.rows = private_rows(slots, terms.spec, secret)
            self._job = job
        return self._ledger.account or account, self._last_round.get(name, 0)

    def _pin_exact(self, rows: ExactRows, account: Account) -> ExactRows | None:
        fingerprint = rows.fingerprint()
        with _refusing("ledger"):
            # A ledger from an old backup knows that it has answered, but not from which rows.
            first = self._ledger.keep(account.terms, b"?" if account.exact else fingerprint)
        insist(first != b"?", "data", "its ledger was restored during the job")
        # A refusal would be a free test of new rows, under a schema of the aggregator's choosing.
        return rows if first == fingerprint else None

    def close(self, model: bytes = b"") -> None:
        self._job = None
        self.pool.job_closed()
        with _refusing("ledger"):
            self._ledger.release(model[:32])

    def _open_job(self) -> _Job:
        if self._job is None:
            raise Refusal("view", "no job is open")
        return self._job

    def _verified(self, data: bytes | None = None) -> Cohort:
        """This cohort or the last, verified anew if the roster has changed or a key has run out."""
        cohort, roster, now = self._cohort, self._roster(), self._clock()
        data = cohort.data if cohort and data is None else data
        if data is None:
            raise Refusal("view", "it has not been told the cohort")
        if not (cohort and cohort.data == data and cohort.roster is roster and now < cohort.until):
            self._cohort = None
            with _refusing("roster"):
                cohort = self._cohort = self.keys.verify(data, roster, now)
        self._policy.admit_cohort(self._open_job().terms, cohort.names, roster)
        return cohort

    def cohort(self, data: bytes, credentials: Credentials) -> list[bytes]:
        """Verifies the cohort, and returns the capsules for its higher names."""
        with _refusing("roster"):
            return self.keys.encapsulate(self._verified(data), credentials)

    def receive(self, capsules: Sequence[bytes]) -> None:
        """Takes the capsules of the cohort's lower names."""
        with _refusing("roster"):
            self.keys.decapsulate(self._verified(), capsules, self._clock())

    def _delta(self, job: _Job) -> float:
        return delta_per_computation(job.terms.spec.delta, self._policy.delta)

    def _pay(self, job: _Job, charge: Charge, *, floor: bool) -> None:
        """Puts `charge` on disk, and with it the floor for one computation."""
        if floor:
            rho = job.terms.floor
            # DP-SGD may also draw more rows than its padded batch holds.
            delta = self._delta(job) * (2 if charge.cost.sgd else 1)
            cost = replace(charge.cost, rho=charge.cost.rho + rho)
            charge = replace(charge, cost=cost, floor=rho, delta=delta)
        with _refusing("ledger"):
            self._ledger.charge(job.digest, charge, timing_delta(job.terms.spec.delta))

    @contextmanager
    def _covered(self, job: _Job, effect: float) -> Iterator[None]:
        """Holds back the end of a computation on rows, however it ends."""
        seconds = timing.delay(effect, job.terms.floor, self._delta(job))
        with self.pool.paused():
            try:
                with flushing_subnormals():
                    yield
            finally:
                self._sleep(seconds)

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._owner.timed(phase, time.perf_counter() - start)

    def _task(self, job: _Job, data: bytes, sensitivity: int) -> _Task:
        """For the query that came last, and at the same sensitivity, it is already at hand."""
        task, name = job.task, digest(data)
        if task and task.done and (task.digest, task.sensitivity) == (name, sensitivity):
            return task
        job.task = task = None
        with _refusing("query"):
            query = decode_query(data)
            if job.terms.cost is None or isinstance(query, SgdQuery):
                insist(not sensitivity, "view", "the query takes no noise")
                insist(not query.needs_noise, "policy", "subgroups need noise")
            else:
                problem = f"the query {query.kind} can be answered only in an exact job"
                insist(isinstance(query, RowQuery), "policy", problem)
                noise.radii(query.blocks(), sensitivity)
            task = _Task(name, query, sensitivity)
            if isinstance(job.rows, PrivateRows):
                most, columns = self._source.offer.rows_per_person, job.rows.rows.x.shape[1]
                task.effect = timing.effect_on_query(most, columns, query, len(data))
                timing.check_delay(task.effect, job.terms.floor, self._delta(job))
        job.task = task
        return task

    def prepare(self, data: bytes, sensitivity: int = 0) -> None:
        """Computes this client's term of a query. `sensitivity` is that of the coming view."""
        job = self._open_job()
        self._compute(job, self._task(job, data, sensitivity), paid=False)

    def _compute(self, job: _Job, task: _Task, *, paid: bool) -> None:
        if task.done:
            return
        query, rows, offer = task.query, job.rows, self._source.offer
        if not isinstance(rows, PrivateRows):
            with self._timing("compute"):
                task.values = self._exact_values(query, rows)
        elif isinstance(query, SgdQuery) and query.steps > self._sgd_left().steps:
            # A restart made it train one round twice. It stays in the cohort, with no update.
            task.values = [np.zeros(block.shape) for block in query.blocks()]
        else:
            sgd = (
                replace(self._sgd_left(), steps=query.steps)
                if isinstance(query, SgdQuery)
                else None
            )
            if not paid:
                self._pay(job, Charge(query.kind, task.digest, Cost(sgd=sgd)), floor=True)
            with self._timing("compute"), self._covered(job, task.effect):
                if sgd is not None:
                    # The update is private by itself, so masking it for another cohort is free.
                    task.values = neural.train(query, rows, offer.slots, sgd, self._delta(job))
                elif isinstance(query, RowQuery):
                    total = self._clipped_total(query, rows, task.sensitivity)
                    total = np.pad(total, (0, job.terms.controls(task.sensitivity)))
                    task.noised = total + self.pool.take(len(total))
        task.done = True

    def _clipped_total(self, query: RowQuery, rows: PrivateRows, sensitivity: int) -> Ints:
        """No row can make a correct query fail. If one did, the failure would be an exact answer
        about that row: so it goes on the record as one, and the gate takes no other job."""
        try:
            return noise.clipped_total(query, rows, sensitivity)
        except MemoryError:
            raise
        except Exception:
            # This raises for a query that fails whatever the rows.
            noise.clipped_total(query, rows.nobody(), sensitivity)
            self._job, self._broken = None, True
            self._owner.warn(f"a row made the query {query.kind} fail: report this as a bug")
            self._ledger.count_exact()
            raise

    def _sgd_left(self) -> Sgd:
        sgd = self._ledger.account.left.sgd if self._ledger.account else None
        if sgd is None:
            raise Refusal("budget", "the job has reserved nothing for DP-SGD")
        return sgd

    def _exact_values(self, query: Query, rows: ExactRows | None) -> list[Floats] | None:
        if rows is None:
            self._owner.warn("the data was replaced, and the client restarted, during an exact job")
            return None
        try:
            with np.errstate(all="ignore"):
                return query.total(rows.everything if query.sees_holdout else rows.training)
        except Exception as error:
            # An error's text may quote a cell or a count.
            self._owner.warn(f"the query {query.kind} failed with {type(error).__name__}")
            return None

    def answer(self, data: bytes, query: bytes | None = None) -> Words:
        """The masked answer to a view, for `query` or else the prepared one. Asked for the same
        view again, it repeats itself."""
        job, name = self._open_job(), digest(data)
        if job.sent is not None and job.sent[0] == name:
            return job.sent[1]
        with _refusing("view"):
            view = unpack(data, View, "the view")
        task = job.task if query is None else self._task(job, query, view.sensitivity)
        if task is None:
            raise Refusal("view", "the view came before its query")
        cohort = self._verified()
        with _refusing("roster"):
            pairs = self.keys.pairs(cohort)
        shown = VERSION, job.digest, task.digest, task.sensitivity, cohort.digest, 0
        claimed = view.version, view.terms, view.query, view.sensitivity, view.cohort, view.sigma
        insist(claimed == shown, "view", "the view is of another round")
        last = self._last_round.get(job.digest, 0)
        insist(view.round > last, "view", f"round {view.round} does not follow round {last}")
        # From here on this view's masks count as used, whatever goes wrong.
        self._last_round[job.digest], job.sent = view.round, None

        layout = Layout(task.query, view, len(cohort.names))
        if task.sensitivity:
            job.task = None  # its noise is good for this answer only
            honest = len(cohort.names) - job.terms.colluders
            cost = Cost(noise.rho_for(task.sensitivity, honest))
            charge = Charge(
                task.query.kind, name, cost, sensitivity=task.sensitivity, honest=honest
            )
            self._pay(job, charge, floor=not task.done)
        self._compute(job, task, paid=bool(task.sensitivity))
        if task.noised is None:
            words = self._encoded(job, view, layout, task.values)
        else:
            words = layout.encode_noised(task.noised)
        with self._timing("mask"):
            mask(words, pairs, name)
        job.sent = name, words
        return words

    def _encoded(self, job: _Job, view: View, layout: Layout, values: list[Floats] | None) -> Words:
        if job.terms.cost is None:
            with _refusing("ledger"):
                self._ledger.count_exact()
        if values is not None:
            try:
                return layout.encode(values)
            except OverflowError as error:
                self._owner.warn(f"the answer in round {view.round} cannot be sent: {error}")
            except ValueError:
                self._owner.warn(f"the answer in round {view.round} has the wrong shape")
        return layout.encode_fault()
