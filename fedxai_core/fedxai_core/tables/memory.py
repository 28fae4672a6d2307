"""Tables from what a Python caller holds: a data frame, columns, records or an array."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from fedxai_core.errors import require
from fedxai_core.schema import Schema, fold, sources_of
from fedxai_core.tables.cells import Cells, joined
from fedxai_core.tables.numbers import is_number
from fedxai_core.tables.table import Table, with_date_order


def table_of(data: Any, names: Iterable[Any] | None = None) -> Table:
    """From a data frame or a mapping of names to columns: all of them, or those in `names`."""
    names = list(_names(data) if names is None else names)
    require(len(set(map(str, names))) == len(names), "the data names a column twice")
    columns, doubt = with_date_order([cells_of_column(data[name]) for name in names])
    require(len(set(map(len, columns))) <= 1, "the columns differ in length")
    return Table(dict(zip(map(str, names), columns, strict=True)), "it", doubts=[doubt])


def _names(data: Any) -> list[Any]:
    return list(data if isinstance(data, Mapping) else getattr(data, "column_names", data.columns))


def as_table(data: Any, schema: Schema) -> Table:
    """Names are matched where there are any. An array's columns are the inputs, in order, with
    dates in days since 1970."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        return _of_records(data, schema)
    inputs = sources_of(schema.inputs)
    if hasattr(data, "columns") or isinstance(data, Mapping):
        given = {fold(str(name)) for name in _names(data)}
        if not given >= {fold(column.name) for column in inputs}:
            return table_of(data)
        wanted = {fold(c.name) for c in sources_of(filter(None, (*inputs, schema.exposure)))}
        return table_of(data, (name for name in _names(data) if fold(str(name)) in wanted))
    array = data if isinstance(data, np.ndarray) else np.array(data, object)
    require(
        array.shape[1:] == (len(inputs),),
        f"an array needs the shape (rows, {len(inputs)}), and this one has {array.shape}",
    )
    columns = {}
    for column, values in zip(inputs, array.T, strict=True):
        require(
            array.dtype.kind in "OU" or all(map(is_number, column.levels)),
            f"input {column.name!r} is text, which an array of numbers cannot hold",
        )
        cells = cells_of_column(values)
        days = column.date and array.dtype.kind == "f"
        columns[column.name] = replace(cells, kind="date") if days else cells
    return Table(columns)


def cells_of_column(values: Any) -> Cells:
    """From a list, a numpy or Arrow array, or a pandas series of any type."""
    if isinstance(values, list | tuple | range):
        if set(map(type, values)) <= {float, int, str, bool, type(None)}:
            return Cells.of_values(values)
        values = np.fromiter(values, object, len(values))
    if str(getattr(values, "dtype", "")) == "category":
        levels = getattr(values, "cat", values)
        # The code of a missing value is -1.
        cells = joined([cells_of_column(levels.categories), Cells.of_values([None])])
        return replace(cells[np.asarray(levels.codes)], kind="category")
    if not hasattr(values, "isna") and not hasattr(values, "null_count"):
        values = np.asarray(values)
    require(getattr(values, "ndim", 1) == 1, "each column must be a list of values")
    if (dtype := getattr(values, "dtype", None)) == np.dtype(np.float64):
        return Cells.of_numbers(np.asarray(values))
    if dtype is None or dtype != np.dtype(object):
        import pyarrow as pa

        from fedxai_core.tables.arrow import cells_of

        with suppress(pa.ArrowException, TypeError):
            arrow = values if dtype is None else pa.array(values, from_pandas=True)
            if not isinstance(arrow.type, pa.ExtensionType):
                return cells_of(arrow)
    # pandas has missing values of its own, which would be taken for words.
    lacking = ("NAType", "NaTType")
    return Cells.of_values(None if type(v).__name__ in lacking else v for v in values)


def _of_records(records: Sequence[Mapping[str, object]], schema: Schema) -> Table:
    """Every record names every input, so that a misspelt name is not taken for a missing value."""
    columns = sources_of(schema.inputs)
    exposure, given = schema.exposure, set(map(fold, map(str, records[0])))
    if exposure and all(fold(source.name) in given for source in exposure.sources):
        columns = sources_of((*columns, exposure))
    cells: dict[str, list[object]] = {column.name: [] for column in columns}
    number = 1
    for layout, alike in groupby(records, tuple):
        names, run = {fold(str(name)): name for name in layout}, list(alike)
        require(len(names) == len(layout), f"row {number} names an input twice")
        lacking = ", ".join(repr(name) for name in cells if fold(name) not in names)
        require(not lacking, f"row {number} lacks {lacking}: give null for a missing value")
        for name, values in cells.items():
            values += map(itemgetter(names[fold(name)]), run)
        number += len(run)
    return table_of(cells)
