"""The one way out of a client: policy, clipping, charge, noise and mask, in that order.

A job is `open`ed, and told its `cohort`. Each round is `prepare`d, which releases nothing, and then
`answer`ed. The gate does no networking, and trusts none of the bytes that it is given.

In a private job, whether it answers depends on the request, the policy and the ledger, never on
rows. The noise that it adds is derived from the same `view.sigma` as the charge.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats, Ints, digest, unpack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.base import Query, RowQuery, SgdQuery
from fedxai_core.queries.registry import decode_query
from fedxai_core.schema import Rows, Schema
from fedxai_security.identity.roster import Roster
from fedxai_security.ledger.entries import Account, Charge
from fedxai_security.ledger.ledger import Ledger
from fedxai_security.policy import Policy, Reason, Refusal, insist
from fedxai_security.privacy import neural, noise
from fedxai_security.privacy.accounting import Cost
from fedxai_security.privacy.job_rows import Persons, Snapshot, select_rows
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.keys import Cohort, KeyRing
from fedxai_security.secure_sum.masks import Words, mask
from fedxai_security.secure_sum.views import Terms, View


class Source(Protocol):
    """The client's table. Only its header may cause an error."""

    def check(self, schema: Schema) -> None: ...

    def read(self, schema: Schema) -> tuple[Rows, Persons | None]: ...


class Owner(Protocol):
    """Hears what must stay with the client."""

    def warn(self, message: str) -> None: ...

    def timed(self, phase: str, seconds: float) -> None: ...


@dataclass(frozen=True, repr=False)
class _Prepared:
    """`total` is clipped and awaits noise; `values` need none; with neither, there was a fault."""

    digest: bytes
    query: Query
    total: Ints | None = None
    values: list[Floats] | None = None


@dataclass(repr=False)
class _Job:
    terms: Terms
    digest: bytes
    snapshot: Snapshot
    replaced: bool = False
    prepared: _Prepared | None = None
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
    ) -> None:
        self.keys = KeyRing(name)
        self._policy, self._ledger, self._roster = policy, ledger, roster
        self._source, self._owner, self._clock = source, owner, clock
        self._job: _Job | None = None
        self._cohort: Cohort | None = None
        self._last_round: dict[bytes, int] = {}

    def check(self, data: bytes) -> Terms:
        """Raises if `open` would. It reads no rows and costs nothing."""
        with _refusing("view"):
            terms = unpack(data, Terms, "the job")
        # An open job outlasts a member's removal: each round's cohort is checked by itself.
        if is_new := self._job is None or self._job.digest != digest(data):
            self._policy.admit(terms, self._roster())
        if terms.spec.method == "fedavg":
            with _refusing("extra"):
                neural.require_torch()
        if is_new:
            with _refusing("schema"):
                self._source.check(terms.spec.schema)
        with _refusing("ledger"):
            self._ledger.quote(terms.job, digest(data), terms.cost)
        return terms

    def open(self, data: bytes) -> tuple[Account, int]:
        """Reserves the job's cost and pins its rows. Returns its account and last round."""
        terms, name = self.check(data), digest(data)
        if self._job is not None and self._job.digest != name:
            self._job = None
        with _refusing("ledger"):
            account = self._ledger.reserve(terms.job, name, terms.cost)
            secret = self._ledger.keep(b"holdout")
        self._job = self._job or self._pin(terms, account, secret)
        return account, self._last_round.get(name, 0)

    def _pin(self, terms: Terms, account: Account, secret: bytes) -> _Job:
        most = None
        if not terms.spec.exact:
            most = min(terms.rows_per_unit, self._policy.max_rows_per_person or 1)
        rows, persons = self._source.read(terms.spec.schema)
        snapshot = select_rows(rows, persons, most, terms.spec.holdout, secret)
        if not terms.spec.exact:
            return _Job(terms, account.terms, snapshot)
        fingerprint = snapshot.fingerprint()
        with _refusing("ledger"):
            # A ledger from an old backup knows that it has answered, but not from which rows.
            first = self._ledger.keep(account.terms, b"?" if account.exact else fingerprint)
        insist(first != b"?", "data", "its ledger was restored during the job")
        # A refusal would be a free test of new rows, under a schema of the aggregator's choosing.
        return _Job(terms, account.terms, snapshot, replaced=first != fingerprint)

    def close(self, model: bytes = b"") -> None:
        self._job = None
        with _refusing("ledger"):
            self._ledger.release(model[:32])

    def _open_job(self) -> _Job:
        if self._job is None:
            raise Refusal("view", "no job is open")
        return self._job

    def cohort(self, data: bytes) -> Cohort:
        """Verifies the cohort, anew if the roster has changed or a key in it has run out."""
        cohort, roster, now = self._cohort, self._roster(), self._clock()
        if not (cohort and cohort.data == data and cohort.roster is roster and now < cohort.until):
            self._cohort = None
            with _refusing("roster"):
                cohort = self._cohort = self.keys.agree(data, roster, now)
        self._policy.admit_cohort(self._open_job().terms, cohort.names, roster)
        return cohort

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._owner.timed(phase, time.perf_counter() - start)

    def prepare(self, data: bytes) -> None:
        """Computes this client's term. For the query that came last, it is already at hand."""
        job, name = self._open_job(), digest(data)
        if job.prepared is not None and job.prepared.digest == name:
            return
        job.prepared = None
        with _refusing("query"):
            query = decode_query(data)
        rows = job.snapshot.everything if query.sees_holdout else job.snapshot.training
        with self._timing("compute"):
            if job.terms.cost is None:
                job.prepared = _Prepared(name, query, values=self._exact_values(job, query, rows))
            elif isinstance(query, SgdQuery):
                job.prepared = _Prepared(name, query, values=self._train(job, name, query, rows))
            else:
                job.prepared = _Prepared(name, query, total=self._clipped_total(query, rows))

    def _exact_values(self, job: _Job, query: Query, rows: Rows) -> list[Floats] | None:
        if job.replaced:
            self._owner.warn("the data was replaced, and the client restarted, during an exact job")
            return None
        try:
            with np.errstate(all="ignore"):
                return query.total(rows)
        except Exception as error:
            self._owner.warn(f"the query {query.kind} failed: {error!r}")
            return None

    def _clipped_total(self, query: Query, rows: Rows) -> Ints:
        if not isinstance(query, RowQuery):
            raise Refusal("policy", f"the query {query.kind} can be answered only in an exact job")
        return noise.clipped_total(query, rows)

    def _train(self, job: _Job, name: bytes, query: SgdQuery, rows: Rows) -> list[Floats]:
        """The update is private by itself, so masking it again for another cohort is free."""
        sgd = self._ledger.account.left.sgd if self._ledger.account else None
        if sgd is None:
            raise Refusal("budget", "the job has reserved nothing for DP-SGD")
        if query.steps > sgd.steps:
            # A restart made it train one round twice. It stays in the cohort, with no update.
            return [np.zeros(block.shape) for block in query.blocks()]
        with _refusing("ledger"):
            cost = Cost(sgd=replace(sgd, steps=query.steps))
            self._ledger.charge(job.digest, Charge(query.kind, name, cost))
        update = zip(neural.train(query, rows, sgd), query.blocks(), strict=True)
        return [np.clip(np.nan_to_num(part), -block.bound, block.bound) for part, block in update]

    def answer(self, data: bytes) -> Words:
        """The masked answer to a view. Asked for the same view again, it repeats itself."""
        job, name = self._open_job(), digest(data)
        if job.sent is not None and job.sent[0] == name:
            return job.sent[1]
        with _refusing("view"):
            view = unpack(data, View, "the view")
        prepared = job.prepared
        if prepared is None or self._cohort is None:
            raise Refusal("view", "the view came before its query or its cohort")
        cohort = self.cohort(self._cohort.data)
        shown = job.digest, prepared.digest, cohort.digest
        insist(
            (view.terms, view.query, view.cohort) == shown, "view", "the view is of another round"
        )
        last = self._last_round.get(job.digest, 0)
        insist(view.round > last, "view", f"round {view.round} does not follow round {last}")
        # From here on this view's masks count as used, whatever goes wrong.
        self._last_round[job.digest], job.sent = view.round, None

        layout = Layout(prepared.query, view, len(cohort.names))
        if prepared.total is None:
            words = self._encoded(job, view, layout, prepared.values)
        else:
            scale = noise.share_of(view.sigma, len(cohort.names), job.terms.colluders)
            in_range = noise.SMALLEST_SHARE <= scale <= noise.LARGEST_SHARE
            insist(in_range, "budget", "the noise level is out of range")
            unit = job.terms.rows_per_unit
            cost = Cost(noise.rho_for(view.sigma, unit))
            with _refusing("ledger"):
                charge = Charge(prepared.query.kind, name, cost, view.sigma, unit)
                self._ledger.charge(job.digest, charge)
            with self._timing("noise"):
                words = layout.encode_noised(noise.sampler()(prepared.total, scale))
        with self._timing("mask"):
            mask(words, cohort.pairs, name)
        job.sent = name, words
        return words

    def _encoded(self, job: _Job, view: View, layout: Layout, values: list[Floats] | None) -> Words:
        insist(view.sigma == 0, "view", "the view asks for noise that this query does not take")
        if job.terms.cost is None:
            with _refusing("ledger"):
                self._ledger.count_exact()
        if values is not None:
            try:
                return layout.encode(values)
            except (OverflowError, ValueError) as error:
                self._owner.warn(f"the answer in round {view.round} cannot be sent: {error}")
        return layout.encode_fault()
