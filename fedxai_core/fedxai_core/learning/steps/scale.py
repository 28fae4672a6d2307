"""The first step of every method: how many persons there are, and where each column's values lie.

All of it comes from histograms (see `histogram`), by the same steps with and without noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Context, Learner
from fedxai_core.learning.steps.framing import frame_of
from fedxai_core.learning.steps.histogram import Histogram, octaves, with_points
from fedxai_core.learning.steps.marginals import Marginal, of_category, of_number
from fedxai_core.learning.steps.rounding import ticks
from fedxai_core.model.features import Frame
from fedxai_core.model.partitions import Partition
from fedxai_core.queries.base import Query
from fedxai_core.queries.columns import Axis, Histograms
from fedxai_core.queries.count import Count
from fedxai_core.schema import Column
from fedxai_core.spec import JobSpec

STEP = "scale"

# The share of the first round. A job that stops after it has spent under a tenth of its epsilon.
_COUNT_SHARE = 0.008
# In persons per unit of `Context.noise`: the fewest for which the target can be found, and, times
# the root of their number, the fewest for which the inputs can too.
_FEWEST, _FEWEST_PER_INPUT = 90.0, 32.0
# Each round of histograms may spend this part of what is left of the step's share.
_ROUND_SHARES = (0.42, 0.55, 0.6, 1.0)
# Noise below this part of the persons buys nothing more, so large tables spend less than they may.
_ENOUGH = 0.002
# A model can do without an input that the noise hides, but not without its target.
_TARGET_SHARE = 4.0
# Bins per column and the largest power of two, without noise and with it.
_EXACT_BINS, _EXACT_POWER = 256, 200
_NOISED_BINS, _NOISED_POWER = 40, 60
# A count is believed at this many deviations of its noise.
_DEVIATIONS = 3.0
_BACKGROUND_ROWS = 16


@dataclass(frozen=True)
class Scale:
    """`marginals` follow `Schema.columns`. `rows` counts persons, and `row_limit` is the bound for
    `Ask.rows`: in an exact job, the number of rows. `spent` is the share of the budget used."""

    frame: Frame
    marginals: tuple[Marginal, ...]
    rows: float
    row_limit: int = limits.ROWS
    spent: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def target(self) -> Marginal:
        return self.marginals[len(self.frame.features.levels)]

    def partition(self, index: int, sets: int) -> Partition | None:
        """Of input `index`, with at most `sets` peaks. A category has none."""
        return None if self.frame.features.levels[index] else self.marginals[index].partition(sets)

    def partitions(self, sets: int) -> tuple[Partition | None, ...]:
        inputs = range(len(self.frame.features.levels))
        return tuple(self.partition(index, sets) for index in inputs)

    def background(self) -> Floats:
        """A few made-up rows, laid out like `Rows.x`, in which each input runs through its ranks
        in an order of its own (a Latin hypercube). Attributions are measured against them."""
        count = int(np.clip(self.rows / (2 * self.target.fewest), 1, _BACKGROUND_ROWS))
        # RandomState's stream is frozen across numpy versions.
        random, ranks = np.random.RandomState(0), (np.arange(count) + 0.5) / count
        inputs = self.marginals[: len(self.frame.features.levels)]
        return np.column_stack([random.permutation(one.typical(ranks)) for one in inputs])

    def ask(self, query: Query, step: str, share: float = 0.0) -> Ask:
        return Ask(query, step, share, self.row_limit)


def find_scale(spec: JobSpec, context: Context, share: float) -> Learner[Scale]:
    """Spends at most `share` of the budget. It stops the job if the persons are too few: with
    noise after one cheap round, and without below `spec.row_floor`."""
    schema, noise = spec.schema, context.noise
    spent = min(_COUNT_SHARE, share / 10)
    rows = (yield Ask(Count(), STEP, spent)).values[0].item()
    require(
        rows >= _FEWEST * noise or not noise,
        f"there are too few usable rows at this epsilon: about {max(rows, 0):,.0f}, where "
        f"{_FEWEST * noise:,.0f} are needed. Add rows or clients, or raise epsilon",
    )
    row_limit = limits.ROWS if noise else max(1, round(rows))
    inputs, notes = len(schema.inputs), []
    wanted = range(len(schema.columns))
    if noise and rows < _FEWEST_PER_INPUT * noise * math.sqrt(inputs):
        wanted = wanted[inputs:]
        notes.append("The rows are too few at this epsilon to learn more than the mean.")

    survey = Survey(spec, noise, rows, row_limit)
    spent += yield from survey.run(wanted, share - spent)
    marginals = tuple(map(survey.marginal, range(len(schema.columns))))
    for index in wanted:
        column, marginal = schema.columns[index], marginals[index]
        if column.levels or marginal.rest or marginal.shared is not None:
            continue
        require(
            index < inputs,
            f"there are too few rows to find the size of {column.name!r} at this epsilon: "
            "declare its bounds in the schema, raise epsilon, or add rows",
        )
        hint = " at this epsilon. Declaring its bounds would help" if noise else ""
        notes.append(
            f"{column.name!r} is unused: too few rows have a value to find its size{hint}."
        )
    frame = frame_of(schema.levels, marginals)
    return Scale(frame, marginals, survey.rows, row_limit, spent, tuple(notes))


class Survey:
    """Rounds of histograms, each on the columns that the earlier ones left unresolved."""

    def __init__(self, spec: JobSpec, noise: float, rows: float, row_limit: int) -> None:
        self._columns, self._inputs = spec.schema.columns, len(spec.schema.inputs)
        self._noise, self._row_limit, self._floor = noise, row_limit, max(1, spec.row_floor)
        self._bins = _NOISED_BINS if noise else _EXACT_BINS
        self._numbers: dict[int, Histogram] = {}
        self._levels: dict[int, tuple[Floats, float]] = {}
        self.rows = rows

    def run(self, wanted: Sequence[int], share: float) -> Learner[float]:
        """Returns the share that it spent."""
        todo, spent = list(wanted), 0.0
        for done, part in enumerate(_ROUND_SHARES):
            weights = [_TARGET_SHARE if index == self._inputs else 1.0 for index in todo]
            each = part * (share - spent) / sum(weights)
            if self._noise:
                # A column that nothing has been seen of is looked at more closely.
                each = min(each, (self._noise / (_ENOUGH * self.rows)) ** 2 * (1 + done))
            axes = [self._axis(i, w, each * w) for i, w in zip(todo, weights, strict=True)]
            spent += each * sum(weights)
            sums = yield Ask(Histograms(tuple(axes)), STEP, each * sum(weights), self._row_limit)
            for axis, counts, noise in zip(axes, sums.values, sums.noise, strict=True):
                # Rounded, so that the order in which weights were added up decides nothing.
                self._take(axis, counts.ravel().round(6), noise)
            if not self._noise:
                self._require_persons(float(sums.values[0].sum().round(4)))
            todo = [index for index in todo if self._unresolved(index, done)]
            if not todo:
                break
        return spent

    def _require_persons(self, count: float) -> None:
        self.rows = count
        require(
            count >= self._floor,
            f"there are fewer than {self._floor} training rows of different persons in all, and an "
            "exact job publishes nothing with fewer behind it: add rows or clients",
        )

    def _axis(self, index: int, weight: float, share: float) -> Axis:
        column, known = self._columns[index], self._numbers.get(index)
        if column.levels:
            return Axis.of_levels(index, len(column.levels), weight)
        if known and known.total:
            noise = self._noise / math.sqrt(share) if self._noise else 0.0
            return Axis(index, known.finer(self._bins, noise), weight)
        return Axis(index, _first_edges(column, exact=not self._noise), weight)

    def _take(self, axis: Axis, counts: Floats, noise: float) -> None:
        column, known = self._columns[axis.column], self._numbers.get(axis.column)
        if column.levels:
            self._levels[axis.column] = counts, noise
            return
        if not (known or noise or column.bounds):
            huge = counts[0] + counts[-2] > counts[:-1].sum() / 2
            require(not huge, f"{column.name!r} has values beyond 1e60")
        found = Histogram.of(axis.edges, counts, noise, known)
        # Finer bins that noise swamps say less than the coarse ones did.
        if not (known and known.total > max(2 * found.total, (self.rows - known.blank) / 2)):
            self._numbers[axis.column] = found

    def _unresolved(self, index: int, done: int) -> bool:
        if index not in self._numbers:
            return False
        found = self._numbers[index]
        if not found.total:
            return self.rows - found.blank > _DEVIATIONS * found.noise > 0 and done < 2
        # The first round's finds must be tested again, even if they are not crowded.
        return done == 0 or found.crowded(self._bins)

    def marginal(self, index: int) -> Marginal:
        column = self._columns[index]
        if index in self._levels:
            counts, noise = self._levels[index]
            return of_category(counts, self.rows, self._fewest(noise))
        if index not in self._numbers:
            return Marginal(shares=np.zeros(len(column.levels)))
        found = self._numbers[index].without_strays()
        if found.noise and column.bounds and not found.total:
            count = np.array([max(self.rows - found.blank, 0.0)])
            start, end = np.array(column.bounds)[:, None]
            found = Histogram(start, end, count, found.blank, found.noise)
        marginal = of_number(found, self.rows, self._fewest(found.noise), column.bounds)
        return marginal if index < self._inputs else marginal.with_shared_in_range()

    def histogram(self, index: int) -> Histogram | None:
        """Of a number that has been surveyed."""
        return self._numbers.get(index)

    def _fewest(self, noise: float) -> float:
        return _DEVIATIONS * noise or self._floor


def _first_edges(column: Column, exact: bool) -> Floats:
    """Declared bounds spare the bins beyond them. They are no estimate of where the values lie."""
    edges = octaves(_EXACT_POWER if exact else _NOISED_POWER, exact)
    if column.bounds is None:
        return edges
    low, high = column.bounds
    inside = edges[(edges > low) & (edges < high)]
    return with_points(np.r_[inside, ticks(low, high, 4)], [low, high])
