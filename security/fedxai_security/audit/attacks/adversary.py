"""The adversary of differential privacy: it sees every sum, and knows all rows but a few."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Ask, Context, Learner, Sums, drive, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import Model
from fedxai_core.queries.base import Query, RowQuery
from fedxai_core.schema import Rows
from fedxai_core.spec import JobSpec
from fedxai_security.audit.rehearsal import rehearse
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import cost_of
from fedxai_security.secure_sum.views import default_colluders

Transcript = list[tuple[Query, Sums]]

# How much noise there may really be, as a multiple of the variance that is claimed.
_VARIANCES = np.geomspace(1e-8, 1, 33)[:, None]


def _recording(learner: Learner[Model], transcript: Transcript) -> Learner[None]:
    try:
        ask = next(learner)
        while True:
            sums = yield ask
            transcript.append((ask.query, sums))
            ask = learner.send(sums)
    except StopIteration:
        return


@dataclass(frozen=True)
class Pipeline:
    """The real learner, behind the gate's real clipping and noise unless the job is exact."""

    spec: JobSpec
    clients: int = 5
    add_noise: Callable[[Ints, float], Ints] | None = None

    @property
    def colluders(self) -> int:
        chosen = self.spec.colluders
        return default_colluders(self.clients) if chosen is None else chosen

    def train(self, rows: Rows) -> Model:
        if self.spec.exact:
            return run_local(learn(self.spec, Context()), [rows])
        return rehearse(self.spec, rows, self.clients, self.add_noise)

    def observe(self, rows: Rows) -> Transcript:
        """Each round's query and sum. The learner is public, so the sums tell the queries."""
        spec, transcript = self.spec, Transcript()
        if spec.exact:
            run_local(_recording(learn(spec, Context()), transcript), [rows])
            return transcript
        released: list[tuple[Ints, float]] = []

        def overhear(total: Ints, deviation: float) -> Ints:
            released.append(((self.add_noise or noise.sampler())(total, deviation), deviation))
            return released[-1][0]

        def replay(ask: Ask) -> Sums:
            total, deviation = released[len(transcript)]
            sums = noise.decode_noised(total, ask.query.blocks(), deviation, 1, 0)
            return replace(sums, clients=self.clients)

        rehearse(spec, rows, self.clients, overhear)
        unit = noise.unit_noise(cost_of(spec).rho, 1, self.clients, self.colluders)
        drive(_recording(learn(spec, Context(unit, self.clients)), transcript), replay)
        return transcript


class _Terms(NamedTuple):
    """One block: some rows' clipped terms, and what the known rows leave of the sum. Both are in
    deviations of the noise."""

    left: Floats
    right: Floats
    group: Ints
    residual: Floats

    def agreement(self) -> Floats:
        """The inner product of each row's term with the residual."""
        products = np.zeros(len(self.group))
        if self.residual[0].size == 1:
            products += self.left[:, 0] * self.right[:, 0] * self.residual[self.group, 0, 0]
            return products
        for group in np.unique(self.group):
            own = self.group == group
            products[own] = (self.left[own] @ self.residual[group] * self.right[own]).sum(axis=1)
        return products


def _clipped(vectors: Floats | None, bound: float, count: int) -> Floats:
    if vectors is None:
        return np.full((count, 1), min(1.0, bound))
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return np.where(np.isfinite(lengths), vectors * np.minimum(1, bound / lengths), 0)


class Adversary:
    """Subtracts the rows that it knows from a private job's sums. What is left is the terms of the
    other rows, and Gaussian noise."""

    def __init__(self, transcript: Transcript, known: Rows) -> None:
        self._rounds: list[tuple[RowQuery, list[Floats], list[float]]] = []
        for query, sums in transcript:
            assert isinstance(query, RowQuery)
            own = noise.decode_noised(noise.clipped_total(query, known), query.blocks(), 1, 1, 0)
            blocks = zip(sums.values, own.values, sums.noise, strict=True)
            self._rounds.append((query, [(a - b) / s for a, b, s in blocks], list(sums.noise)))

    def _terms(self, rows: Rows) -> Iterator[_Terms]:
        count = len(rows)
        for query, residuals, deviations in self._rounds:
            blocks = zip(query.blocks(), query.factors(rows), residuals, deviations, strict=True)
            for block, terms, residual, deviation in blocks:
                group = np.zeros(count, np.int64) if terms.group is None else terms.group
                counted = (group >= 0) & (group < len(residual))
                left = _clipped(terms.left, block.left_bound, count) * counted[:, None] / deviation
                right = _clipped(terms.right, block.right_bound, count)
                yield _Terms(left, right, group * counted, residual)

    def likelihood(self, rows: Rows) -> Floats:
        """For each row, the log-likelihood that it alone was added to the known ones."""
        score = np.zeros(len(rows))
        with np.errstate(all="ignore"):
            for terms in self._terms(rows):
                score += terms.agreement() - (terms.left**2).sum(1) * (terms.right**2).sum(1) / 2
        return score

    def presence(self, rows: Rows) -> Floats:
        """For rows that were each added on the toss of a coin, the best linear estimate of which
        were: above 0 for in, and below for out."""
        gram, agreement = np.zeros((len(rows), len(rows))), np.zeros(len(rows))
        with np.errstate(all="ignore"):
            for terms in self._terms(rows):
                left, right, group, _ = terms
                gram += (left @ left.T) * (right @ right.T) * (group == group[:, None])
                agreement += terms.agreement()
        spectrum, axes = np.linalg.eigh(gram)
        seen = spectrum > 1e-12 * spectrum[-1]
        along = (agreement - gram.sum(axis=1) / 2) @ axes[:, seen]
        # An audit cannot take the noise level on trust, so it takes the likeliest one.
        spreads = spectrum[seen] / 4 + _VARIANCES
        misfit = (np.log(spreads) + along**2 / (spreads * spectrum[seen])).sum(axis=1)
        estimate: Floats = axes[:, seen] @ (along / spreads[misfit.argmin()])
        return estimate
