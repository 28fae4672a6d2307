"""A study's "Table 1": what `job describe` releases."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.explain.blocks import Grid, Section
from fedxai_core.explain.wording import level_names, value_text
from fedxai_core.formats import figure
from fedxai_core.model.file import Estimate
from fedxai_core.schema import Column
from fedxai_core.study.document import Record, Release, cells_of, estimate_text
from fedxai_core.tables.dates import spell_date

_MOMENTS = ("mean", "deviation")
_QUARTILES = ("lower quartile", "median", "upper quartile")


class Figures(Value, frozen=True, omit_defaults=True):
    """One column in one group. `blanks` is a share of the group's rows, and all else is of the rows
    that have a value. `shares` are those of each level and then of "other". None is not known."""

    blanks: Estimate | None = None
    mean: Estimate | None = None
    deviation: Estimate | None = None
    quartiles: tuple[Estimate, Estimate, Estimate] | None = None
    shares: tuple[Estimate | None, ...] = ()

    def named(self, column: Column) -> Iterator[tuple[str, str, Estimate | None]]:
        """Each figure, after its statistic and any level."""
        if column.levels:
            for place, level in enumerate(level_names(column)[:-1]):
                yield "share", level, self.shares[place] if self.shares else None
        else:
            yield from zip(_MOMENTS, ("", ""), (self.mean, self.deviation), strict=True)
            for place, name in enumerate(_QUARTILES):
                yield name, "", self.quartiles[place] if self.quartiles else None
        yield "blanks", "", self.blanks


class Group(Value, frozen=True):
    """`rows` counts a person's rows as one. `columns` follow the inputs of the schema."""

    name: str
    rows: Estimate
    columns: tuple[Figures, ...]


class Summary(Release, frozen=True, kw_only=True):
    """The first of `groups` holds all rows. Each interval is the 95% interval of the noise. A mean
    and a deviation are of values clipped to their column's range in `clips`, if it has one."""

    task: ClassVar[str] = "describe"

    format: Literal["fedxai-summary"] = "fedxai-summary"
    version: Literal[1] = 1
    groups: tuple[Group, ...]
    clips: tuple[tuple[float, float] | None, ...] = ()

    def __post_init__(self) -> None:
        require(self.groups, "it has no group")
        require(len(self.clips) in (0, len(self.schema.inputs)), "it does not fit its schema")
        for group in self.groups:
            require(len(group.columns) == len(self.schema.inputs), "it does not fit its schema")
            for column, figures in zip(self.schema.inputs, group.columns, strict=True):
                fits = len(figures.shares) in (0, len(column.levels) + 1)
                require(fits, "it does not fit its schema")

    def records(self) -> list[Record]:
        found: list[Record] = []
        clips = dict(zip(self.schema.inputs, self.clips, strict=False))
        for group in self.groups:
            lines = [(None, "rows", "", group.rows)] + [
                (column, *named)
                for column, figures in zip(self.schema.inputs, group.columns, strict=True)
                for named in figures.named(column)
            ]
            for column, statistic, level, value in lines:
                labels = {"group": group.name, "column": column.name if column else ""}
                labels |= {"statistic": statistic, "level": level}
                clip = clips.get(column) if column and statistic in _MOMENTS else None
                ends = dict(zip(("clip_low", "clip_high"), clip or (None, None), strict=True))
                found.append({**labels, **cells_of(value), **ends})
        return found

    def sections(self) -> list[Section]:
        # The last subgroup, of blanks and unlisted levels, is mostly empty.
        last = self.groups[-1]
        groups = self.groups[: -1 if self.by and not any(f.blanks for f in last.columns) else None]
        rows = [["", *(g.name for g in groups)], ["rows", *(estimate_text(g.rows) for g in groups)]]
        for place, column in enumerate(self.schema.inputs):
            if column.name == self.by:
                continue
            for line in zip(*(g.columns[place].named(column) for g in groups), strict=True):
                statistic, level, overall = line[0]
                unlisted = level and level not in column.levels
                if not unlisted or (overall and overall.low > 0):
                    label = f"{column.name} is {level}" if level else f"{column.name}, {statistic}"
                    rows.append([label, *(figure_text(column, statistic, one[2]) for one in line)])
        margins = "Each margin is that of the noise, at 95%, without the sampling of rows."
        if self.privacy and self.privacy.epsilon is None:
            margins = "A quartile has a margin where a closer one would tell of too few persons."
        notes = [f"{margins} Shares are of the rows that have a value. A dash marks too few rows."]
        if ranges := [
            f"{column.name} {value_text(column, clip[0])} to {value_text(column, clip[1])}"
            for column, clip in zip(self.schema.inputs, self.clips, strict=False)
            if clip
        ]:
            notes.append(
                "Means and deviations are of values clipped to these ranges: "
                f"{'; '.join(ranges)}. The margins allow for rows a little beyond, but not for a "
                "few far ones, which the noise hides. Quartiles are not affected."
            )
        if self.privacy and self.privacy.unit == "person":
            notes.append("All the rows of one person together count as one.")
        return [Section("Table 1", [Grid(rows, "<" + ">" * len(groups))]), self._about(notes)]


def figure_text(column: Column, statistic: str, found: Estimate | None) -> str:
    if statistic in ("share", "blanks"):
        return estimate_text(found, 100, "%")
    if not (column.date and found):
        return estimate_text(found)
    if statistic == "deviation":
        return f"{estimate_text(found)} days"
    margin = round(max(found.high - found.value, found.value - found.low))
    return spell_date(round(found.value)) + f" +- {figure(margin)} days" * bool(margin)
