"""Finding each column's mean and deviation through noise, with or without declared bounds."""

import math

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Learner, Sums
from fedxai_core.learning.steps.estimate import ColumnEstimate, octaves
from fedxai_core.model.features import Frame
from fedxai_core.queries.base import Query
from fedxai_core.queries.columns import Axis, Histograms, Spread
from fedxai_core.queries.count import Count
from fedxai_core.schema import Schema

STEP = "scale"

# Parts of this step's share. Counts and histograms stop at _SURVEYS, and the rest is for `Spread`:
# two rounds of all columns, and a reserve.
_COUNT, _RECOUNT, _HISTOGRAMS, _SURVEYS = 0.04, 0.2, 0.42, 0.58
_FULL_ROUNDS, _MOST_ROUNDS = 2.5, 16
# Noise below this part of the rows buys nothing more, so large tables spend less than they may.
_ENOUGH = 0.004
# A model can do without an input that the noise hides, but not without the target.
_TARGET_SHARE = 3.0
# Rows over noise, per root of the feature count, below which only the mean can be learnt.
_FEWEST = 9.0


class Locator:
    """Spends at most `share`. `noise` is `Context.noise`."""

    def __init__(self, schema: Schema, noise: float, share: float) -> None:
        self._schema, self._noise, self._share = schema, noise, share
        self._columns = (*schema.inputs, schema.target)
        self._numbers: dict[int, ColumnEstimate] = {}
        self._levels: dict[int, tuple[Floats, Floats]] = {}
        self.rows = 1.0
        self.spent = 0.0
        self.notes: list[str] = []

    def run(self) -> Learner[tuple[Frame, Floats]]:
        """The frame, and the span of each column's bulk."""
        target = len(self._schema.inputs)
        wanted = list(range(target + 1))
        if (yield from self._count()) < _FEWEST * self._noise * math.sqrt(self._schema.width + 1):
            wanted = [target]
            self.notes.append("The rows are too few at this epsilon to learn more than the mean.")
        for index, column in enumerate(self._columns):
            if column.bounds:
                self._numbers[index] = ColumnEstimate(column, 1.0, *column.bounds)

        enough = (self._noise / (_ENOUGH * self.rows)) ** 2
        each = min(self._share * _HISTOGRAMS / len(wanted), enough)
        yield from self._survey([index for index in wanted if index not in self._numbers], each)
        if hidden := [index for index, number in self._numbers.items() if not number.radius > 0]:
            again = min((self._share * _SURVEYS - self.spent) / len(hidden), 25 * each)
            if each == enough and again > 1.5 * each:
                yield from self._survey(hidden, again)
        doubtful = not (self._numbers[target].seen or self._schema.target.bounds)
        if doubtful and (again := (self._share - self.spent) / 3) > each * _TARGET_SHARE / 2:
            yield from self._survey([target], again)
        self._require_target()
        numbers = [index for index in wanted if index in self._numbers]
        yield from self._close_in(numbers, enough / 3)
        self._require_target()
        described = [self._describe(index, index in wanted) for index in range(target + 1)]
        means, deviations, spans = zip(*described, strict=True)
        frame = Frame.of(self._schema.levels, np.hstack(means), np.hstack(deviations))
        return frame, np.array(spans)

    def _ask(self, query: Query, share: float) -> Learner[Sums]:
        self.spent += share
        return (yield Ask(query, STEP, share))

    def _count(self) -> Learner[float]:
        """Returns a number of rows that there very likely are."""
        for part in (_COUNT, _RECOUNT):
            sums = yield from self._ask(Count(), self._share * part)
            count, error = sums.values[0].item(), sums.noise[0]
            if count > 8 * error:
                break
        self.rows = max(count, error, 1.0)
        return float(count - error)

    def _survey(self, which: list[int], each: float) -> Learner[None]:
        if not which:
            return
        sums = yield from self._ask(Histograms(tuple(map(self._axis, which))), each * len(which))
        for index, block, error in zip(which, sums.values, sums.noise, strict=True):
            column, counts = self._columns[index], block.ravel() / error
            if column.levels:
                counts = counts[: len(column.levels) + 1].clip(0.5)
                mean = counts[:-1] / counts.sum()
                # A rare level is not stretched to deviation 1, as its rows would only be clipped,
                # and one that noise could explain is unused.
                deviation = np.sqrt(mean * (1 - mean)).clip(0.25) * (counts[:-1] > 2)
                self._levels[index] = mean, deviation
            else:
                axis = self._axis(index)
                self._numbers[index] = ColumnEstimate.of(column, axis, counts, self.rows / error)

    def _axis(self, index: int) -> Axis:
        if levels := self._columns[index].levels:
            return Axis.of_levels(index, len(levels))
        return octaves(index, _TARGET_SHARE if index == len(self._schema.inputs) else 1.0)

    def _require_target(self) -> None:
        require(
            not self._numbers[len(self._schema.inputs)].lost,
            f"there are too few rows to find the size of {self._schema.target.name!r} at this "
            "epsilon: declare its bounds in the schema, raise epsilon, or add rows",
        )

    def _close_in(self, which: list[int], enough: float) -> Learner[None]:
        """Rounds of `Spread` on the columns that have not settled."""
        each = min((self._share - self.spent) / (_FULL_ROUNDS * len(which)), enough)
        for done in range(_MOST_ROUNDS):
            todo = {index: self._numbers[index] for index in which}
            todo = {i: e for i, e in todo.items() if e.radius > 0 and not e.settled}
            part = each * len(todo)
            if done >= 2:
                # A column far from zero needs many rounds, each of which may be rough.
                part = min(part, (self._share - self.spent) / 4)
                roughest = 0.15 if done == 2 else 0.035
                if part < 2 * len(todo) * (self._noise / (roughest * self.rows)) ** 2:
                    return
            if not todo:
                return
            centre, radius = np.array([(e.centre, e.radius) for e in todo.values()]).T
            sums = yield from self._ask(Spread(tuple(todo), centre, radius), part)
            pairs = (sums.values[0].reshape(2, -1).T / self.rows).tolist()
            for estimate, (mean, stretched) in zip(todo.values(), pairs, strict=True):
                estimate.update(mean, stretched, sums.noise[0] / self.rows)

    def _describe(self, index: int, wanted: bool) -> tuple[Floats, Floats, Floats]:
        """A column's means and deviations, one per feature, and the span of its bulk."""
        column, number = self._columns[index], self._numbers.get(index)
        if index in self._levels:
            return *self._levels[index], np.zeros(2)
        if number is None or number.lost:
            if wanted:
                self.notes.append(
                    f"{column.name!r} is unused: too few rows have a value to find its size at "
                    "this epsilon. Declaring its bounds would help."
                )
            return np.zeros(column.width), np.zeros(column.width), np.zeros(2)
        unused = number.constant and column is not self._schema.target
        span = (number.centre + np.array([-2, 2]) * number.spread).clip(number.low, number.high)
        return np.array([number.centre]), np.array([0.0 if unused else number.deviation]), span
