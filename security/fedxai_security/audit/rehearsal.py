"""A private job on rows that are all at hand: the gate's clipping and noise, with no network.

For benchmarks and audits, which need many runs. It spends by the aggregator's own schedule, floors
included, but keeps no ledger and protects nobody.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Ints, pack
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Context, Learner, Sums, drive
from fedxai_core.learning.job import learn
from fedxai_core.queries.base import RowQuery, SgdQuery
from fedxai_core.queries.registry import decode_query
from fedxai_core.schema import Rows
from fedxai_core.spec import JobSpec
from fedxai_security.privacy import neural, noise
from fedxai_security.privacy.accounting import cost_of, delta_per_computation
from fedxai_security.privacy.job_rows import PrivateRows, padded_size, weigh
from fedxai_security.secure_sum.schedule import Schedule
from fedxai_security.secure_sum.views import Terms, default_colluders

T = TypeVar("T")


def in_slots(rows: Rows, most: int = limits.ROWS_PER_PERSON) -> PrivateRows:
    """`rows` as a private job sees them, with at most `most` of each person's."""
    if rows.persons is not None:
        rows = rows[np.argsort(rows.persons, kind="stable")]
    spare = padded_size(len(rows)) - len(rows)
    padded = {
        name: np.concatenate([array, np.zeros((spare, *array.shape[1:]), array.dtype)])
        for name, array in vars(rows).items()
        if array is not None
    }
    padded |= {name: padded[name].astype(np.float64, copy=False) for name in "xy"}
    return weigh(Rows(**padded), np.arange(len(rows) + spare) < len(rows), most)


def rehearse(
    spec: JobSpec,
    rows: Rows,
    clients: int = 5,
    add_noise: Callable[[Ints, float], Ints] | None = None,
    learner: Callable[[JobSpec, Context], Learner[T]] = learn,  # type: ignore[assignment]
) -> T:
    """Integer sums do not depend on who holds which row, so the rows stay pooled, and the
    clients' shares of noise are drawn as one. For DP-SGD persons are dealt to the clients in turn.

    `add_noise` stands in for the exact sampler, with the arguments of `noise.sampler()`.
    """
    cost = cost_of(spec)
    terms = Terms(
        federation="rehearsal",
        job="rehearsal",
        nonce=b"",
        spec=spec,
        clients=tuple(f"c{number:03}" for number in range(clients)),
        colluders=default_colluders(clients) if spec.colluders is None else spec.colluders,
        cost=cost,
    )
    most = spec.rows_per_person or limits.ROWS_PER_PERSON
    schedule, table, parts, steps = Schedule(terms), in_slots(rows, most), [], 0
    if cost.sgd:
        persons = np.arange(len(rows)) if rows.persons is None else rows.persons
        holder = np.unique(persons, return_inverse=True)[1] % clients
        parts = [in_slots(rows[holder == client], most) for client in range(clients)]

    def summed(ask: Ask, sensitivity: int) -> Sums:
        nonlocal steps
        query = decode_query(pack(ask.query))
        if isinstance(query, SgdQuery) and cost.sgd:
            steps += query.steps
            require(steps <= cost.sgd.steps, "the learner asked for more steps than it has")
            delta = delta_per_computation(spec.delta, spec.delta)
            updates = [neural.train(query, p, int(p.used.sum()), cost.sgd, delta) for p in parts]
            return Sums([np.sum([update for (update,) in updates], axis=0)], [0.0], clients)
        if not isinstance(query, RowQuery):
            raise TypeError(f"{query.kind} cannot be rehearsed")
        total = noise.clipped_total(query, table, sensitivity)
        total = (add_noise or noise.sampler())(total, noise.SCALE * math.sqrt(clients))
        return noise.decode_noised(total, query.blocks(), sensitivity, clients)

    def answer(ask: Ask) -> Sums:
        within = schedule.share_done + ask.share <= 1 + 1e-9
        require(within, "the learner asked for more than its budget")
        sensitivity = schedule.attempt(ask, clients)
        schedule.shown(sensitivity, clients)
        sums = summed(ask, sensitivity)
        schedule.completed(ask)
        return sums

    return drive(learner(spec, schedule.context()), answer)
