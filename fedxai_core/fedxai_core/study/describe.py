"""The rounds of `job describe`.

Histograms first find where each number lies, as they do before training. A round of edges at its
ranks follows, and a last one has the counts, the `moments`, and edges close to the `quartiles`.

A share p of n rows, in one of B bins with noise s, has the deviation
(s / n) sqrt((1 - p)^2 + (B - 1) p^2).
"""

import math
from collections.abc import Sequence

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Context, Learner
from fedxai_core.learning.steps.histogram import Histogram, with_points
from fedxai_core.learning.steps.rounding import near
from fedxai_core.learning.steps.scale import Survey
from fedxai_core.model.file import Estimate
from fedxai_core.queries.count import Count
from fedxai_core.queries.study import Bins, Powers, Subgroups, Tabulate
from fedxai_core.schema import Column
from fedxai_core.spec import JobSpec
from fedxai_core.study.document import estimate, group_names
from fedxai_core.study.moments import Range
from fedxai_core.study.quartiles import Quartiles
from fedxai_core.study.summary import Figures, Group, Summary

STEP = "describe"

# Of the job's budget: the first count, finding the numbers, and the first look at their ranks.
_COUNT_SHARE, _SURVEY_SHARE, _RANKS_SHARE = 0.01, 0.25, 0.22
# Weights in the last round: the groups' sizes, a category, and a number's sums and ranks.
_SIZES, _LEVELS, _SUMS, _RANKS = 0.3, 0.6, 1.0, 0.7
# Without noise, further rounds close in on the quartiles for free.
_EXACT_ROUNDS = 2
_MOST_FIRST_EDGES = 24
# A ratio is given once its divisor is this many deviations of its noise.
_DEVIATIONS = 4
# Unlisted levels count once their rows are this many.
_UNLISTED = 2.5
# A value with this part of the rows gets a bin of its own.
_SHARED = 0.04


class _Number:
    """One number's range, and its quartiles over all rows and then in each subgroup."""

    def __init__(
        self, place: int, column: Column, found: Histogram, by: Subgroups, floor: int
    ) -> None:
        self.place, self._found = place, found
        self.range = Range(found, column.bounds)
        self.cuts = [Subgroups(), by] if by.levels else [by]
        points = found[found.points]
        whole = points.total > found.total / 2 and not (points.start % 1).any()
        self.quartiles = [
            [Quartiles(self.range.low, self.range.high, floor, whole) for _ in range(cut.count)]
            for cut in self.cuts
        ]

    def first_bins(self, noise: float) -> list[Bins]:
        """Edges at even ranks of all rows. `noise` is about what each bin will have."""
        found, parts = self._found, []
        for cut in self.cuts:
            fitting = found.total / cut.count / (4 * noise) if noise else math.inf
            count, margin = int(np.clip(fitting, 5, _MOST_FIRST_EDGES)), 0.04 if cut.levels else 0.1
            ranks = np.linspace(margin, 1 - margin, count)
            values, steps = found.quantiles(ranks), found.quantiles(ranks + 0.1 / count)
            edges = [near(*pair) for pair in np.c_[values, np.abs(steps - values)].tolist()]
            shared = found.start[found.points & (found.counts > _SHARED * found.total)]
            line = with_points(
                np.r_[edges, [] if cut.levels else self.range.edges()], shared.tolist()
            )
            parts.append(Bins(self.place, cut, np.tile(line, (cut.count, 1))))
        return parts

    def finer_bins(self, noise: float) -> list[Bins]:
        parts = []
        for cut, each in zip(self.cuts, self.quartiles, strict=True):
            lines = [quartiles.finer() for quartiles in each]
            if noise and not cut.levels:
                lines = [np.union1d(lines[0], self.range.ends())]
            width = max(map(len, lines))
            # A repeated edge makes an empty bin, which `take` leaves out with its noise.
            full = [np.r_[line, np.full(width - len(line), max(line, default=0))] for line in lines]
            parts.append(Bins(self.place, cut, np.array(full), _RANKS / len(self.cuts)))
        return parts

    def take(self, part: Bins, counts: Floats, noise: float) -> None:
        each = self.quartiles[self.cuts.index(part.by)]
        for quartiles, edges, line in zip(each, part.edges, counts, strict=True):
            distinct = np.diff(edges, prepend=-np.inf) > 0
            quartiles.take(edges[distinct], line[:-1][np.append(distinct, True)], noise)


def describe(spec: JobSpec, context: Context) -> Learner[Summary]:
    """The summary's `privacy` is left for the driver, which knows what was charged."""
    assert spec.study is not None
    columns, noise, place = spec.schema.inputs, context.noise, spec.study.place(spec.schema)
    by = Subgroups() if place is None else Subgroups(place, len(columns[place].levels))
    floor = 1 if noise else max(1, spec.row_floor)
    rows = (sums := (yield Ask(Count(), STEP, _COUNT_SHARE))).values[0].item()
    require(
        rows >= max(floor, 2 * sums.noise[0]),
        "there are too few rows to describe"
        + (" at this epsilon: widen any filter, add rows, or raise epsilon" if noise else ""),
    )
    row_limit, left = limits.ROWS if noise else round(rows), 1 - _COUNT_SHARE
    wanted = [index for index, column in enumerate(columns) if not column.levels]
    survey = Survey(spec, noise, rows, row_limit)
    if wanted:
        left -= yield from survey.run(wanted, _SURVEY_SHARE)
    numbers = {
        index: _Number(index, columns[index], found, by, floor)
        for index in wanted
        if (found := survey.histogram(index)) and found.total >= floor
    }

    def tabulate(
        parts: Sequence[Bins | Powers], share: float
    ) -> Learner[list[tuple[Floats, float]]]:
        """For each part, a line of sums per subgroup, and their noise."""
        sums = yield Ask(Tabulate(not noise, tuple(parts)), STEP, share, row_limit)
        lines = [
            v.reshape(p.by.count, -1).round(9) for p, v in zip(parts, sums.values, strict=True)
        ]
        for part, counts, deviation in zip(parts, lines, sums.noise, strict=True):
            if isinstance(part, Bins) and part.column in numbers and part is not sizes:
                numbers[part.column].take(part, counts, deviation)
        return list(zip(lines, sums.noise, strict=True))

    sizes = Bins(0, by, np.zeros((by.count, 0)), _SIZES)
    if numbers:
        each = noise * math.sqrt(len(numbers) * (2 if by.levels else 1) / _RANKS_SHARE)
        first = [part for number in numbers.values() for part in number.first_bins(each)]
        tables = yield from tabulate(first, _RANKS_SHARE)
        for part, (lines, deviation) in zip(first, tables, strict=True):
            if not part.by.levels:
                numbers[part.column].range.take(part.edges[0], lines[0, :-1], deviation)
        left -= _RANKS_SHARE
        for _ in range(0 if noise else _EXACT_ROUNDS):
            yield from tabulate([p for n in numbers.values() for p in n.finer_bins(0)], 0)
    parts = [_main_part(i, column, numbers.get(i), by) for i, column in enumerate(columns)]
    ranks = [part for number in numbers.values() for part in number.finer_bins(noise)]
    counted, *tables = yield from tabulate([sizes, *parts, *ranks], left)
    for part, (lines, deviation) in zip(ranks, tables[len(parts) :], strict=True):
        if noise and not part.by.levels:
            numbers[part.column].range.check(part.edges[0], lines[0, :-1], deviation)

    names = group_names(None if place is None else columns[place])
    groups = []
    for index, (name, size) in enumerate(
        zip(names, _sizes([counted, *tables[: len(parts)]]), strict=False)
    ):
        figures = [
            _figures(column, numbers.get(i), index, *_line(*tables[i], index), floor)
            for i, column in enumerate(columns)
        ]
        groups.append(Group(name, size, tuple(figures)))
    hint = " at this epsilon. Declaring its bounds would help" if noise else ""
    unsized = [index for index, number in numbers.items() if not number.range.known]
    notes = tuple(
        f"{columns[index].name!r} has no mean or deviation: too few rows differ from its usual "
        "values to find how far they reach. Describe fewer columns, raise epsilon, or give it "
        "bounds in the catalogues. A column of 0 and 1 is best offered as a category."
        for index in unsized
    ) + tuple(
        f"Too few rows have a value for {columns[index].name!r} to find its size{hint}."
        for index in wanted
        if index not in numbers
    )
    by_name = "" if place is None else columns[place].name
    clips = [
        (part.low, part.high) if isinstance(part, Powers) and index not in unsized else None
        for index, part in enumerate(parts if noise else ())
    ]
    return Summary(
        schema=spec.schema,
        filter=spec.filter,
        by=by_name,
        notes=notes,
        groups=tuple(groups),
        clips=tuple(clips),
    )


def _main_part(place: int, column: Column, number: _Number | None, by: Subgroups) -> Bins | Powers:
    """A number that was not found still has its blanks counted."""
    if number:
        return Powers(place, by, number.range.low, number.range.high, _SUMS)
    return Bins(place, by, np.tile(np.arange(len(column.levels)) + 0.5, (by.count, 1)), _LEVELS)


def _line(lines: Floats, noise: float, group: int) -> tuple[Floats, float]:
    """The sums and their noise for all rows (group 0), or for a subgroup (from 1)."""
    return (
        (lines[group - 1], noise) if group else (lines.sum(axis=0), noise * math.sqrt(len(lines)))
    )


def _sizes(tables: Sequence[tuple[Floats, float]]) -> list[Estimate]:
    """Every line of every table adds up to its group's rows, so all of them are averaged."""
    totals = np.array([lines.sum(axis=1) for lines, _ in tables])
    variances = np.array([noise**2 * lines.shape[1] for lines, noise in tables])
    if variances.all():
        sizes, deviation = np.average(totals, 0, 1 / variances), (1 / variances).sum() ** -0.5
    else:
        sizes, deviation = totals[0].round(3), 0.0
    lines = (_line(sizes, deviation, group) for group in range(len(sizes) + 1))
    return [estimate(float(size), noise, 0) for size, noise in lines]


def _share(counts: Floats, place: int, noise: float) -> Estimate:
    share, others = float(counts[place] / counts.sum()), len(counts) - 1
    slope = math.sqrt((1 - share) ** 2 + others * share**2) / counts.sum()
    return estimate(share, noise * slope, 0, 1)


def _figures(
    column: Column, number: _Number | None, group: int, counts: Floats, noise: float, floor: int
) -> Figures:
    """`counts` are the group's sums from `_main_part`, with the blanks last. Without noise, nothing
    is shown of fewer than `floor` persons."""
    fewest, present = max(floor, _DEVIATIONS * noise * math.sqrt(len(counts))), counts[:-1]
    if counts.sum() < fewest:
        return Figures()
    rare = (counts > 0) & (counts < floor) & (not noise)
    few = rare[-1] or (not noise and 0 < present.sum() < floor)
    blanks = None if few else _share(counts, -1, noise)
    shown = present if number else present * ~rare[:-1]
    if shown.sum() < fewest:
        return Figures(blanks)
    if number:
        quartiles = (
            number.quartiles[-1][group - 1] if group else number.quartiles[0][0]
        ).estimates()
        # A quarter of the rows lie beyond each of the outer quartiles.
        least = max(0, quartiles[2].low - quartiles[0].high) / math.sqrt(8) if quartiles else 0
        if not number.range.known:
            return Figures(blanks, quartiles=quartiles)
        return Figures(blanks, *number.range.moments(present, noise, least), quartiles)
    if not column.levels:
        return Figures(blanks)
    # Mostly no row has an unlisted level, and its noise would keep the others from adding up.
    listed = shown if shown[-1] > _UNLISTED * noise else shown[:-1]
    shares = [_share(listed, level, noise) for level in range(len(column.levels))]
    shares.append(_share(shown, -1, noise))
    return Figures(blanks, shares=tuple(None if rare[i] else one for i, one in enumerate(shares)))
