"""Where the table is in a grid of cells: its header, its columns and its last row."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest

import numpy as np

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import plural
from fedxai_core.schema import fold
from fedxai_core.tables.cells import MISSING_WORDS, Cells, Indices, tidy
from fedxai_core.tables.numbers import LIMIT, is_number
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table, with_date_order

# How many lines are looked at for the separator and the header.
HEAD_LINES = 200

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?")


def filled(row: Sequence[str]) -> int:
    return sum(bool(tidy(cell)) for cell in row)


def find_header(head: Sequence[Sequence[str]], options: ReadOptions) -> tuple[int, str]:
    """The header's line, counted from 1: the fullest line above the first that holds data. With it
    comes a doubt, if that line could be a row under another header."""
    if options.header is not None:
        require(options.header <= len(head), f"there is no line {options.header} for the header")
        return options.header, ""
    counts = [filled(row) for row in head]
    require(any(counts), "the file is empty")
    usual = sorted(filter(None, counts))[sum(map(bool, counts)) // 2]
    above: list[int] = []
    wide = [place for place, count in enumerate(counts) if count > usual / 2]
    for place in wide:
        if not (numbers := [cell for cell in head[place] if _is_value(cell)]):
            above.append(place)
        elif above:
            break
        # A line such as "Year,2024" may still stand above a wider header.
        elif counts[place] >= usual or place == wide[-1]:
            raise FedxaiError(
                f"line {place + 1} holds the number {tidy(numbers[0])!r} where column names are "
                "expected: set header to the line of the names, or to 0 if there is none"
            )
    # A column of row names has no name of its own.
    line = max(above, key=lambda place: filled(head[place][1:])) + 1
    if line == above[0] + 1:
        return line, ""
    return line, f"the column names could be in line {line} or {above[0] + 1}: set header to one"


def _is_value(cell: str) -> bool:
    """A column may be named >65."""
    return is_number(cell) and not LIMIT.match(cell)


def names_in(head: Sequence[Sequence[str]], header: int, width: int) -> list[str]:
    """Where names repeat, each takes the heading above it, which spans the cells to its right."""
    limits.check(width, limits.COLUMNS, "columns")
    if not header:
        return [f"column{place + 1}" for place in range(width)]
    names = [tidy(name) for name in [*head[header - 1], *[""] * width][:width]]
    keys = list(map(fold, names))
    if header == 1 or len(set(keys) - {""}) == filled(keys):
        return names
    above = [tidy(cell) for cell, _ in zip_longest(head[header - 2], names, fillvalue="")]
    headings: Iterator[str] = accumulate(above, lambda left, own: own or left)
    joined = [
        f"{heading} {name}".strip() if name and keys.count(fold(name)) > 1 else name or own
        for name, own, heading in zip(names, above, headings, strict=False)
    ]
    return joined if len(set(map(fold, joined)) - {""}) == filled(joined) else names


def assemble(
    names: Sequence[str],
    columns: Sequence[Cells],
    source: str,
    dialect: dict[str, str],
    options: ReadOptions,
    notes: Sequence[str] = (),
    doubts: Sequence[str] = (),
) -> Table:
    """The table in these columns, without empty rows, the footer, and columns with no name."""
    require(columns, "it has no column of numbers or text")
    notes = list(notes)
    rows = np.flatnonzero(~np.logical_and.reduce([cells.blank for cells in columns]))
    if len(rows) and (between := rows[-1] + 1 - len(rows)):
        notes.append(f"left out {plural(between, 'empty row')}")
    # Only people put totals under a table, and they do so below a header.
    if options.footer is None and len(rows) > 1 and "header" in dialect:
        _refuse_total(columns, rows[-1])
    if len(rows) > 5 and "header" in dialect and _are_units(columns, rows[0], rows[1:1000]):
        rows = rows[1:]
        notes.append("left out the row below the header, which holds units and no values")
    rows = rows[: max(0, len(rows) - (options.footer or 0))]
    limits.check(len(rows), limits.ROWS, "rows")
    which = slice(len(rows)) if not len(rows) or rows[-1] + 1 == len(rows) else rows
    columns, doubt = with_date_order([cells[which] for cells in columns], options.dates)
    if columns[0].dates:
        dialect = dialect | {"dates": columns[0].dates}
    named: dict[str, Cells] = {}
    places: dict[str, int] = {}
    for place, (name, cells) in enumerate(zip(map(tidy, names), columns, strict=True)):
        first = places.setdefault(fold(name), place)
        if not name:
            if not cells.blank.all():
                notes.append(f"left out column {place + 1}, which has no name")
        elif first == place:
            named[name] = cells
        else:
            require(
                np.array_equal(cells.labels(), columns[first].labels()),
                f"columns {first + 1} and {place + 1} differ, but both are named {name!r}: "
                "rename one",
            )
            notes.append(f"left out column {place + 1}, a second copy of {name!r}")
    return Table(named, source, dialect, notes, [*doubts, doubt])


def _are_units(columns: Sequence[Cells], first: int, others: Indices) -> bool:
    """Whether a row has no value like those below it, and words above most columns of numbers."""
    units, others_filled = [], False
    for cells in columns:
        text, below = cells.text(first), cells[others]
        word = text == "-" or bool(text and not MISSING_WORDS.fullmatch(fold(text)))
        if is_number(text) or (word and cells.codes[first] in below.codes):
            return False
        if np.isfinite(below.numbers).sum() > (~below.blank).sum() / 2:
            units.append(word)
        else:
            others_filled |= word
    return sum(units) >= max(1 + (others_filled or len(columns) == 1), len(units) / 2)


def _refuse_total(columns: Sequence[Cells], last: int) -> None:
    """A row of totals would be learned from as one very large row."""
    cells = next(cells for cells in columns if cells.text(last))
    if _TOTAL.fullmatch(fold(cells.text(last))) and (cells.codes == cells.codes[last]).sum() == 1:
        raise FedxaiError(
            f"the last line starts with {cells.text(last)!r}, like a row of totals: "
            "set footer to 1 to leave it out, or to 0 to keep it"
        )
