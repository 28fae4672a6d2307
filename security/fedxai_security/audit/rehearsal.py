"""A private job on rows that are all at hand: the gate's clipping and noise, with no network.

For benchmarks and audits, which need many runs. It keeps no ledger and protects nobody.
"""

import math
from collections.abc import Callable

import numpy as np

from fedxai_core.codec import Ints, pack
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Context, Sums, drive
from fedxai_core.learning.job import learn
from fedxai_core.model.file import Model
from fedxai_core.queries.base import RowQuery, SgdQuery
from fedxai_core.queries.registry import decode_query
from fedxai_core.schema import Rows
from fedxai_core.spec import JobSpec
from fedxai_security.privacy import neural, noise
from fedxai_security.privacy.accounting import cost_of


def rehearse(
    spec: JobSpec,
    rows: Rows,
    clients: int = 5,
    add_noise: Callable[[Ints, float], Ints] | None = None,
) -> Model:
    """Integer sums do not depend on who holds which row, so the rows stay pooled, and the
    clients' shares of noise are drawn as one. For DP-SGD they are dealt to the clients in turn."""
    colluders = max(1, clients // 3) if spec.colluders is None else spec.colluders
    cost = cost_of(spec)
    unit, rho = spec.rows_per_person or 1, cost.rho
    training = rows if rows.holdout is None else rows[~rows.holdout]
    shares, steps = [], []

    def answer(ask: Ask) -> Sums:
        query = decode_query(pack(ask.query))
        if isinstance(query, SgdQuery) and cost.sgd:
            steps.append(query.steps)
            require(sum(steps) <= cost.sgd.steps, "the learner asked for more steps than it has")
            parts = (training[client::clients] for client in range(clients))
            updates = [neural.train(query, part, cost.sgd)[0] for part in parts]
            return Sums([np.sum(updates, axis=0)], [0.0], clients)
        if not isinstance(query, RowQuery):
            raise TypeError(f"{query.kind} cannot be rehearsed")
        shares.append(ask.share)
        require(np.sum(shares) <= 1 + 1e-9, "the learner asked for more than its budget")
        sigma = noise.sigma_for(rho * ask.share, unit)
        scale = noise.share_of(sigma, clients, colluders) * math.sqrt(clients)
        total = noise.clipped_total(query, rows if query.sees_holdout else training)
        total = (add_noise or noise.sampler())(total, scale)
        return noise.decode_noised(total, query.blocks(), sigma, clients, colluders)

    context = Context(noise.unit_noise(rho, unit, clients, colluders), clients)
    return drive(learn(spec, context), answer)
