"""What a site offers: the public part of its catalogue, and its rows in that form."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedxai_core import limits
from fedxai_core.codec import Bools, Floats, Value
from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import Column, fold

Kind = Literal["number", "category", "date"]


class OfferedColumn(Value, frozen=True, omit_defaults=True):
    """A column that jobs may use, under the name that the sites share."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    unit: str = ""

    def __post_init__(self) -> None:
        has_levels = bool(self.column.levels)
        require(
            has_levels == (self.kind == "category"),
            f"column {self.name!r}: a category needs levels, and no other kind may have any",
        )

    @property
    def column(self) -> Column:
        """As a job's schema names it."""
        return Column(self.name, self.levels, self.bounds, date=self.kind == "date")


class Offer(Value, frozen=True, kw_only=True):
    """All that is public about a site's table. Reloading the data never changes it.

    `slots` is the most rows that the table may have, and `rows_per_person` the most that a private
    job uses of one person. `unit` is "row" where the owner states that each row is another person.
    """

    version: Literal[1] = 1
    columns: tuple[OfferedColumn, ...]
    slots: int
    unit: Literal["row", "person"]
    rows_per_person: int = 1

    def __post_init__(self) -> None:
        limits.check(len(self.columns), limits.COLUMNS, "columns on offer")
        names = {fold(column.name) for column in self.columns}
        require(len(names) == len(self.columns), "a column is on offer twice")
        require(self.slots >= 1, "slots must be at least 1")
        limits.check(self.slots, limits.ROWS, "slots")
        most = limits.ROWS_PER_PERSON if self.unit == "person" else 1
        require(1 <= self.rows_per_person <= most, f"rowsPerPerson must be from 1 to {most:,}")

    def place(self, name: str) -> int:
        """Where the column of this name stands among `columns`."""
        for place, column in enumerate(self.columns):
            if fold(column.name) == fold(name):
                return place
        raise FedxaiError(f"the column {name!r} is not on offer")


@dataclass(frozen=True, repr=False)
class Slots:
    """A site's rows as its catalogue reads them, in arrays whose shapes the offer alone fixes.

    `values` has a line per offered column and an entry per slot: a number, a date in days since
    1970, or a level's index (the number of levels for any other); NaN is missing. `filled` says
    which slots hold a row. With a person column, `persons` is a hash of each row's person, and
    one person's rows are neighbours.
    """

    offer: Offer
    values: Floats
    filled: Bools
    persons: NDArray[np.uint64] | None

    @classmethod
    def of(cls, offer: Offer, values: Floats, persons: NDArray[np.uint64] | None) -> "Slots":
        """Pads `values`, of shape (columns, rows), to the offer's slots. No job may cause this
        call: its time follows the number of rows."""
        rows = values.shape[1]
        require(rows <= offer.slots, "the table has more rows than the catalogue has slots")
        padded = np.empty((len(offer.columns), offer.slots))
        padded[:, :rows] = values
        return cls.within(offer, padded, rows, persons)

    @classmethod
    def within(
        cls, offer: Offer, values: Floats, rows: int, persons: NDArray[np.uint64] | None
    ) -> "Slots":
        """`of` without a copy: it takes over `values`, whose first `rows` slots are filled."""
        require((persons is None) == (offer.unit == "row"), "the persons do not fit the offer")
        # Every page is written, so that spare slots are real memory too.
        values[:, rows:] = np.nan
        order = None if persons is None else np.argsort(persons, kind="stable")
        for line in values:
            line[np.isinf(line)] = np.nan
            if order is not None:
                line[:rows] = line[order]
        if persons is not None:
            persons = np.append(persons[order], np.full(offer.slots - rows, 0, np.uint64))
        return cls(offer, values, np.arange(offer.slots) < rows, persons)
