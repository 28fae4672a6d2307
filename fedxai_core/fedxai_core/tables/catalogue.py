"""A site's catalogue: what its owner puts on offer, and how the site's own rows are read."""

import codecs
import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
import numpy as np

from fedxai_core.codec import Floats, Value, digest, pack
from fedxai_core.errors import FedxaiError, require
from fedxai_core.offer import Kind, Offer, OfferedColumn
from fedxai_core.schema import Column, fold
from fedxai_core.tables.cells import Cells
from fedxai_core.tables.options import DateOrder, Mark, ReadOptions

# In these, a line feed is one byte, and no byte changes how a later line is decoded.
LINE_ENCODINGS = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+")


class Dialect(Value, frozen=True, kw_only=True):
    """How the source is written. `gzip` is compressed text, and `header` is the line of the
    column names, or 0. In Parquet and databases only `decimal` and `dates` apply, to text."""

    format: Literal["text", "gzip", "parquet"] = "text"
    encoding: str = "utf-8"
    separator: str = ","
    header: int = 1
    decimal: Mark = "."
    dates: DateOrder | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        ReadOptions(separator=self.separator, header=self.header)
        require(self.separator != "space", "rewrite aligned columns with `fedxai data convert`")
        require(bool(self.header) != bool(self.width), "give `width` with header 0, and only then")
        try:
            name = codecs.lookup(self.encoding).name
        except LookupError:
            raise FedxaiError(f"encoding {self.encoding!r} is not known") from None
        require(
            LINE_ENCODINGS.fullmatch(name),
            f"in {self.encoding} one byte can change how other lines are read: "
            "save the file as UTF-8 with `fedxai data convert`",
        )


class CatalogueColumn(Value, frozen=True, omit_defaults=True):
    """The first five fields are public. `source` is the column's name at this site, `spellings`
    maps a cell to the level or number that it means, and `factor` converts numbers to `unit`."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    unit: str = ""
    source: str = ""
    missing: tuple[str, ...] = ()
    spellings: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    factor: float = 1.0

    def __post_init__(self) -> None:
        what = f"column {self.name!r}"
        require(math.isfinite(self.factor) and self.factor, f"{what} needs a finite factor, not 0")
        require(self.factor == 1 or self.kind == "number", f"{what}: only a number has a factor")
        for meaning, value in zip(self.spellings.values(), self._meanings(), strict=True):
            known = value < len(self.levels) if self.levels else math.isfinite(value)
            require(known, f"{what} maps a spelling to {meaning!r}, which it cannot hold")

    @classmethod
    def of(cls, column: Column) -> "CatalogueColumn":
        return cls(column.name, column.kind, column.levels, column.bounds, missing=column.missing)

    @property
    def offered(self) -> OfferedColumn:
        return OfferedColumn(self.name, self.kind, self.levels, self.bounds, self.unit)

    @property
    def local(self) -> Column:
        """The column as the site's own table has it."""
        name = self.source or self.name
        return msgspec.structs.replace(self.offered.column, name=name, missing=self.missing)

    def _meanings(self) -> Floats:
        return Cells.of_values(self.spellings.values()).read(self.local)

    def read(self, cells: Cells) -> Floats:
        """One line of `Slots.values`."""
        spelt = dict(zip(self.spellings, self._meanings(), strict=True))
        with np.errstate(over="ignore"):
            return cells.read(self.local, spelt) * self.factor


class Catalogue(Value, frozen=True, kw_only=True, omit_defaults=True):
    """A person is the value in `person_column`, of whose rows a private job uses at most
    `rows_per_person`, unless the owner states that `each_row_is_a_person`."""

    version: int
    person_column: str | None = None
    rows_per_person: int | None = None
    each_row_is_a_person: bool = False
    slots: int
    read: Dialect = Dialect()
    columns: tuple[CatalogueColumn, ...]

    def __post_init__(self) -> None:
        require(self.version == 1, f"this fedxai reads catalogues of version 1, not {self.version}")
        require(
            bool(self.person_column) != self.each_row_is_a_person,
            "say what a person is: give either `personColumn` or `eachRowIsAPerson: true`",
        )
        require(
            bool(self.person_column) == (self.rows_per_person is not None),
            "`personColumn` and `rowsPerPerson` go together",
        )
        require(self.offer.columns, "the catalogue offers no column")
        require(
            fold(self.person_column or "") not in (fold(c.local.name) for c in self.columns),
            f"the person column {self.person_column!r} cannot be on offer",
        )

    @property
    def offer(self) -> Offer:
        return Offer(
            columns=tuple(column.offered for column in self.columns),
            slots=self.slots,
            unit="person" if self.person_column else "row",
            rows_per_person=1 if self.rows_per_person is None else self.rows_per_person,
        )

    @property
    def digest(self) -> bytes:
        """Of every setting, the private ones too. Comments and layout do not count."""
        return digest(b"fedxai catalogue\n" + pack(self))

    @property
    def sources(self) -> list[str]:
        """The columns that the site's table must have."""
        person = [self.person_column] if self.person_column else []
        return [column.local.name for column in self.columns] + person


def places_of(names: Sequence[str], header: Iterable[str]) -> list[int]:
    """Where a source has each of these columns. An error repeats no name from the source."""
    keys = list(map(fold, header))
    for name in names:
        require(fold(name) in keys, f"the data has no column {name!r}")
        require(keys.count(fold(name)) == 1, f"the data has the column {name!r} twice")
    return [keys.index(fold(name)) for name in names]


def round_figure(least: float) -> int:
    """The first of ..., 80, 100, 125, 150, 200, 250, 300, 400, ... that is `least` or more."""
    steps = 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8
    figures = (int(step * 10**power) for power in range(9) for step in steps)
    return next(figure for figure in figures if figure >= least)
