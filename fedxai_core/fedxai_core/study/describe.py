"""The rounds of `job describe`.

Histograms first find where each number lies, as they do before training. Then come the counts,
the sums and squares within a range, and edges that close in on the quartiles.

The range matters most: the noise grows with it, and what lies beyond is clipped. Let a tail's last
visible part h lie at the distance d from the median, and a larger part r at the distance e. If the
tail goes on as a power law, then d (d / e)^k, with k = log(T) / log(r / h), leaves only h / T beyond.
That is far fewer rows than the noise's deviation, so clipping moves a sum by less than noise does.

A figure is a smooth function of noised counts c, and its deviation is s |gradient| for noise s.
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
from fedxai_core.study.quartiles import Quartiles
from fedxai_core.study.summary import Figures, Group, Summary

STEP = "describe"

# Of the job's budget: the first count, finding the numbers, and the first look at their ranks.
_COUNT_SHARE, _SURVEY_SHARE, _RANKS_SHARE = 0.01, 0.33, 0.12
# Against each other in the last round: the groups' sizes, a category, a number's sums and its ranks.
_SIZES, _LEVELS, _SUMS, _RANKS = 0.3, 0.6, 1.0, 0.7
# The rounds that close in on the quartiles, before the last.
_NOISED_ROUNDS, _EXACT_ROUNDS = 1, 3
_MOST_FIRST_EDGES = 24
# T in the equation above.
_THINNING = 8
# h in the equation above, in deviations of the noise.
_VISIBLE = 3
# A ratio is given once its divisor is this many deviations of its noise.
_DEVIATIONS = 4
# A value with this part of the rows gets a bin of its own.
_SHARED = 0.04
# For each of the terms of `Powers`, what it adds to the sums of t and of t^2.
_FIRST, _SECOND = np.array([0, 0.5, 1]), np.array([0.0, 0, 1])


class _Number:
    """One number's range, and its quartiles over all rows and then in each subgroup."""

    def __init__(
        self, place: int, column: Column, found: Histogram, by: Subgroups, rows: float, floor: int
    ) -> None:
        self.place, self._found = place, found
        self.low, self.high = _range(found, rows, column.bounds)
        self.cuts = [Subgroups(), by] if by.levels else [by]
        self.quartiles = [
            [Quartiles(self.low, self.high, floor) for _ in range(cut.count)] for cut in self.cuts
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
            line = with_points(np.array(edges), shared.tolist())
            parts.append(Bins(self.place, cut, np.tile(line, (cut.count, 1))))
        return parts

    def finer_bins(self) -> list[Bins]:
        parts = []
        for cut, each in zip(self.cuts, self.quartiles, strict=True):
            lines = [quartiles.finer() for quartiles in each]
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


def _range(
    found: Histogram, rows: float, bounds: tuple[float, float] | None
) -> tuple[float, float]:
    low, high = float(found.start[0]), float(found.end[-1])
    if found.noise:
        # A value that many rows share says nothing of how the tails go on.
        rest = found[~(found.points & (found.counts > found.total / 4))]
        rest = rest if rest.total else found
        last = min(0.15, _VISIBLE * found.noise / rest.total)
        inner = min(8 * last, math.sqrt(last / 3))
        power = min(1.5, math.log(_THINNING) / math.log(inner / last))
        middle, *others = rest.quantiles(np.array([0.5, last, inner, 1 - last, 1 - inner]))
        first, final = ((found.start + found.end) / 2)[[0, -1]].tolist()
        ends = [first, final]
        for outer, nearer in np.reshape(others, (2, 2)) - middle:
            growth = (outer / nearer) ** power if nearer else 2.0
            ends.append(float(middle + outer * min(max(growth, 1.1), 8)))
        low, high = min(ends), max(ends)
        if bounds and bounds[0] < high and low < bounds[1]:
            low, high = max(low, bounds[0]), min(high, bounds[1])
    return low, high if high > low else low + max(abs(low), 1e-3) * 1e-6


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
        index: _Number(index, columns[index], found, by, survey.rows, floor)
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
        yield from tabulate([p for n in numbers.values() for p in n.first_bins(each)], _RANKS_SHARE)
        left -= _RANKS_SHARE
        for _ in range((_NOISED_ROUNDS if noise else _EXACT_ROUNDS) - 1):
            yield from tabulate([p for n in numbers.values() for p in n.finer_bins()], 0)
    parts = [_main_part(i, column, numbers.get(i), by) for i, column in enumerate(columns)]
    ranks = [part for number in numbers.values() for part in number.finer_bins()]
    counted, *tables = yield from tabulate([sizes, *parts, *ranks], left)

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
    notes = tuple(
        f"Too few rows have a value for {columns[index].name!r} to find its size{hint}."
        for index in wanted
        if index not in numbers
    )
    by_name = "" if place is None else columns[place].name
    return Summary(
        schema=spec.schema, filter=spec.filter, by=by_name, notes=notes, groups=tuple(groups)
    )


def _main_part(place: int, column: Column, number: _Number | None, by: Subgroups) -> Bins | Powers:
    """A number that was not found still has its blanks counted."""
    if number:
        return Powers(place, by, number.low, number.high, _SUMS)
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
    """`counts` are the group's sums from `_main_part`, with the blanks last."""
    fewest, present = max(floor, _DEVIATIONS * noise * math.sqrt(len(counts))), counts[:-1]
    if counts.sum() < fewest:
        return Figures()
    # Without noise, nothing is shown of fewer than `floor` persons.
    rare = (counts > 0) & (counts < floor) & (not noise)
    blanks = (
        None if rare[-1] or 0 < present.sum() < floor * (not noise) else _share(counts, -1, noise)
    )
    if column.levels:
        shown = present * ~rare[:-1]
        if shown.sum() < fewest:
            return Figures(blanks)
        shares = (None if rare[i] else _share(shown, i, noise) for i in range(len(shown)))
        return Figures(blanks, shares=tuple(shares))
    if number is None or (rows := float(present.sum())) < fewest:
        return Figures(blanks)
    span, first, second = (
        number.high - number.low,
        present @ _FIRST / rows,
        present @ _SECOND / rows,
    )
    slope = (_FIRST - first) / rows
    mean = estimate(number.low + span * first, span * noise * float(np.linalg.norm(slope)))
    slope = (_SECOND - second) / rows - 2 * first * slope
    variance = estimate(second - first**2, noise * float(np.linalg.norm(slope)), 0)
    deviation = Estimate(
        *(float(span) * math.sqrt(v) for v in (variance.value, variance.low, variance.high))
    )
    quartiles = number.quartiles[-1][group - 1] if group else number.quartiles[0][0]
    return Figures(blanks, mean, deviation, quartiles.estimates())
