"""Tables from what a Python caller holds: a data frame, columns, records or an array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedxai_core.errors import require
from fedxai_core.schema import Schema
from fedxai_core.tables.cells import Cells, key
from fedxai_core.tables.numbers import is_number
from fedxai_core.tables.table import Table


def as_table(data: Any, schema: Schema) -> Table:
    """Names are matched where there are any. An array's columns are the inputs, in order."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        return _of_records(data, schema)
    if hasattr(data, "columns") or isinstance(data, Mapping):
        wanted = {key(column.name) for column in schema.inputs}
        names = list(data if isinstance(data, Mapping) else data.columns)
        used = [name for name in names if key(str(name)) in wanted]
        used = used if len(used) >= len(wanted) else names
        require(len(set(used)) == len(used), "the data names a column twice")
        columns = {str(name): _cells(data[name]) for name in used}
        require(len(set(map(len, columns.values()))) <= 1, "the columns differ in length")
        return Table(columns, "it")
    array = data if isinstance(data, np.ndarray) else np.array(data, object)
    require(
        array.shape[1:] == (len(schema.inputs),),
        f"an array needs the shape (rows, {len(schema.inputs)}), and this one has {array.shape}",
    )
    for column in schema.inputs:
        require(
            array.dtype.kind in "OU" or all(map(is_number, column.levels)),
            f"input {column.name!r} is text, which an array of numbers cannot hold",
        )
    return Table({c.name: _cells(values) for c, values in zip(schema.inputs, array.T, strict=True)})


def _cells(values: Any) -> Cells:
    if isinstance(values, list | tuple):
        return Cells.of_values(values)
    if hasattr(values, "isna") and np.asarray(values[:0]).dtype.kind not in "fiu":
        # pandas has missing values of its own, which would be taken for words.
        return Cells.of_values(values.to_numpy(object, na_value=None).tolist())
    array = np.asarray(values)
    require(array.ndim == 1, "each column must be a list of values")
    if array.dtype.kind in "fiu":
        return Cells.of_numbers(array.astype(np.float64))
    return Cells.of_values(array.tolist())


def _of_records(records: Sequence[Mapping[str, object]], schema: Schema) -> Table:
    """Every record names every input, so that a misspelt name is not taken for a missing value."""
    keys = [key(column.name) for column in schema.inputs]
    layouts: dict[tuple[str, ...], list[str]] = {}
    rows = []
    for number, record in enumerate(records, 1):
        if (layout := tuple(record)) not in layouts:
            names = {key(str(name)): name for name in layout}
            require(len(names) == len(layout), f"row {number} names an input twice")
            absent = [c.name for c, k in zip(schema.inputs, keys, strict=True) if k not in names]
            lacking = ", ".join(map(repr, absent))
            require(not absent, f"row {number} lacks {lacking}: give null for a missing value")
            layouts[layout] = [names[folded] for folded in keys]
        rows.append([record[name] for name in layouts[layout]])
    columns = zip(schema.inputs, zip(*rows, strict=True), strict=True)
    return Table({column.name: Cells.of_values(values) for column, values in columns})
