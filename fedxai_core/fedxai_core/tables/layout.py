"""Where the table is in a grid of cells: its header, its columns and its last row."""

import re
from collections.abc import Sequence

import numpy as np

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import plural
from fedxai_core.tables.cells import Cells, CellsBuilder, key, tidy
from fedxai_core.tables.numbers import DecimalMark, is_number
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table

# How many lines are looked at for the separator and the header.
HEAD_LINES = 200

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?")


def filled(row: Sequence[str]) -> int:
    return sum(bool(tidy(cell)) for cell in row)


def find_header(head: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """The header's line, counted from 1: the fullest line above the first that holds data."""
    if options.header is not None:
        require(options.header <= len(head), f"there is no line {options.header} for the header")
        return options.header
    counts = [filled(row) for row in head]
    require(any(counts), "the file is empty")
    usual = sorted(filter(None, counts))[sum(map(bool, counts)) // 2]
    wide = [place for place, count in enumerate(counts) if count > usual / 2]
    for place in wide:
        if not (numbers := [cell for cell in head[place] if is_number(cell)]):
            continue
        above = [before for before in wide if before < place]
        if above:
            return max(above, key=lambda before: counts[before]) + 1
        # A line such as "Year,2024" may still stand above a wider header.
        if counts[place] >= usual or place == wide[-1]:
            raise FedxaiError(
                f"line {place + 1} holds the number {tidy(numbers[0])!r} where column names are "
                "expected: set header to the line of the names, or to 0 if there is none"
            )
        wide = [after for after in wide if after > place]
    return max(wide, key=lambda place: counts[place]) + 1


class Grid:
    """The columns below a header, as a format's reader fills them."""

    def __init__(
        self, names: Sequence[str] | None, width: int, rows: int, decimal: DecimalMark
    ) -> None:
        limits.check(width, limits.COLUMNS, "columns")
        if names is None:
            names = [f"column{place + 1}" for place in range(width)]
        self.names = [tidy(name) for name in [*names, *[""] * width][:width]]
        self.decimal = decimal
        self.builders = [CellsBuilder(decimal, rows) for _ in self.names]
        self.notes: list[str] = []

    def finish(self, source: str, dialect: dict[str, str], options: ReadOptions) -> Table:
        mark = self.decimal.settle()
        columns = [builder.finish(mark) for builder in self.builders]
        self.builders.clear()
        empty = np.ones(len(columns[0]), bool)
        for cells in columns:
            empty &= cells.blank
        rows = np.flatnonzero(~empty)
        if len(rows) and (between := rows[-1] + 1 - len(rows)):
            self.notes.append(f"left out {plural(between, 'empty row')}")
        if options.footer is None and len(rows) > 1:
            _refuse_total(columns, rows[-1])
        rows = rows[: max(0, len(rows) - (options.footer or 0))]
        limits.check(len(rows), limits.ROWS, "rows")
        unbroken = not len(rows) or rows[-1] + 1 == len(rows)
        for place in range(len(columns)):
            columns[place] = columns[place][slice(len(rows)) if unbroken else rows]
        return Table(self._named(columns), source, dialect | {"decimal": mark}, self.notes)

    def _named(self, columns: Sequence[Cells]) -> dict[str, Cells]:
        named: dict[str, Cells] = {}
        places: dict[str, int] = {}
        for place, (name, cells) in enumerate(zip(self.names, columns, strict=True)):
            first = places.setdefault(key(name), place)
            if not name:
                if not cells.blank.all():
                    self.notes.append(f"left out column {place + 1}, which has no name")
            elif first == place:
                named[name] = cells
            else:
                require(
                    cells.equals(columns[first]),
                    f"columns {first + 1} and {place + 1} differ, but both are named {name!r}: "
                    "rename one",
                )
                self.notes.append(f"left out column {place + 1}, a second copy of {name!r}")
        return named


def _refuse_total(columns: Sequence[Cells], last: int) -> None:
    """A row of totals would be learned from as one very large row."""
    cells = next(cells for cells in columns if cells.text(last))
    if _TOTAL.fullmatch(key(cells.text(last))) and (cells.codes == cells.codes[last]).sum() == 1:
        raise FedxaiError(
            f"the last line starts with {cells.text(last)!r}, like a row of totals: "
            "set footer to 1 to leave it out, or to 0 to keep it"
        )
