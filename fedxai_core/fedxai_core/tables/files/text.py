"""Text as people save it, for the owner's own commands. A client reads by `lines` instead."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import plural
from fedxai_core.parallel import SPAN_ROWS, over_spans
from fedxai_core.tables.arrow import cells_of, containing, holds, marked_cells, parse_text
from fedxai_core.tables.cells import Cells
from fedxai_core.tables.files.arff import is_arff, read_arff
from fedxai_core.tables.files.layout import HEAD_LINES, assemble, filled, find_header, names_in
from fedxai_core.tables.numbers import MARKS, find_mark, is_number
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table

# On a tie the first wins: where a semicolon and a comma both fit, the comma marks decimals.
_SEPARATORS = "\t;|,"
_NOT_TEXT = "it is in no format that fedxai reads. If it is text, set encoding"


def read_text(data: bytes, source: str, options: ReadOptions, form: str = "text") -> Table:
    encoding = options.encoding or _encoding(data)
    data = _as_utf8(data, encoding)
    require(lines := _first_lines(data, options), "the file is empty")
    require("\0" not in lines[0], _NOT_TEXT)
    if is_arff(lines):
        return read_arff(data.decode(), source, options)
    shown = options.separator or _separator(lines)
    separator = "\t" if shown in ("tab", "space") else shown
    if shown == "space":
        # numpy puts a # before the names.
        texts = data.decode().removeprefix("# ").split("\n")
        data = "\n".join("\t".join(_between_spaces(text)) for text in texts).encode()
        lines = _first_lines(data, options)
    head, ends = zip(*_records(lines, separator), strict=True)
    header, unsure = find_header(head, options)
    if shown == "space" and header == 1 and _has_row_names(head):
        head = (["", *head[0]], *head[1:])
    width = _width(head[header - 1] if header else None, [r for r in head[header:] if filled(r)])
    names, above = names_in(head, header, width), ends[header - 1] if header else 0
    # A name may break over a few lines, but not over many.
    start = ends[header - 2] if header > 1 else 0
    require(above - start < 20, f"line {start + 1} opens a quote that takes in a row")
    body = memoryview(data)[len("".join(lines[:above]).encode()) :]
    columns, line_of, notes = _body(body, separator, width, above, options.skip_ragged)
    del body, data
    mark, doubt = options.decimal or MARKS[0], ""
    # Where no cell can hold a comma, there is nothing to find out.
    if not options.decimal and (separator == ";" or any(holds(c, b",") for c in columns.values())):
        marked = sorted(cell for column in columns.values() for cell in marked_cells(column))
        mark, doubt = find_mark(((line_of[row], cell) for row, cell in marked), separator != ";")
    dialect = {"format": form, "encoding": encoding, "separator": shown, "header": str(header)}

    def typed(places: slice) -> list[Cells]:
        # Each column's text is let go as soon as it is read.
        return [cells_of(columns.pop(place), mark) for place in range(width)[places]]

    span = 1 if len(line_of) > SPAN_ROWS else width
    cells = [column for part in over_spans(typed, width, span) for column in part]
    dialect["decimal"] = mark
    return assemble(names, cells, source, dialect, options, notes, [unsure, doubt])


def _encoding(data: bytes) -> str:
    known = ["utf_16", "cp1252"]
    with suppress(UnicodeError):
        if data.isascii() or data.decode():
            return "utf-8"
    match = charset_normalizer.from_bytes(data, cp_isolation=known, threshold=math.inf).best()
    if match is None:
        raise FedxaiError(_NOT_TEXT)
    # One stray byte must not change how the accents in all other rows are read.
    require(
        match.encoding != "cp1252" or data.decode(errors="ignore").isascii(),
        "only a part of it is UTF-8: save it again as UTF-8, or set encoding",
    )
    return match.encoding.replace("_", "-")


def _as_utf8(data: bytes, encoding: str) -> bytes:
    """With a line feed at the end of each line, and no byte-order mark."""
    try:
        if encoding != "utf-8" or not data.isascii():
            data = data.decode(encoding).lstrip("\ufeff").encode()
    except LookupError:
        raise FedxaiError(f"encoding {encoding!r} is not known: try utf-8 or cp1252") from None
    except UnicodeError:
        raise FedxaiError(f"it is not all {encoding} text: set encoding") from None
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _first_lines(data: bytes, options: ReadOptions) -> list[str]:
    lines = io.BytesIO(data[: 2**22]).readlines()[: HEAD_LINES + (options.header or 0)]
    return [line.decode(errors="ignore") for line in lines]


def _separator(lines: Sequence[str]) -> str:
    """What most of five groups of lines show, so that no one line decides. They are the later
    lines, since a title may stand above the header."""
    lines = [line for line in lines if line.strip()] or [""]
    later = lines[len(lines) // 2 :][:50]
    groups = min(5, max(1, len(later) // 3))
    votes = [_sniff(later[start::groups], lines[:3]) for start in range(groups)]
    return max([*_SEPARATORS, "space", ""], key=votes.count) or "\t"


def _sniff(lines: Sequence[str], top: Sequence[str]) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    for sample in ("".join(lines), lines[0], lines[-1]):
        with suppress(csv.Error):
            return sniffer.sniff(sample[: 2**16], _SEPARATORS).delimiter
    rows = list(map(_between_spaces, lines))
    aligned = all(len(row) > 1 for row in rows) and any(map(is_number, rows[0]))
    widths = {len(row) - named for row in rows for named in (0, 1)} - {1}
    return "space" if aligned and any(len(_between_spaces(t)) in widths for t in top) else ""


def _between_spaces(line: str) -> list[str]:
    return re.findall(r'"[^"]*"|\S+', line)


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each record's cells and last line. A cell too long for `csv` ends the look ahead."""
    reader = csv.reader(lines, delimiter=separator)
    try:
        for cells in reader:
            yield cells, reader.line_num
    except csv.Error:
        yield [], reader.line_num


def _has_row_names(head: Sequence[Sequence[str]]) -> bool:
    """R and pandas start each aligned row with its name, which the header leaves out."""
    rows = [row for row in head[1:] if row]
    longer = all(len(row) == len(head[0]) + 1 for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows) > 1


def _width(names: Sequence[str] | None, body: Sequence[Sequence[str]]) -> int:
    """The header's width, unless it and the rows differ only by empty cells at the end."""
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else len(names or [""])
    if names is None:
        return usual
    beyond = [names[usual:], *(row[len(names) :] for row in body if len(row) == usual)]
    return len(names) if any(map(filled, beyond)) else usual


def _body(
    body: memoryview, separator: str, width: int, above: int, skip_ragged: bool
) -> tuple[dict[int, Any], Any, list[str]]:
    """The columns as Arrow's strings, each row's line, and notes."""
    passed: list[Any] = []

    def pass_over(row: Any) -> str:
        passed.append(row)
        return "skip"

    try:
        table = parse_text(body, separator, width, range(width), pass_over)
    except pa.ArrowInvalid:
        raise FedxaiError("it opens a quote that is never closed") from None
    last = above + len(table) + len(passed)
    line_of = np.delete(np.arange(above + 1, last + 1), [row.number - 2 for row in passed])
    closed = len(table) and line_of[-1] == last and not any(table[-1:].to_pylist()[0].values())
    require(closed, f"line {last} opens a quote that is never closed")
    ragged = [row for row in passed if row.text.strip(f"{separator} \t\x1a,;")]
    broken = [(above + row.number - 1, row.text) for row in ragged if "\n" in row.text]
    broken += [(line_of[at], cell) for c in table.columns for at, cell in containing(c, "\n")]
    for line, text in broken:
        # Between two stray quotes, whole rows would vanish into one cell.
        cells = text.split("\n")[1].split(separator)
        swallowed = len(cells) == width and any(map(is_number, cells))
        require(not swallowed, f"line {line} opens a quote that takes in a row")
    if not ragged:
        return dict(enumerate(table.columns)), line_of, []
    first = above + ragged[0].number - 1
    require(
        skip_ragged,
        f"line {first} has {plural(ragged[0].actual_columns, 'cell')} and not {width}: mend it, "
        "set separator or header if they were misjudged, or leave such lines out with "
        "--skip-ragged",
    )
    count = plural(len(ragged), "ragged line")
    return dict(enumerate(table.columns)), line_of, [f"left out {count}, from line {first} on"]
