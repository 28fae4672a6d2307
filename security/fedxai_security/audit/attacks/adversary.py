"""The adversary of differential privacy: it sees every sum, and knows all rows but one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.queries.base import Block, Factors, Query, RowQuery
from fedxai_core.queries.derivatives import Derivatives
from fedxai_core.schema import Rows
from fedxai_security.audit.attacks.pipeline import Observed
from fedxai_security.audit.rehearsal import in_slots
from fedxai_security.privacy import noise


def _vectors(side: Floats | None, bound: float | None, count: int) -> Floats:
    """One factor of `count` rows, clipped to any `bound`."""
    side = np.ones((count, 1)) if side is None else side
    lengths = np.linalg.norm(side, axis=1, keepdims=True)
    scale = 1 if bound is None else np.minimum(1, bound / lengths)
    return np.where(np.isfinite(lengths), side * scale, 0)


def _fit(block: Block, factors: Factors, residual: Floats, clipped: bool, count: int) -> Floats:
    """For each row's term t, <t, residual> - <t, t> / 2."""
    left = _vectors(factors.left, block.left_bound if clipped else None, count)
    right = _vectors(factors.right, block.right_bound if clipped else None, count)
    groups = np.zeros(count, np.int64) if factors.group is None else factors.group
    counted = (groups >= 0) & (groups < len(residual))
    if residual[0].size == 1:
        agreement = left[:, 0] * right[:, 0] * residual[groups * counted, 0, 0]
    else:
        agreement = np.zeros(count)
        for group in np.unique(groups[counted]):
            own = groups == group
            agreement[own] = (left[own] @ residual[group] * right[own]).sum(axis=1)
    fit: Floats = counted * (agreement - (left**2).sum(axis=1) * (right**2).sum(axis=1) / 2)
    return fit


def _fits(query: Query, residuals: Sequence[Floats], clipped: bool, rows: Rows) -> list[Floats]:
    """`_fit` for each block. A query that has no factors is put to one row at a time."""
    if isinstance(query, RowQuery):
        blocks = zip(query.blocks(), query.factors(rows), residuals, strict=True)
        return [_fit(*block, clipped, len(rows)) for block in blocks]
    totals = zip(*map(query.total, rows.chunks(1)), strict=True)
    return [
        np.array([np.vdot(term, residual - term / 2) for term in terms])
        for terms, residual in zip(totals, residuals, strict=True)
    ]


class Adversary:
    """Subtracts the `known` rows from a job's sums. That leaves one row's terms, and any noise."""

    def __init__(self, transcript: Sequence[Observed], known: Rows) -> None:
        known = replace(known, holdout=np.zeros(len(known), bool))
        table = in_slots(known)
        self._rounds: list[tuple[Query, bool, list[Floats], Sequence[float]]] = []
        for query, sensitivity, sums in transcript:
            if sensitivity and isinstance(query, RowQuery):
                total = noise.clipped_total(query, table, sensitivity)
                own = noise.decode_noised(total, query.blocks(), sensitivity, 1).values
            else:
                own = query.total(known)
            residuals = [a - b for a, b in zip(sums.values, own, strict=True)]
            # Without noise every block is certain, so each gets the same say.
            exact = [float(np.linalg.norm(r)) or 1.0 for r in residuals]
            if isinstance(query, Derivatives):
                exact[-1] = np.inf  # a hash of the row, which would only mislead a search
            deviations = sums.noise if sensitivity else exact
            self._rounds.append((query, bool(sensitivity), residuals, deviations))

    def likelihood(self, rows: Rows) -> Floats:
        """For each row, the log-likelihood that it alone was added to the known ones."""
        rows, score = replace(rows, holdout=np.zeros(len(rows), bool)), np.zeros(len(rows))
        with np.errstate(all="ignore"):
            for query, clipped, residuals, deviations in self._rounds:
                fits = _fits(query, residuals, clipped, rows)
                score += sum(fit / s**2 for fit, s in zip(fits, deviations, strict=True))
        return score
