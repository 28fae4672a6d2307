"""The rules that one client learns alone, by the method of Corcuera Barcena et al. (2022)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats
from fedxai_core.errors import require
from fedxai_core.model.features import Frame
from fedxai_core.model.losses import Loss
from fedxai_core.model.partitions import Partition
from fedxai_core.model.premises import Antecedent, Condition, Premises
from fedxai_core.queries.base import CHUNK_ROWS, Block, Query
from fedxai_core.queries.bloom import BASE, BloomTable, Key
from fedxai_core.queries.count import person_weights
from fedxai_core.queries.support import BUCKETS, bucket_counts, dissenters
from fedxai_core.schema import Rows

# cmeans keeps several arrays of rows x centres, so a larger client clusters a sample.
_MOST_CLUSTERED = 20_000
# Weights shrink geometrically with the number of inputs. The table has digits to spare at this one.
_LEAST_WEIGHT = 2.0**-70


class LocalRule(NamedTuple):
    """`consequent` is the intercept and then the coefficients, in min-max scaled units."""

    consequent: Floats
    weight: float
    rows: float


class LocalRules(Query, frozen=True):
    """A Bloom table from antecedent to rule weight RW, effective rows and RW x consequent.

    `low` and `span` scale the features and then the target. An antecedent has a condition on each
    input in `conditioned`. The target is clipped to the bounds of `loss`. A client enters no rule,
    and no coefficient, with fewer than `row_floor` persons of its own behind it: the merge would
    not hide them, however many the other clients have.
    """

    frame: Frame
    loss: Loss
    low: Array
    span: Array
    partitions: tuple[Partition | None, ...]
    conditioned: tuple[int, ...]
    centres: int
    seed: int
    row_floor: int
    cells: int
    salt: int = 0

    def __post_init__(self) -> None:
        columns = (self.frame.width + 1,)
        require(self.low.shape == self.span.shape == columns, "the scaling does not fit the frame")
        require((self.span > 0).all(), "every span must be positive")
        require(self.centres >= 1, "clustering needs at least one centre")
        limits.check(self.centres, limits.RULES, "centres")
        require(0 <= min(self.seed, self.salt) <= max(self.seed, self.salt) < 2**32, "bad seed")
        self._premises([(0,) * len(self.conditioned)])

    @property
    def table(self) -> BloomTable:
        return BloomTable(self.cells, len(self.conditioned), self.frame.width + 3, self.salt)

    def blocks(self) -> tuple[Block, ...]:
        return (Block(self.table.shape, BASE, self.centres),)

    def total(self, rows: Rows) -> list[Floats]:
        entries = {
            key: np.r_[rule.weight, rule.rows, rule.weight * rule.consequent]
            for key, rule in self.learn(rows).items()
        }
        return [self.table.fill(entries)]

    def antecedent(self, key: Key) -> Antecedent:
        pairs = zip(self.conditioned, key, strict=True)
        return tuple(Condition(index, (member,)) for index, member in pairs)

    def learn(self, rows: Rows) -> dict[Key, LocalRule]:
        if person_weights(rows).sum().round(6) < max(1, self.row_floor):
            return {}
        keys = self._cluster(rows)
        consequents, effective = self._fit(rows, keys)
        kept = np.flatnonzero((effective > 0) & (effective >= self.row_floor))
        if not len(kept):
            return {}
        weights = self._weigh(rows, [keys[r] for r in kept], consequents[kept])
        return {
            keys[r]: LocalRule(consequents[r], weight, effective[r])
            for r, weight in zip(kept, weights, strict=True)
        }

    def _premises(self, keys: list[Key]) -> Premises:
        antecedents = tuple(self.antecedent(key) for key in keys)
        return Premises(self.frame.features, self.partitions, antecedents)

    def _scaled(self, encoded: Floats, y: Floats) -> Floats:
        """A column that the frame leaves unused, such as a level with few rows, is all 0."""
        scaled = (np.column_stack([encoded, y.clip(*self.loss.bounds)]) - self.low) / self.span
        return np.where(self.frame.gain > 0, scaled, 0)

    def _cluster(self, rows: Rows) -> list[Key]:
        """The distinct antecedents: each centre's best set of each input."""
        from skfuzzy import cmeans

        if not self.conditioned:
            return [()]
        # cmeans's own `seed` would reseed numpy for the whole process.
        random, features = np.random.RandomState(self.seed), self.frame.features
        if len(rows) > _MOST_CLUSTERED:
            rows = rows[random.choice(len(rows), _MOST_CLUSTERED, replace=False)]
        columns = features.first[[*self.conditioned]]
        points = self._scaled(features.encode(rows.x), rows.y)[:, [*columns, -1]]
        start = random.rand(self.centres, len(rows))
        centres = cmeans(points.T, self.centres, m=2, error=0.005, maxiter=1000, init=start)[0]
        last_set = np.array(self._premises([(0,) * len(columns)]).sizes)[[*self.conditioned]] - 1
        best = np.rint(centres[:, :-1].clip(0, 1) * last_set).astype(int)
        return sorted({tuple(key) for key in best.tolist()})

    def _passes(self, rows: Rows, keys: list[Key]) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Per chunk: each rule's firing strengths, each row as 1, features and target, and the
        part of a person that it is."""
        premises = self._premises(keys)
        for chunk in rows.chunks(CHUNK_ROWS):
            encoded = self.frame.features.encode(chunk.x)
            scaled = self._scaled(encoded, chunk.y)
            yield (
                premises.firing(chunk.x),
                np.c_[np.ones(len(chunk)), scaled],
                person_weights(chunk),
            )

    def _fit(self, rows: Rows, keys: list[Key]) -> tuple[Floats, Floats]:
        """Each rule's least squares weighted by its firing strength w, and its effective number
        of persons. With m a row's person's rows, that is at least (sum of w)^2 / (sum of m w^2)."""
        width = self.frame.width + 2
        factors, sums = np.zeros((len(keys), width, width)), np.zeros((2, len(keys)))
        counts = np.zeros((len(keys), width - 2, BUCKETS))
        for firing, table, persons in self._passes(rows, keys):
            sums += firing.sum(axis=1), (firing**2 / persons).sum(axis=1)
            for factor, count, w in zip(factors, counts, firing, strict=True):
                members = table[w > 0]
                count += bucket_counts(members[:, 1:-1].T, persons[w > 0])[0]
                # A running QR factor, since a Gram matrix would square the condition number.
                fired = np.sqrt(w[w > 0, None]) * members
                factor[:] = np.linalg.qr(np.r_[factor, fired], mode="r")
        consequents = np.zeros((len(keys), width - 1))
        for consequent, r, behind in zip(consequents, factors, dissenters(counts), strict=True):
            used = np.flatnonzero(np.r_[True, behind >= self.row_floor])
            consequent[used] = np.linalg.lstsq(r[:, used], r[:, -1], rcond=1e-10)[0]
        return consequents, sums[0] ** 2 / np.where(sums[1] > 0, sums[1], np.inf)

    def _weigh(self, rows: Rows, keys: list[Key], consequents: Floats) -> Floats:
        """RW = 2S / (N + sum of w), the harmonic mean of fuzzy support and confidence.

        S is the sum of w(1 - e), with e the absolute error scaled to [0, 1] over rules and rows.
        """
        least, most = np.inf, 0.0
        fired, missed = np.zeros((2, len(keys)))
        for firing, table, _ in self._passes(rows, keys):
            errors = np.abs(consequents @ table[:, :-1].T - table[:, -1])
            least, most = min(least, errors.min()), max(most, errors.max())
            fired += firing.sum(axis=1)
            missed += (firing * errors).sum(axis=1)
        quality = fired - (missed - least * fired) / (most - least or 1.0)
        weights: Floats = np.maximum(2 * quality / (len(rows) + fired), _LEAST_WEIGHT)
        return weights
