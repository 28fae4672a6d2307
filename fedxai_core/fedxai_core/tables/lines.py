"""The client's reader of text. Each line is read on its own, by a dialect that the owner states.

Claim: a line of any bytes below the header adds at most one row, changes no other, and raises
nothing. Only a line feed ends a line: a carriage return within one counts as a space. A line is
dropped if it is too long, if it leaves a quote open, or if it has another number of cells. Lines
are parsed together only where the parser finds one record in each, so it is in the same state at
the start of every line. Bytes that do not decode are spelt out, within their cell.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from fedxai_core import limits
from fedxai_core.errors import require
from fedxai_core.tables.arrow import parse_text
from fedxai_core.tables.catalogue import Dialect, places_of

LONGEST_LINE = 2**20
_PIECES_IN_A_BLOCK = 4


class Lines:
    """The named columns of a file, in blocks. `too_long` counts the lines left out of them."""

    def __init__(self, file: IO[bytes], dialect: Dialect, names: Sequence[str]) -> None:
        self._file, self._encoding = file, dialect.encoding
        self._separator = "\t" if dialect.separator == "tab" else dialect.separator
        self.too_long = 0
        header = self._header(dialect)
        self._width, self._places = len(header), places_of(names, header)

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
        return names

    def parse(self, block: bytes) -> tuple[list[Any], int]:
        """The named columns of one of the `blocks`, and how many of its lines were no row."""
        if not block.isascii():
            block = block.decode(self._encoding, "backslashreplace").encode()
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b" ")
        tables, dropped = self._records(block.removesuffix(b"\n"))
        table = pa.concat_tables(tables or self._records(b"")[0])
        return [table[str(place)] for place in self._places], dropped

    def _records(self, text: bytes) -> tuple[list[Any], int]:
        """Where an open quote has joined lines, each half is parsed apart, down to that line."""
        ragged: list[str] = []

        def skip(row: Any) -> str:
            ragged.append(row.text)
            return "skip"

        wanted = sorted(set(self._places))
        table = parse_text(text, self._separator, self._width, wanted, skip)
        if b'"' not in text or len(table) + len(ragged) == text.count(b"\n") + 2:
            return [table[:-1]], sum(bool(row.strip(f"{self._separator} \x1a")) for row in ragged)
        if (cut := max(text.rfind(b"\n", 0, len(text) // 2), text.find(b"\n"))) < 0:
            return [], 1
        (first, some), (second, more) = self._records(text[:cut]), self._records(text[cut + 1 :])
        return first + second, some + more

    def blocks(self) -> Iterator[bytes]:
        """Whole lines. One that is too long is never held whole."""
        pieces: list[bytes] = []
        while piece := self._file.read(LONGEST_LINE):
            # Only its last line can be too long.
            piece += self._file.readline(LONGEST_LINE + 1)
            start = piece.rfind(b"\n", 0, -1) + 1
            if len(piece) - start - piece.endswith(b"\n") >= LONGEST_LINE:
                self.too_long += 1
                rest, piece = piece, piece[:start]
                while rest and not rest.endswith(b"\n"):
                    rest = self._file.readline(LONGEST_LINE)
            pieces.append(piece)
            if len(pieces) == _PIECES_IN_A_BLOCK:
                yield b"".join(pieces)
                pieces = []
        yield b"".join(pieces)
