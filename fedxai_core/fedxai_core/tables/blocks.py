"""The rows below a CSV header, parsed by Arrow one block at a time.

Arrow's own streaming reader is not used. It reads far ahead on threads that outlive it, and
those abort a process that exits soon after.
"""

import bisect
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from fedxai_core.errors import require
from fedxai_core.formats import plural
from fedxai_core.tables.arrow import add_array, is_exact, multiline
from fedxai_core.tables.layout import Grid
from fedxai_core.tables.numbers import is_number

# A block is this many characters, and the rest of the row in which they end.
BLOCK = 2**20


def read_line(text: TextIO) -> str:
    line = text.readline(BLOCK + 1)
    require(len(line) <= BLOCK, f"a line is over the limit of {BLOCK:,} characters")
    return line


class Body:
    """Reads into `grid`. `line` is the number of lines that came before."""

    def __init__(self, grid: Grid, separator: str, line: int, skip_ragged: bool) -> None:
        self._grid, self._separator = grid, separator
        self._line, self._skip_ragged = line, skip_ragged
        self._ragged: list[int] = []
        # Stops before a row that leaves a quote open. A quote inside a cell is a plain character.
        plain = rf'[^"\n]++|(?<=[^\n{re.escape(separator)}])"'
        self._whole_rows = re.compile(rf'(?:(?:{plain}|"(?:[^"]++|"")*+")*+(?:\n|\Z))*+')

    def read(self, start: str, text: TextIO) -> None:
        """`start` is the whole lines that were already taken from `text`."""
        for block in self._blocks(start, text):
            self._add(block.encode())
        if self._ragged:
            count = plural(len(self._ragged), "ragged line")
            self._grid.notes.append(f"left out {count}, from line {self._ragged[0]} on")

    def _blocks(self, start: str, text: TextIO) -> Iterator[str]:
        rest = ""
        for fresh in chain([start], iter(lambda: text.read(BLOCK) + read_line(text), "")):
            block = rest + fresh
            match = self._whole_rows.match(block) if '"' in block else None
            if end := match.end() if match else len(block):
                yield block[:end]
            if len(rest := block[end:]) > BLOCK:
                break
        require(not rest, f"line {self._line + 1} opens a quote that is never closed")

    def _add(self, block: bytes) -> None:
        columns, passed_over = self._as_numbers(block) or self._parse(block, set())
        width = len(columns)
        for row in passed_over:
            if row.text.strip(f"{self._separator} \t\x1a,;"):
                self._ragged.append(self._line + row.number)
                require(
                    self._skip_ragged,
                    f"line {self._ragged[0]} has {plural(row.actual_columns, 'cell')} and not "
                    f"{width}: mend it, set separator or header if they were misjudged, or set "
                    "skipRagged (--skip-ragged) to leave such lines out",
                )
        gaps = [row.number - 1 - earlier for earlier, row in enumerate(passed_over)]

        def line_of(row: int) -> int:
            return self._line + 1 + row + bisect.bisect_right(gaps, row)

        for builder, values in zip(self._grid.builders, columns, strict=True):
            for row, cell in multiline(values):
                # Between two stray quotes, whole rows would vanish into one cell.
                cells = cell.split("\n")[1].split(self._separator)
                swallowed = len(cells) == width and any(map(is_number, cells))
                require(not swallowed, f"line {line_of(row)} opens a quote that takes in a row")
            add_array(builder, values, line_of)
        self._line += len(columns[0]) + len(gaps)

    def _as_numbers(self, block: bytes) -> tuple[list[Any], list[Any]] | None:
        """A short cut to the same cells, for the columns that have held only numbers so far."""
        numeric = {n for n, builder in enumerate(self._grid.builders) if not builder.has_words}
        if self._grid.decimal.mark is None or not numeric:
            return None
        try:
            columns, passed_over = self._parse(block, numeric)
        except pa.ArrowInvalid:
            return None
        return (columns, passed_over) if all(is_exact(columns[n]) for n in numeric) else None

    def _parse(self, block: bytes, numeric: set[int]) -> tuple[list[Any], list[Any]]:
        """The columns, and the rows that have another number of cells."""
        places = range(len(self._grid.names))
        types = {str(n): pa.float64() if n in numeric else pa.string() for n in places}
        passed_over: list[Any] = []

        def pass_over(row: Any) -> str:
            passed_over.append(row)
            return "skip"

        # Arrow's threads must hold none of Python's memory.
        copy = pa.BufferOutputStream()
        copy.write(block)
        table = pyarrow.csv.read_csv(
            copy.getvalue(),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=list(types)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=pass_over,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                decimal_point=self._grid.decimal.mark,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return [pa.concat_arrays(column.chunks) for column in table.columns], passed_over
