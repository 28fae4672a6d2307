"""What is attacked: a job's real learner, and its clients' real gates, ledgers and masks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Ask, Sums
from fedxai_core.model.file import Model
from fedxai_core.offer import Slots
from fedxai_core.queries.base import Query
from fedxai_core.queries.train import Train
from fedxai_core.schema import Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.audit.testbed import Testbed, scratch_testbed, slots_of
from fedxai_security.gate import Gate
from fedxai_security.policy import Policy
from fedxai_security.privacy.pool import NoisePool
from fedxai_security.secure_sum.views import default_colluders

_AMPLE_EPSILON = 1e6


class Observed(NamedTuple):
    """One round as the aggregator sees it. `sensitivity` is 0 in an exact job."""

    query: Query
    sensitivity: int
    sums: Sums


class Run(NamedTuple):
    """A job's model, and its rounds other than those of SGD. Of those, `training` is the last."""

    model: Model
    transcript: list[Observed]
    training: Train | None


def table_of(rows: Rows) -> Floats:
    """A line per row, and a column for each of `Schema.columns`."""
    return np.column_stack([rows.x, rows.y, *([] if rows.exposure is None else [rows.exposure])])


def rows_of(table: Floats, schema: Schema) -> Rows:
    """The inverse of `table_of`."""
    inputs = len(schema.inputs)
    exposure = table[:, -1] if schema.exposure else None
    return Rows(table[:, :inputs], table[:, inputs], exposure=exposure)


class RecordingPool(NoisePool):
    """It shows the attacker what was `drawn` last, as a colluder would."""

    def take(self, count: int) -> Ints:
        self.drawn = super().take(count)
        return self.drawn


def silent_pool() -> NoisePool:
    """Its noise is all zeros, for measuring what a gate does apart from adding noise."""
    return NoisePool(lambda total, _: total)


@dataclass(frozen=True)
class Pipeline:
    """The job `spec` on `clients` clients."""

    spec: JobSpec
    clients: int = 5

    @property
    def colluders(self) -> int:
        chosen = self.spec.colluders
        return default_colluders(self.clients) if chosen is None else chosen

    def federation(
        self, tables: Sequence[Slots], pool: Callable[[], NoisePool] = NoisePool
    ) -> AbstractContextManager[Testbed]:
        """Clients that allow the job any number of times, and do not wait out their delays."""

        def make_gate(*arguments: Any) -> Gate:
            return partial(Gate, sleep=lambda _: None, pool=pool())(*arguments)

        policy = Policy(
            epsilon=_AMPLE_EPSILON,
            delta=self.spec.delta,
            allow_exact=True,
            max_colluders=self.colluders,
            row_floor=0,
            max_job_epsilon=_AMPLE_EPSILON,
        )
        return scratch_testbed(tables, policy, make_gate)

    def run(self, rows: Rows) -> Run:
        """Deals `rows` to the clients in turn, and trains."""
        parts = (rows[client :: self.clients] for client in range(self.clients))
        transcript, training = list[Observed](), None
        with self.federation([slots_of(self.spec.schema, part) for part in parts]) as bed:

            def answer(ask: Ask) -> Sums:
                nonlocal training
                sums = bed.answer(ask)
                if isinstance(ask.query, Train):
                    training = ask.query
                else:
                    transcript.append(Observed(ask.query, bed.shown.sensitivity, sums))
                return sums

            model = bed.train(self.spec, answer)
        return Run(model, transcript, training)
