"""The client's reader of text. Each line is read on its own, by a dialect that the owner states.

Claim: a line of any bytes below the header adds at most one row, changes no other, and raises
nothing. Only a line feed ends a line. A line is dropped if it is too long, if it holds a carriage
return before its end, or if it leaves a quote open, so the parser is in the same state at the
start of every line. It drops a line with another number of cells. Bytes that do not decode are
spelt out, within their cell.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow.compute as pc

from fedxai_core import limits
from fedxai_core.errors import require
from fedxai_core.schema import fold
from fedxai_core.tables.arrow import parse_text, split_lines
from fedxai_core.tables.catalogue import Dialect

LONGEST_LINE = 2**20


class Lines:
    """The named columns of a file, in blocks. `dropped` counts the lines that were no row."""

    def __init__(self, file: IO[bytes], dialect: Dialect, names: Sequence[str]) -> None:
        self._file, self._encoding = file, dialect.encoding
        self._separator = "\t" if dialect.separator == "tab" else dialect.separator
        self.dropped = 0
        header = self._header(dialect)
        self._width = len(header)
        for name in names:
            count = header.count(fold(name))
            require(count, f"the data has no column {name!r}")
            require(count == 1, f"the data has the column {name!r} twice")
        self._places = [header.index(fold(name)) for name in names]
        separator = f"\\x{ord(self._separator):02x}"
        cell = rf'(?:"(?:[^"\r]|"")*"[^"\r{separator}]*|[^"\r{separator}][^\r{separator}]*|)'
        self._closed = rf"^{cell}(?:{separator}{cell})*$"

    def _header(self, dialect: Dialect) -> list[str]:
        if dialect.width:
            limits.check(dialect.width, limits.COLUMNS, "columns")
            return [f"column{place + 1}" for place in range(dialect.width)]
        lines = [self._file.readline(LONGEST_LINE) for _ in range(dialect.header)]
        require(lines[-1], f"there is no line {dialect.header} for the header")
        line = lines[-1].decode(self._encoding, "backslashreplace").lstrip("\ufeff").rstrip("\r\n")
        require(
            all(len(line) < LONGEST_LINE for line in lines) and not re.search("[\r\0]", line),
            "its header is not a line of text: rewrite the file with `fedxai data convert`",
        )
        names = next(csv.reader([line[: csv.field_size_limit()]], delimiter=self._separator))
        limits.check(len(names), limits.COLUMNS, "columns")
        return list(map(fold, names))

    def __iter__(self) -> Iterator[list[Any]]:
        wanted = sorted(set(self._places))
        for block in self._blocks():
            text = block.decode(self._encoding, "backslashreplace").encode()
            table = parse_text(self._sound(text), self._separator, self._width, wanted, self._drop)
            yield [table[str(place)] for place in self._places]

    def _drop(self, row: Any) -> str:
        self.dropped += bool(row.text.strip(f"{self._separator} \x1a"))
        return "skip"

    def _blocks(self) -> Iterator[bytes]:
        """Whole lines. Only a block's last line can be too long, and it is never held whole."""
        while block := self._file.read(LONGEST_LINE):
            block += self._file.readline(LONGEST_LINE + 1)
            start = block.rfind(b"\n", 0, -1) + 1
            if len(block) - start - block.endswith(b"\n") >= LONGEST_LINE:
                self.dropped += 1
                rest, block = block, block[:start]
                while rest and not rest.endswith(b"\n"):
                    rest = self._file.readline(LONGEST_LINE)
            yield block

    def _sound(self, text: bytes) -> bytes:
        """Without the lines that could run into the next, or pass for two."""
        text = (text + b"\n").replace(b"\r\n", b"\n") if b"\r" in text else text
        if b'"' not in text and b"\r" not in text:
            return text
        lines = split_lines(text)
        closed = lines.filter(pc.match_substring_regex(lines, self._closed))
        self.dropped += len(lines) - len(closed)
        return text if len(closed) == len(lines) else b"\n".join(closed.to_pylist())
