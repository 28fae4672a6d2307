"""A table as plain text that a client can read: UTF-8, a header, and one line a row."""

import csv
from typing import TextIO

from fedxai_core.tables.catalogue import Dialect
from fedxai_core.tables.table import Table

_PIECE_ROWS = 2**14


def dialect_of_copy(table: Table) -> Dialect:
    """The table keeps its decimal mark and order of dates, so that no cell changes its meaning."""
    dates = next(filter(None, (table[name].dates for name in table.columns)), None)
    if table.dialect.get("decimal") == ",":
        return Dialect(separator=";", decimal=",", dates=dates)
    return Dialect(dates=dates)


def write_text(table: Table, file: TextIO) -> None:
    dialect = dialect_of_copy(table)
    writer = csv.writer(file, delimiter=dialect.separator, lineterminator="\n")
    writer.writerow(table.columns)
    for start in range(0, len(table), _PIECE_ROWS):
        pieces = (table[name][start : start + _PIECE_ROWS] for name in table.columns)
        writer.writerows(zip(*(cells.texts(dialect.decimal) for cells in pieces), strict=True))
