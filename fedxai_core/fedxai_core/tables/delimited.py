"""CSV and its relatives: the encoding, the separator and the header."""

import csv
import io
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO, TextIO

import charset_normalizer
import numpy as np

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.tables.blocks import BLOCK, Body, read_line
from fedxai_core.tables.layout import HEAD_LINES, Grid, filled, find_header
from fedxai_core.tables.numbers import DecimalMark
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table

# On a tie the first wins: where a semicolon and a comma both fit, the comma marks decimals.
_SEPARATORS = "\t;|,"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_TEXT = "it is not Excel, Parquet, or text in UTF-8, UTF-16 or Windows-1252: set encoding"


def read_delimited(file: BinaryIO, source: str, options: ReadOptions) -> Table:
    most_rows = _count_lines(file) + 1
    encoding = options.encoding or _encoding(file)
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding)
    except LookupError:
        raise FedxaiError(f"encoding {encoding!r} is not known: try utf-8 or cp1252") from None
    try:
        with text:
            grid, dialect = _read(text, most_rows, options)
    except UnicodeError:
        raise FedxaiError(f"it is not all {encoding} text: set encoding") from None
    return grid.finish(source, {"format": "text", "encoding": encoding} | dialect, options)


def _read(text: TextIO, most_rows: int, options: ReadOptions) -> tuple[Grid, dict[str, str]]:
    lines = [read_line(text).lstrip("\ufeff")]
    require("\0" not in lines[0], _NOT_TEXT)
    count = HEAD_LINES + (options.header or 0)
    lines += itertools.islice(iter(partial(read_line, text), ""), count)
    given = "\t" if options.separator == "tab" else options.separator
    separator = given or max(_SEPARATORS, key=partial(_fit, lines))
    head, ends = zip(*_records(lines, separator), strict=True)
    header = find_header(head, options)
    names = head[header - 1] if header else None
    width = _width(names, [row for row in head[header:] if filled(row)])
    grid = Grid(
        names, width, most_rows, DecimalMark(options.decimal, point_is_usual=separator != ";")
    )
    above = ends[header - 1] if header else 0
    Body(grid, separator, above, options.skip_ragged).read("".join(lines[above:]), text)
    return grid, {"separator": separator, "header": str(header)}


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    """The file from its start, cut after line ends."""
    file.seek(0)
    return iter(lambda: file.read(BLOCK) + file.readline(BLOCK), b"")


def _count_lines(file: BinaryIO) -> int:
    """It takes a fraction of the time of reading them and no memory, so a refusal is quick."""
    lines = 0
    for block in _blocks(file):
        end = ord("\n" if b"\n" in block else "\r")
        lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == end))
        fits = lines <= limits.ROWS + 10 * HEAD_LINES
        require(fits, f"it has more lines than the limit of {limits.ROWS:,} rows")
    return lines


def _encoding(file: BinaryIO) -> str:
    sample = next(itertools.filterfalse(bytes.isascii, _blocks(file)), b"")
    # In UTF-16, a cut after a line feed can leave half a character.
    sample += bytes(len(sample) % 2)
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    possible = [name for match in matches for name in match.could_be_from_charset]
    require(possible, _NOT_TEXT)
    encoding = min(possible, key=_ENCODINGS.index)
    # One stray byte must not change how the accents in all other rows are read.
    require(
        encoding != "cp1252" or all(b.decode(errors="ignore").isascii() for b in _blocks(file)),
        "only a part of it is UTF-8: save it again as UTF-8, or set encoding",
    )
    return encoding.replace("_", "-")


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each record's cells and last line. A cell too long for `csv` ends the look ahead."""
    reader = csv.reader(lines, delimiter=separator)
    try:
        for cells in reader:
            yield cells, reader.line_num
    except csv.Error:
        yield [], reader.line_num


def _fit(lines: Sequence[str], separator: str) -> int:
    """How many lines it splits into the same number of cells. One line alone proves nothing."""
    widths = Counter(len(cells) for cells, _ in _records(lines, separator) if filled(cells))
    count = max((count for width, count in widths.items() if width > 1), default=0)
    return count if count > 1 or not widths[1] else 0


def _width(names: Sequence[str] | None, body: Sequence[Sequence[str]]) -> int:
    """The header's width, unless it and the rows differ only by empty cells at the end."""
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else len(names or [""])
    if names is None:
        return usual
    beyond = [names[usual:], *(row[len(names) :] for row in body if len(row) == usual)]
    return len(names) if any(map(filled, beyond)) else usual
