"""What an exact job asks in order to fit a rule base's consequents and to judge the fit."""

from collections.abc import Iterator

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Frame
from fedxai_core.model.rules import Premises, normalised
from fedxai_core.queries.base import Block, Query
from fedxai_core.schema import Rows

_CHUNK_ROWS = 4096
# No error counts for more than this many deviations of the target, which keeps sums in range.
_WORST_ERROR = 30.0


class Basis(Value, frozen=True):
    """What a rule's consequent is fitted on: it corrects the linear function `base` (of 1 and all
    standard features) with a linear function of 1 and the features in `columns`.

    `bound` is at least the mean square of each entry of `table` over all clients' rows.
    """

    frame: Frame
    columns: tuple[int, ...]
    base: Array
    bound: float = 4.0

    def __post_init__(self) -> None:
        width = self.frame.width
        require(len(self.columns) <= width, "the query has too many columns")
        require(all(0 <= column < width for column in self.columns), "no such feature")
        require(self.base.shape == (width + 1,), "the base does not fit the frame")

    @property
    def size(self) -> int:
        """The number of coefficients in a correction."""
        return len(self.columns) + 1

    @property
    def places(self) -> list[int]:
        """Where a correction's coefficients belong in `base`."""
        return [0, *(column + 1 for column in self.columns)]

    def tables(self, rows: Rows) -> Iterator[tuple[Floats, Floats]]:
        """In chunks, the rows within the fence: encoded, and as 1, the columns and the residual."""
        for chunk in rows.chunks(_CHUNK_ROWS):
            encoded = chunk.x
            table = self.frame.standard(chunk)
            if not table[:, 0].all():
                encoded, table = encoded[table[:, 0] > 0], table[table[:, 0] > 0]
            table[:, -1] -= table[:, :-1] @ self.base
            yield encoded, table if self.size == len(self.base) else table[:, [*self.places, -1]]


class _Weighted(Query, frozen=True):
    """A row counts for a rule by its firing strength, raised to each of `powers` and normalised."""

    basis: Basis
    premises: Premises
    powers: tuple[int, ...]

    def __post_init__(self) -> None:
        require(
            self.premises.features.levels == self.basis.frame.features.levels,
            "rules of other inputs",
        )
        limits.check(len(self.powers), 8, "weightings")
        require(all(1 <= power <= 64 for power in self.powers), "a power must be 1 to 64")

    @property
    def _fits(self) -> tuple[int, int]:
        return len(self.premises.antecedents), len(self.powers)

    def _weighted(self, rows: Rows) -> Iterator[tuple[Floats, Ints, list[Floats]]]:
        for encoded, table in self.basis.tables(rows):
            firing = self.premises.firing(encoded)
            winners = self.premises.winners(encoded, firing)
            # Relative to the strongest, a high power of a weak firing cannot underflow.
            firing /= firing.max(axis=0).clip(1e-300)
            yield table, winners, [normalised(_power(firing, p), winners) for p in self.powers]


def _power(base: Floats, exponent: int) -> Floats:
    """By squaring: numpy's own is ten times slower on the zeros that fill a firing matrix."""
    if exponent == 1:
        return base
    half = _power(base * base, exponent // 2)
    return half * base if exponent % 2 else half


class Support(_Weighted, frozen=True):
    """Per rule, its effective rows under each weighting, and then the rows that it wins."""

    def blocks(self) -> tuple[Block, ...]:
        rules, weightings = self._fits
        return (Block((1, rules, weightings + 1)),)

    def total(self, rows: Rows) -> list[Floats]:
        total = np.zeros(self.blocks()[0].shape)
        for _, winners, weightings in self._weighted(rows):
            won = np.bincount(winners, minlength=self._fits[0])
            total[0] += np.column_stack([*(weights.sum(axis=1) for weights in weightings), won])
        return [total]


class Grams(_Weighted, frozen=True):
    """Per rule and weighting, the weighted Gram matrix of the basis's table."""

    def blocks(self) -> tuple[Block, ...]:
        rules, weightings = self._fits
        return (Block((rules, weightings, (self.basis.size + 1) ** 2), self.basis.bound),)

    def total(self, rows: Rows) -> list[Floats]:
        total = np.zeros(self.blocks()[0].shape)
        for table, _, weightings in self._weighted(rows):
            for rule, grams in enumerate(total):
                members = np.flatnonzero(sum(weights[rule] for weights in weightings))
                part = table.take(members, axis=0)
                for gram, weights in zip(grams, weightings, strict=True):
                    gram += ((part.T * weights[rule].take(members)) @ part).ravel()
        return [total]


class LeaveOneOut(_Weighted, frozen=True):
    """Per weighting and ridge, the squared errors that rows would have if each were left out.

    Per rule and weighting, `axes` diagonalise the Gram matrix into `spectrum` and the penalty into
    the identity, and `moments` is the right-hand side along them. So any ridge costs one division.
    """

    axes: Array
    spectrum: Array
    moments: Array
    ridges: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = (*self._fits, self.basis.size)
        require(self.spectrum.shape == self.moments.shape == shape, "bad spectrum or moments")
        require(self.axes.shape == (*shape, self.basis.size), "bad axes")
        require(self.ridges.ndim == 1 and self.ridges.size <= 32, "bad ridges")

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, len(self.powers), len(self.ridges)), _WORST_ERROR**2),)

    def total(self, rows: Rows) -> list[Floats]:
        total = np.zeros(self.blocks()[0].shape)
        inverse = 1 / (self.spectrum[..., None] + self.ridges)
        solutions = self.moments[..., None] * inverse
        for table, winners, weightings in self._weighted(rows):
            for rule in np.unique(winners):
                members = np.flatnonzero(winners == rule)
                part = table.take(members, axis=0)
                weight = np.array([weights[rule].take(members) for weights in weightings])
                along = part[:, :-1] @ self.axes[rule]
                errors = along @ solutions[rule] - part[:, -1:]
                leverage = (along * along * weight[..., None]) @ inverse[rule]
                errors /= np.maximum(1 - leverage, 1e-6)
                errors = errors.clip(-_WORST_ERROR, _WORST_ERROR)
                total[0] += np.einsum("wnr,wnr->wr", errors, errors)
        return [total]
