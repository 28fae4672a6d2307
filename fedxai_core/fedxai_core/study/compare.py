"""A site's own rows against a released summary: are they in the same units, and spelt alike?

The summary holds the site's own rows too, as a part w of all. So at the overall quartile of rank p,
where this site's distribution function is F, that of the other sites is G = (p - w F) / (1 - w).

Sites differ honestly, even threefold, but then their values still overlap. So a number is flagged
only if its median is some factor from the others', and the overall median lies far out among the
site's values: the smaller the factor, the further out. A large site in other units drags the
overall median away from the honest ones too, but G shows that those have company.
"""

import math
from collections.abc import Iterator

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.explain.blocks import Grid, Section
from fedxai_core.formats import figure, plural
from fedxai_core.model.file import Estimate
from fedxai_core.schema import Column, fold, sources_of
from fedxai_core.study.document import Document, Record, cells_of
from fedxai_core.study.summary import Figures, Summary, figure_text
from fedxai_core.tables.findings import reading
from fedxai_core.tables.table import Table

# Pairs of a factor, and the most of the site's values that may lie beyond the overall median.
_APART = ((1.6, 0.01), (2.0, 0.02), (4.5, 0.1), (6.0, 0.25), (20.0, 0.4))
# Beyond the overall quartile on its side, a site has company if G is this part of F.
_COMPANY = 0.15
# A site's own rows are taken to shrink the logarithm of its factor by no more than this.
_MOST_DRAG = 2
_RANKS = np.array([0.25, 0.5, 0.75])
# Where the median is no measure of size, the spreads must differ by this factor.
_SPREADS_APART = 8.0
_FEWEST_VALUES = 20
# Of a column's cells: the part that must be unreadable, or a level, to count.
_MANY = 0.1


class Line(Value, frozen=True):
    """One figure: `here` at this site, and `overall` as it was released."""

    column: Column
    statistic: str
    level: str
    here: float | None
    overall: Estimate | None


class Comparison(Document, frozen=True, kw_only=True):
    """`flags` say, by column, what looks wrong. `unchecked` columns had too few values to tell."""

    rows: int
    flags: dict[str, str]
    unchecked: tuple[str, ...]
    lines: tuple[Line, ...]

    def records(self) -> list[Record]:
        return [
            {"column": line.column.name, "statistic": line.statistic, "level": line.level}
            | {"here": line.here, **cells_of(line.overall)}
            | {"flag": self.flags.get(line.column.name, "")}
            for line in self.lines
        ]

    def sections(self) -> list[Section]:
        rows: list[tuple[str, ...]] = [("", "here", "all sites", "")]
        for line in self.lines:
            column, statistic = line.column, line.statistic
            usual = statistic == "median" or line.level in column.levels
            if usual or (statistic in ("share", "blanks") and line.here):
                label = f"is {line.level}" if line.level else f"({statistic})"
                here = None if line.here is None else Estimate(line.here, line.here, line.here)
                texts = (figure_text(column, statistic, one) for one in (here, line.overall))
                rows.append((f"{column.name} {label}", *texts, "<-" * (column.name in self.flags)))
        found = [f"{name}: {text}." for name, text in self.flags.items()]
        found = found or ["No column looks to be in other units, or spelt in another way."]
        if self.unchecked:
            found.append(f"Too few values to tell: {', '.join(self.unchecked)}.")
        title = f"{plural(self.rows, 'row')} against the summary"
        return [Section(title, [Grid(rows, "<>><")]), Section("Findings", found)]


def compare_rows(table: Table, summary: Summary, repeats: float = 1.0) -> Comparison:
    """`table` has the columns that `summary` describes, and only rows that pass its filter.
    A person has `repeats` of them."""
    columns = summary.schema.inputs
    table.require_for_owner([source.name for source in sources_of(columns)])
    lines, flags, unchecked = [], {}, []
    for column, overall in zip(columns, summary.groups[0].columns, strict=True):
        values = table.read(column)
        known = values[~np.isnan(values)]
        own = _own_figures(column, known, len(values))
        for (statistic, level, found), here in zip(overall.named(column), own, strict=True):
            lines.append(Line(column, statistic, level, here, found))
        flag = next(_unreadable(table, column), None)
        if len(known) < _FEWEST_VALUES or not (overall.quartiles or overall.shares):
            unchecked += [] if flag else [column.name]
        elif not flag and not column.date:
            present = summary.groups[0].rows.value * (1 - getattr(overall.blanks, "value", 0))
            part = min(len(known) / repeats / max(present, 1), 0.9)
            flag = (
                _spelling(column, known, overall) if column.levels else _units(known, part, overall)
            )
        if flag:
            flags[column.name] = flag
    return Comparison(rows=len(table), flags=flags, unchecked=tuple(unchecked), lines=tuple(lines))


def _own_figures(column: Column, known: Floats, rows: int) -> list[float | None]:
    """In the order of `Figures.named`."""
    count, blanks = len(column.levels) + 1 if column.levels else 5, 1 - len(known) / max(rows, 1)
    if not len(known):
        return [*[None] * count, blanks]
    if column.levels:
        return [*(np.bincount(known.astype(int), minlength=count) / len(known)).tolist(), blanks]
    quartiles = np.quantile(known, _RANKS, method="inverted_cdf").tolist()
    return [float(known.mean()), float(known.std()), *quartiles, blanks]


def _unreadable(table: Table, column: Column) -> Iterator[str]:
    for source in column.sources:
        seen = reading(table, source)
        if seen.strange > _MANY * len(table):
            listed = (
                f"one of {', '.join(source.levels[:10])}" if source.levels else f"a {source.kind}"
            )
            yield (
                f"{seen.strange / len(table):.0%} of the cells of {source.name}, such as "
                f"{seen.example!r}, are not {listed}. Map them with `spellings` or `missing` in "
                "the catalogue"
            )


def _spelling(column: Column, known: Floats, overall: Figures) -> str | None:
    """Two catalogues may each list their own spelling. Then the site has "M" and never "male"."""
    own = np.bincount(known.astype(int), minlength=len(column.levels)) / len(known)
    shares = list(zip(column.levels, own, overall.shares, strict=False))
    absent = [
        level for level, here, found in shares if not here and found and found.low > _MANY / 2
    ]
    for level in (level for level, here, _ in shares if here > _MANY):
        for other in absent:
            short, long = sorted((fold(level), fold(other)), key=len)
            if short.isalpha() and long.isalpha() and long.startswith(short):
                return (
                    f"this site has {level!r} and never {other!r}, which others have. If they mean "
                    "the same, map one with `spellings` in the catalogue"
                )
    return None


def _units(known: Floats, part: float, overall: Figures) -> str | None:
    """The site has this `part` of all values."""
    assert overall.quartiles is not None
    lower, middle, upper = overall.quartiles
    first, median, third = np.quantile(known, _RANKS).tolist()
    advice = "If that is another unit, convert it with `factor` in the catalogue"
    if first * third >= 0 and median * middle.value > 0:
        sign = 1 if median > 0 else -1
        quartiles = sign * np.array([one.value for one in overall.quartiles[::sign]])
        factor = _factor(sign * known, part, quartiles)
        text = f"the values here are about {figure(factor, 2)} times those of the other sites"
        return f"{text}. {advice}" if factor != 1 else None
    # Around 0, or mostly 0. One site's large values widen the overall range of the middle half, so
    # only the half of it that is the narrower is taken for too wide.
    widest = upper.high - lower.low
    narrowest = 2 * min(upper.low - middle.high, middle.low - lower.high)
    own = third - first
    if widest > 0 and own > 0 and not narrowest / _SPREADS_APART <= own <= widest * _SPREADS_APART:
        ratio = own / ((upper.value - lower.value) or math.inf)
        return f"the spread here is {figure(ratio, 3)} times that of all sites. {advice}"
    return None


def _factor(known: Floats, part: float, quartiles: Floats) -> float:
    """The site's median over the others', or 1 if the site is not plainly apart from them. Both its
    median and the overall one are positive."""
    first, median, third = np.quantile(known, _RANKS).tolist()
    own = np.array([(known < q).mean() + (known == q).mean() / 2 for q in quartiles])
    others = np.maximum.accumulate(((_RANKS - part * own) / (1 - part)).clip(0, 1))
    positive = quartiles > 0
    factor = median / math.exp(np.interp(0.5, others[positive], np.log(quartiles[positive])))
    high = median > quartiles[1]
    outer, company = (1 - own[2], 1 - others[2]) if high else (own[0], others[0])
    dragged = quartiles[2] * first > 1.5 * quartiles[0] * third
    if dragged and outer < 0.9 and company > _COMPANY * outer:
        return 1.0
    # Of the others, half may be one site in other units, so their median counts only so far.
    overall = max(median / quartiles[1], quartiles[1] / median)
    apart = min(max(factor, 1 / factor), overall**_MOST_DRAG)
    beyond = own[1] if high else 1 - own[1]
    return factor if any(apart >= least and beyond <= most for least, most in _APART) else 1.0
