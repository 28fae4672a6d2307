"""Formats whose cells have types: Parquet and spreadsheets."""

from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.tables.cells import key
from fedxai_core.tables.layout import HEAD_LINES, Grid, find_header
from fedxai_core.tables.numbers import DecimalMark
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table

_BATCH_ROWS = 2**13


def read_parquet(file: BinaryIO, source: str, options: ReadOptions) -> Table:
    import pyarrow as pa
    import pyarrow.parquet

    from fedxai_core.tables.arrow import add_array

    try:
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
        limits.check(parquet.metadata.num_rows, limits.ROWS, "rows")
        names = [field.name for field in parquet.schema_arrow if not pa.types.is_nested(field.type)]
        require(names, "it has no column of numbers or text")
        grid = Grid(names, len(names), parquet.metadata.num_rows, DecimalMark(options.decimal))
        first = 1
        for batch in parquet.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            for builder, values in zip(grid.builders, batch.columns, strict=True):
                add_array(builder, values, first.__add__)
            first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise FedxaiError(f"it cannot be read as Parquet: {error}") from None
    del parquet
    pa.default_memory_pool().release_unused()
    return grid.finish(source, {"format": "Parquet"}, options)


def read_spreadsheet(file: BinaryIO, source: str, options: ReadOptions) -> Table:
    import python_calamine as calamine

    try:
        book = calamine.load_workbook(file)
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        if options.sheet is None:
            visible = calamine.SheetVisibleEnum.Visible
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            sheets = [name for name in shown if load(name).height > 1] or shown
        else:
            sheets = [name for name in book.sheet_names if key(name) == key(options.sheet)]
        choice = ", ".join(map(repr, sheets or book.sheet_names))
        require(len(sheets) == 1, f"set sheet to one of its sheets: {choice}")
        sheet = load(sheets[0])
        limits.check(sheet.width, limits.COLUMNS, "columns")
        rows: Sequence[Sequence[object]] = sheet.to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise FedxaiError(f"it cannot be read as a spreadsheet: {error}") from None
    require(rows, "the file is empty")
    head = [list(map(_text, row)) for row in rows[: HEAD_LINES + (options.header or 0)]]
    header = find_header(head, options)
    grid = Grid(
        head[header - 1] if header else None, len(head[0]), len(rows), DecimalMark(options.decimal)
    )
    for place, builder in enumerate(grid.builders):
        builder.add_values((row[place] for row in rows[header:]), header + 1)
    dialect = {"format": "spreadsheet", "sheet": sheets[0], "header": str(header)}
    return grid.finish(source, dialect, options)


def _text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
