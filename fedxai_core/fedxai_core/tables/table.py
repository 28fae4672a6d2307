"""A snapshot of a file's cells, and the rows they make under a schema."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Bools, Floats, Value, pack, unpack
from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.tables.cells import Cells, Indices, key

MAGIC = b"fedxai-table 1\n"

# Turning columns into rows is quick while a piece stays in the cache.
_PIECE_ROWS = 4096


class Table:
    """Under a schema, only the column names can cause an error: no cell can.

    `source` names it in messages. `dialect` says how the file was read, and `notes` what was
    left out. Both come from the rows, so they are for the owner alone.
    """

    def __init__(
        self,
        columns: Mapping[str, Cells],
        source: str = "the table",
        dialect: Mapping[str, str] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.columns = tuple(columns)
        self.source = source
        self.dialect = dict(dialect or {})
        self.notes = tuple(notes)
        self._cells = {key(name): cells for name, cells in columns.items()}
        require(self.columns, f"{source} has no columns")
        require(len(self._cells) == len(columns), f"{source} names a column twice")

    def __len__(self) -> int:
        return len(next(iter(self._cells.values())))

    def __contains__(self, name: str) -> bool:
        return key(name) in self._cells

    def __getitem__(self, name: str) -> Cells:
        self.require([name])
        return self._cells[key(name)]

    def require(self, names: Iterable[str]) -> None:
        """The message may reach other parties, so it repeats no name from the file."""
        if absent := [repr(name) for name in names if name not in self]:
            raise FedxaiError(f"the data has no column {', '.join(absent)}")

    def require_for_owner(self, names: Sequence[str]) -> None:
        """`require`, with a message that says what the file does have."""
        try:
            self.require(names)
        except FedxaiError as error:
            absent = next(name for name in names if name not in self)
            near = difflib.get_close_matches(absent, self.columns, 12, 0)
            more = ", ..." if len(near) < len(self.columns) else ""
            has = ", ".join(map(repr, near))
            raise FedxaiError(f"{error}: {self.source} has {has}{more}") from None

    def check(self, schema: Schema) -> None:
        self.require(column.name for column in (*schema.inputs, schema.target))

    def rows(self, schema: Schema) -> tuple[Rows, Bools]:
        """The rows that have a target, and which of the table's those are."""
        self.check(schema)
        y = self[schema.target.name].read(schema.target)
        kept = ~np.isnan(y)
        return Rows(self._matrix(schema.inputs, kept), y[kept]), kept

    def inputs(self, schema: Schema) -> Floats:
        """Every row, laid out like `Rows.x`. The target need not be there."""
        self.require(column.name for column in schema.inputs)
        return self._matrix(schema.inputs, np.ones(len(self), bool))

    def _matrix(self, columns: Sequence[Column], kept: Bools) -> Floats:
        x = np.empty((int(kept.sum()), len(columns)))
        readers = [self[column.name].reader(column) for column in columns]
        done = 0
        for start in range(0, len(self), _PIECE_ROWS):
            piece = slice(start, start + _PIECE_ROWS)
            block = np.array([read(piece) for read in readers]).T
            block = block if kept[piece].all() else block[kept[piece]]
            x[done : done + len(block)] = block
            done += len(block)
        return x

    def labels(self, column: str) -> NDArray[np.uint64]:
        return self[column].labels()

    def take(self, which: Indices) -> "Table":
        columns = {name: self[name][which].compact() for name in self.columns}
        return Table(columns, self.source, self.dialect)

    def save(self, path: str | PathLike[str]) -> None:
        """A lossless copy that `read_table` knows by its first bytes, whatever its name."""
        saved = [_Saved.of(name, self[name]) for name in self.columns]
        Path(path).write_bytes(MAGIC + pack(saved))


class _Saved(Value, frozen=True):
    name: str
    numbers: bytes
    codes: bytes
    words: tuple[str, ...]

    @classmethod
    def of(cls, name: str, cells: Cells) -> "_Saved":
        codes = cells.codes.astype(_code_type(cells.words))
        return cls(name, cells.numbers.astype("<f8").tobytes(), codes.tobytes(), cells.words)

    def cells(self, rows: int) -> Cells:
        kind = _code_type(self.words)
        whole = (len(self.numbers), len(self.codes)) == (8 * rows, kind.itemsize * rows)
        require(whole and self.words[:1] == ("",), "the saved table is damaged")
        numbers, codes = np.frombuffer(self.numbers, "<f8"), np.frombuffer(self.codes, kind)
        sound = codes.max(initial=0) < len(self.words) and not np.isinf(numbers).any()
        require(sound, "the saved table is damaged")
        return Cells(numbers, codes, self.words)


def _code_type(words: Sequence[str]) -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(len(words)).newbyteorder("<")


def load_saved(data: bytes, source: str) -> Table:
    saved = unpack(data[len(MAGIC) :], list[_Saved], "the saved table")
    columns = {column.name: column.cells(len(saved[0].numbers) // 8) for column in saved}
    return Table(columns, source, {"format": "saved table"})
