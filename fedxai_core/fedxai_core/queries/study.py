"""The sums behind a description of the rows, an evaluation of models, and prediction intervals."""

from typing import ClassVar

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.file import Predictor
from fedxai_core.model.intervals import Intervals
from fedxai_core.queries.base import Block, Factors, RowQuery
from fedxai_core.queries.count import person_weights
from fedxai_core.queries.residuals import sides_of
from fedxai_core.schema import Rows

_MOST_EDGES = 512


def _check_edges(edges: Floats, dimensions: int = 1) -> None:
    require(edges.ndim == dimensions and (np.diff(edges) >= 0).all(), "edges must not fall")
    limits.check(edges.shape[-1], _MOST_EDGES, "edges")


def _bins(values: Floats, edges: Floats, line: Ints | None = None) -> Ints:
    """How many edges each value has reached, in its `line` of them if there are several. Unlike
    numpy's search, it is the same work for any values."""
    if line is None:
        reached: Ints = (
            (values >= edges.reshape(-1, 1)).sum(axis=0, dtype=np.uint16).astype(np.int64)
        )
        return reached
    steps = edges.shape[1].bit_length()
    padded = np.full((len(edges), 2**steps), np.nan)
    padded[:, : edges.shape[1]] = edges
    place: Ints = line << steps
    for step in reversed(range(steps)):
        place += (values >= padded.take(place + (2**step - 1))) * 2**step
    place &= 2**steps - 1
    return place


def _input(rows: Rows, place: int) -> Floats:
    require(0 <= place < rows.x.shape[1], "the query names a column that the schema lacks")
    return np.ascontiguousarray(rows.x[:, place])


class Subgroups(Value, frozen=True):
    """A group for each of the `levels` of the input `column`, and a last for "other" and blanks.
    Without levels, that one holds all rows."""

    column: int = 0
    levels: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.levels <= limits.LEVELS, "the number of subgroups is out of range")

    @property
    def count(self) -> int:
        return self.levels + 1

    def of(self, rows: Rows) -> Ints:
        if not self.levels:
            return np.zeros(len(rows), np.int64)
        return np.fmax(np.fmin(_input(rows, self.column), self.levels), 0).astype(np.int64)


class _PerPerson(RowQuery, frozen=True):
    """Each of a person's m rows counts 1 / m. The gate sees to that in a private job, so only an
    `exact` query does so itself."""

    exact: bool

    def _factors(self, rows: Rows) -> list[Factors]:
        raise NotImplementedError

    def factors(self, rows: Rows) -> list[Factors]:
        factors = self._factors(rows)
        if not self.exact or rows.person_rows is None:
            return factors
        weights = person_weights(rows)[:, None]
        return [f._replace(left=weights if f.left is None else weights * f.left) for f in factors]


class Bins(Value, frozen=True, tag=True):
    """A histogram of an input for each subgroup, with a line of `edges` for each. Bin i holds the
    values that have reached i edges, and the last holds the blanks."""

    column: int
    by: Subgroups
    edges: Array
    share: float = 1.0

    def __post_init__(self) -> None:
        _check_edges(self.edges, 2)
        require(len(self.edges) == self.by.count, "each subgroup needs its edges")

    @property
    def block(self) -> Block:
        return Block((self.by.count * (self.edges.shape[1] + 2), 1, 1), share=self.share)

    def factors(self, rows: Rows) -> Factors:
        values, group, size = _input(rows, self.column), self.by.of(rows), self.edges.shape[1] + 2
        bins = _bins(values, self.edges, group if self.by.levels else None)
        return Factors(group=group * size + bins + np.isnan(values) * (size - 1))


class Powers(Value, frozen=True, tag=True):
    """Per subgroup, the sums of (1 - t)^2, 2 t (1 - t) and t^2, and then the blanks. Here t is an
    input's place from `low` (0) to `high` (1), clipped. A row's four terms add up to 1, so its
    count, sum and square together cost what a count alone would."""

    column: int
    by: Subgroups
    low: float
    high: float
    share: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.high - self.low < np.inf, "the range must be finite, the lower end first")

    @property
    def block(self) -> Block:
        return Block((self.by.count, 4, 1), share=self.share)

    def factors(self, rows: Rows) -> Factors:
        values = _input(rows, self.column)
        blank = np.isnan(values)
        t = np.fmin(np.fmax((values - self.low) / (self.high - self.low), 0), 1)
        rest = (1 - t) * ~blank
        return Factors(
            np.column_stack([rest**2, 2 * t * rest, t**2, blank]), None, self.by.of(rows)
        )


class Tabulate(_PerPerson, frozen=True):
    """One block for each of its parts."""

    parts: tuple[Bins | Powers, ...]

    def __post_init__(self) -> None:
        limits.check(len(self.parts), 3 * limits.FEATURES + 1, "parts of a table")

    @property
    def needs_noise(self) -> bool:
        return any(part.by.levels for part in self.parts)

    def blocks(self) -> tuple[Block, ...]:
        return tuple(part.block for part in self.parts)

    def _factors(self, rows: Rows) -> list[Factors]:
        return [part.factors(rows) for part in self.parts]


class Scored(Value, frozen=True):
    """A model, and where each of its `inputs` stands among those of the job."""

    predictor: Predictor
    inputs: tuple[int, ...]

    def __post_init__(self) -> None:
        require(len(self.inputs) == len(self.predictor.features.levels), "the inputs do not fit")

    def deviances(self, rows: Rows) -> Floats:
        x = np.column_stack([_input(rows, place) for place in self.inputs])
        values = self.predictor.loss.values(self.predictor.scores(x), rows)
        return np.fmin(np.abs(values), np.finfo(float).max)


class _OfLosses(_PerPerson, frozen=True):
    """A row's losses are its deviance under each model and, for two, the first less the second."""

    sees_holdout: ClassVar[bool] = True

    models: tuple[Scored, ...]

    def __post_init__(self) -> None:
        require(len(self.models) in (1, 2), "an evaluation takes one model or two")

    @property
    def count(self) -> int:
        return 2 * len(self.models) - 1

    def losses(self, rows: Rows) -> list[Floats]:
        each = [model.deviances(rows) for model in self.models]
        return each if len(each) == 1 else [*each, each[0] - each[1]]


class LossSizes(_OfLosses, frozen=True):
    """For each loss, a histogram of its size on training rows, and then one on holdout rows."""

    edges: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_edges(self.edges)

    def blocks(self) -> tuple[Block, ...]:
        return (Block((2 * (len(self.edges) + 1), 1, 1)),) * self.count

    def _factors(self, rows: Rows) -> list[Factors]:
        first = sides_of(rows) * (len(self.edges) + 1)
        return [Factors(group=first + _bins(np.abs(q), self.edges)) for q in self.losses(rows)]


class LossSums(_OfLosses, frozen=True):
    """Per subgroup, for training rows and then for holdout rows: their number, and a sum for each
    loss. A holdout row adds its loss, within +-`caps` and in units of that. A training row adds
    what its loss has beyond the cap, within +-`tails` and in units of that."""

    by: Subgroups
    caps: Array
    tails: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        for bounds in (self.caps, self.tails):
            require(bounds.shape == (self.count,) and (bounds > 0).all(), "bad caps")

    @property
    def needs_noise(self) -> bool:
        return bool(self.by.levels)

    def blocks(self) -> tuple[Block, ...]:
        shares = (0.08, 0.92) if self.count == 1 else (0.04, 0.17, 0.17, 0.62)
        return tuple(Block((2 * self.by.count, 1, 1), share=share) for share in shares)

    def _factors(self, rows: Rows) -> list[Factors]:
        side = sides_of(rows)
        factors = [Factors(group=(group := side * self.by.count + self.by.of(rows)))]
        for loss, cap, tail in zip(self.losses(rows), self.caps, self.tails, strict=True):
            body = loss.clip(-cap, cap)
            term = side * (body / cap) + (1 - side) * ((loss - body).clip(-tail, tail) / tail)
            factors.append(Factors(term[:, None], None, group))
        return factors


class _OfMisses(_PerPerson, frozen=True):
    """A row's miss is its distance from the prediction of a number."""

    sees_holdout: ClassVar[bool] = True

    predictor: Predictor
    edges: Array

    def __post_init__(self) -> None:
        require(self.predictor.loss.outcome == "number", "only a number has prediction intervals")
        _check_edges(self.edges)

    def _misses(self, rows: Rows) -> tuple[Floats, Floats]:
        predictions = self.predictor.predict(rows.x)
        return predictions, np.fmin(np.abs(rows.y - predictions), np.inf)


class MissSizes(_OfMisses, frozen=True):
    """Per band of predictions between `edges`, the sums of u and 1 - u. Here u is the place of a
    row's miss from `least` (0) to `most` (1), on a logarithmic scale."""

    least: float
    most: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1e-300 < self.least < self.most < np.inf, "the range of the misses is not valid")

    def blocks(self) -> tuple[Block, ...]:
        return (Block((len(self.edges) + 1, 2, 1)),)

    def _factors(self, rows: Rows) -> list[Factors]:
        predictions, misses = self._misses(rows)
        u = np.log(misses.clip(self.least, self.most) / self.least) / np.log(self.most / self.least)
        return [Factors(np.column_stack([u, 1 - u]), None, _bins(predictions, self.edges))]


class MissRatios(_OfMisses, frozen=True):
    """For training rows and then for holdout rows, a histogram of the misses, each as a multiple
    of the half width that `intervals` give its row."""

    intervals: Intervals

    def blocks(self) -> tuple[Block, ...]:
        return (Block((2 * (len(self.edges) + 1), 1, 1)),)

    def _factors(self, rows: Rows) -> list[Factors]:
        predictions, misses = self._misses(rows)
        bins = _bins(misses / self.intervals.half_width(predictions), self.edges)
        return [Factors(group=sides_of(rows) * (len(self.edges) + 1) + bins)]


QUERIES = (Tabulate, LossSizes, LossSums, MissSizes, MissRatios)
