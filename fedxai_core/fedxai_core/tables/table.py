"""A file's cells, and the rows they make under a schema."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedxai_core.codec import Bools, Floats
from fedxai_core.derived import values_of
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import plural
from fedxai_core.schema import Column, Rows, Schema, fold, sources_of
from fedxai_core.tables.cells import Cells, Indices
from fedxai_core.tables.dates import DAY_FIRST, MONTH_FIRST, orders_of
from fedxai_core.tables.options import DateOrder, is_clear


class Table:
    """Under a schema, only the column names can cause an error: no cell can.

    `source` names it in messages. `dialect` says how the file was read, and `notes` what was
    left out or is in doubt. The `doubts` among them are settings that rest on a few lines. All
    come from the rows, so they are for the owner alone.
    """

    def __init__(
        self,
        columns: Mapping[str, Cells],
        source: str = "the table",
        dialect: Mapping[str, str] | None = None,
        notes: Sequence[str] = (),
        doubts: Sequence[str] = (),
    ) -> None:
        self.columns = tuple(columns)
        self.source = source
        self.dialect = dict(dialect or {})
        self.doubts = tuple(filter(None, doubts))
        self.notes = (*notes, *self.doubts)
        self._cells = {fold(name): cells for name, cells in columns.items()}
        require(self.columns, f"{source} has no columns")
        require(len(self._cells) == len(columns), f"{source} names a column twice")

    def __len__(self) -> int:
        return len(next(iter(self._cells.values())))

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._cells

    def __getitem__(self, name: str) -> Cells:
        self.require_for_owner([name])
        return self._cells[fold(name)]

    def require_for_owner(self, names: Iterable[str]) -> None:
        """Refuses names that it lacks, with a message that says which it has."""
        if absent := [name for name in names if name not in self]:
            near = difflib.get_close_matches(absent[0], self.columns, 12, 0)
            more = ", ..." if len(near) < len(self.columns) else ""
            lacks, has = (", ".join(map(repr, part)) for part in (absent, near))
            raise FedxaiError(f"the data has no column {lacks}: {self.source} has {has}{more}")

    def read(self, column: Column) -> Floats:
        """Every row's value, as in `Rows.x`. The column may be derived."""
        return values_of(column, lambda source: self[source.name].read(source), len(self))

    def rows(self, schema: Schema) -> tuple[Rows, Bools]:
        """The rows that `Schema.usable` passes, and which of the table's those are."""
        self.require_for_owner(column.name for column in sources_of(schema.columns))
        y, exposure = self.read(schema.target), self.exposure(schema)
        kept = schema.usable(y, exposure)
        exposure = None if exposure is None else exposure[kept]
        return Rows(self._matrix(schema.inputs, kept), y[kept], exposure=exposure), kept

    def inputs(self, schema: Schema) -> Floats:
        """Every row, laid out like `Rows.x`. The target need not be there."""
        self.require_for_owner(column.name for column in sources_of(schema.inputs))
        return self._matrix(schema.inputs, np.ones(len(self), bool))

    def exposure(self, schema: Schema) -> Floats | None:
        """Every row's, or None unless both the schema and the table have one."""
        column = schema.exposure
        has = column and all(source.name in self for source in column.sources)
        return self.read(column) if column and has else None

    def _matrix(self, columns: Sequence[Column], kept: Bools) -> Floats:
        x = np.empty((int(kept.sum()), len(columns)))
        for place, column in enumerate(columns):
            x[:, place] = self.read(column)[kept]
        return x

    def take(self, which: Indices) -> "Table":
        columns = {name: self[name][which] for name in self.columns}
        return Table(columns, self.source, self.dialect)


def with_date_order(
    columns: Sequence[Cells], order: DateOrder | None = None
) -> tuple[list[Cells], str]:
    """The columns in the given order of dates, or else in the one that rows with a date such as
    31/01/2024 show. With them comes a doubt, if those rows are few or disagree."""
    doubt = ""
    fits = [] if order else [o[c.codes] for c in columns if (o := orders_of(c.words)).any()]
    if fits:
        days, months, either = (
            np.any([column == fit for column in fits], axis=0)
            for fit in (DAY_FIRST, MONTH_FIRST, DAY_FIRST + MONTH_FIRST)
        )
        fewer, more = sorted((int(days.sum()), int(months.sum())))
        if more and is_clear(more, fewer, 0):
            order = "day-first" if days.sum() > fewer else "month-first"
        if more and not is_clear(more, fewer, int((either & ~days & ~months).sum())):
            doubt = (
                f"the day comes first in {plural(days.sum(), 'row')} and the month in "
                f"{months.sum():,}, which does not settle dates such as 01/02/2024: set dates to "
                "day-first or month-first"
            )
    return [replace(cells, dates=order) for cells in columns], doubt
