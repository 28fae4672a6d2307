"""A gate with its defence against timing taken out, to show that the timing attack can win.

It is a test double, and no setting of a client leads to it. It cannot answer a view.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Ints
from fedxai_core.offer import Offer, Slots
from fedxai_core.queries.base import RowQuery
from fedxai_security.audit.attacks.pipeline import RecordingPool
from fedxai_security.gate import Gate, Source, _Job, _Task
from fedxai_security.ledger.entries import Account, Charge
from fedxai_security.privacy import noise
from fedxai_security.privacy.job_rows import PrivateRows


class _WithoutSpareSlots:
    """A source that has only as many slots as rows."""

    def __init__(self, source: Source) -> None:
        self._source, self.digest = source, source.digest
        self.offer: Offer = source.offer

    def current(self) -> Slots:
        slots = self._source.current()
        count = max(1, int(slots.filled.sum()))
        self.offer = replace(slots.offer, slots=count)
        persons = None if slots.persons is None else slots.persons[:count]
        return Slots(self.offer, slots.values[:, :count], slots.filled[:count], persons)


class OnDemandPool(RecordingPool):
    """Nothing is drawn ahead, so a computation waits for just the values that it uses."""

    def take(self, count: int) -> Ints:
        self.drawn = noise.sampler()(np.zeros(count, np.int64), noise.SCALE)
        return self.drawn


class UndefendedGate(Gate):
    """It computes on the rows that there are and the groups that they occupy, subnormals and all.
    It pays no floor, adds no delay, and computes a resend anew."""

    def open(self, data: bytes) -> tuple[Account, int]:
        if not isinstance(self._source, _WithoutSpareSlots):
            self._source = _WithoutSpareSlots(self._source)
        return super().open(data)

    def _pay(self, job: _Job, charge: Charge, *, floor: bool) -> None:
        pass

    @contextmanager
    def _covered(self, job: _Job, effect: float) -> Iterator[None]:
        yield

    def _compute(self, job: _Job, task: _Task, *, paid: bool) -> None:
        query, table = task.query, job.rows
        if not (isinstance(query, RowQuery) and isinstance(table, PrivateRows)):
            super()._compute(job, task, paid=paid)
            task.done = False
            return
        for start in range(0, len(table.used), table.chunk):
            chunk = slice(start, start + table.chunk)
            with np.errstate(all="ignore"):
                for left, right, group in query.factors(table.rows[chunk]):
                    groups = np.zeros(table.chunk, np.int64) if group is None else group
                    sides = [np.ones((table.chunk, 1)) if s is None else s for s in (left, right)]
                    for occupied in np.unique(groups[table.used[chunk]]):
                        own = table.used[chunk] & (groups == occupied)
                        np.matmul(sides[0][own].T, sides[1][own])
        self.pool.take(sum(block.size for block in query.blocks()))
