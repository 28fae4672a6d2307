"""Formats whose cells have types: Parquet, spreadsheets, and the files of Stata, SPSS and SAS."""

import io
import re
import zipfile
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import fold
from fedxai_core.tables.cells import Cells, spell
from fedxai_core.tables.files.layout import HEAD_LINES, assemble, find_header, names_in
from fedxai_core.tables.memory import cells_of_column
from fedxai_core.tables.numbers import find_mark, parse_number
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table


def read_parquet(file: BinaryIO, source: str, options: ReadOptions) -> Table:
    """Lists and structs are passed over. So is a pandas index, unless it has a name."""
    import pyarrow as pa
    import pyarrow.parquet

    from fedxai_core.tables.arrow import cells_of, is_text, marked_cells

    try:
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        limits.check(parquet.metadata.num_rows, limits.ROWS, "rows")
        fields = parquet.schema_arrow
        limits.check(len(fields), limits.COLUMNS, "columns")
        frame = fields.pandas_metadata or {}
        index = frame.get("index_columns", [])
        coded = [c["name"] for c in frame.get("columns", []) if c["pandas_type"] == "categorical"]
        names = [field.name for field in fields if not pa.types.is_nested(field.type)]
        names = [name for name in names if not re.fullmatch(r"__index_level_\d+__", name)]
        require(len(set(names)) == len(names), "it names a column twice")
        names.sort(key=lambda name: name not in index)

        def column(name: str) -> Any:
            return parquet.read([name], use_threads=False)[name]

        texts = (column(n).cast(pa.string()) for n in names if is_text(fields.field(n).type))
        marked = ((row + 1, cell) for values in texts for row, cell in marked_cells(values))
        mark, doubt = (options.decimal, "") if options.decimal else find_mark(marked)
        columns = [cells_of(column(name), mark) for name in names]
        for place in (names.index(name) for name in coded if name in names):
            columns[place] = replace(columns[place], kind="category")
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FedxaiError(f"it cannot be read as Parquet: {error}") from None
    dialect = {"format": "parquet", "decimal": mark}
    return assemble(names, columns, source, dialect, options, doubts=[doubt])


_XLSX_CELL = re.compile(rb'(?<= r=")([A-Z]{1,3})(\d+)(?="[^>]*[^/>]>|">)')
_ODS_GAP = re.compile(
    rb'(?<=number-rows-repeated=")\d{4,}(?="[^>]*(/>|>(<(?![^>]*value)[^>]*/>)*</table:table-row>))'
)


def _without_gaps(file: BinaryIO) -> BinaryIO:
    """An xlsx or ods file with its rows moved up: the reader holds every cell up to the last,
    so one stray cell far down would cost gigabytes. Lines that may be a header keep their place."""
    with zipfile.ZipFile(file) as book, zipfile.ZipFile(copy := io.BytesIO(), "w") as packed:
        for name in book.namelist():
            part = book.read(name)
            if name == "content.xml":
                part = _ODS_GAP.sub(b"1000", part)
            elif name.startswith("xl/worksheets/") and (cells := _XLSX_CELL.findall(part)):
                letters, lines = map(set, zip(*cells, strict=True))
                widths = (sum((c - 64) * 26**n for n, c in enumerate(t[::-1])) for t in letters)
                limits.check(max(widths), limits.COLUMNS, "columns")
                late = sorted(line for line in map(int, lines) if line > 1000)
                if late and late[-1] > 2 * (1000 + len(late)):
                    moved = {b"%d" % line: b"%d" % new for new, line in enumerate(late, 1001)}
                    part = _XLSX_CELL.sub(lambda m, to=moved: m[1] + to.get(m[2], m[2]), part)  # type: ignore[misc]
            packed.writestr(name, part)
    copy.seek(0)
    return copy


def read_spreadsheet(file: BinaryIO, source: str, options: ReadOptions) -> Table:
    import python_calamine as calamine

    try:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        book = calamine.load_workbook(_without_gaps(file) if is_zip else file)
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        if options.sheet is None:
            visible = calamine.SheetVisibleEnum.Visible
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            sheets = [name for name in shown if load(name).height > 1] or shown
        else:
            sheets = [name for name in book.sheet_names if fold(name) == fold(options.sheet)]
        choice = ", ".join(map(repr, sheets or book.sheet_names))
        require(len(sheets) == 1, f"set sheet to one of its sheets: {choice}")
        sheet = load(sheets[0])
        limits.check(sheet.width, limits.COLUMNS, "columns")
        require(sheet.height, "the file is empty")
        top = islice(sheet.iter_rows(), HEAD_LINES + (options.header or 0))
        head = [[spell(c) if isinstance(c, float) else str(c) for c in row] for row in top]
        header, unsure = find_header(head, options)
        below = islice(enumerate(sheet.iter_rows(), 1), header, None)
        rows = {line: row for line, row in below if row.count("") < len(row)}
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise FedxaiError(f"it cannot be read as a spreadsheet: {error}") from None
    texts = ((n, c) for n, row in rows.items() for c in row if isinstance(c, str) and c)
    mark, doubt = (options.decimal, "") if options.decimal else find_mark(texts)
    columns = [Cells.of_values((r[n] for r in rows.values()), mark) for n in range(sheet.width)]
    dialect = {"format": "spreadsheet", "sheet": sheets[0], "header": str(header), "decimal": mark}
    names = names_in(head, header, sheet.width)
    return assemble(names, columns, source, dialect, options, doubts=[unsure, doubt])


_READERS = {"Stata": "dta", "SPSS": "sav", "SPSS portable": "por"}
_READERS |= {"SAS": "sas7bdat", "SAS transport": "xport"}


def read_labelled(form: str, file: BinaryIO, source: str, options: ReadOptions) -> Table:
    """Declared missing codes are blank. SAS keeps labels in a catalog file beside the data."""
    import pyreadstat

    settings: dict[str, Any] = {"row_limit": limits.ROWS + 1}
    if (reader := _READERS[form]) != "por":
        settings["encoding"] = options.encoding
    try:
        frame, about = getattr(pyreadstat, f"read_{reader}")(file, **settings)
        sets = about.value_labels
        catalogs = Path(source).with_suffix(".sas7bcat"), Path(source).with_name("formats.sas7bcat")
        if form == "SAS" and (catalog := next(filter(Path.exists, catalogs), None)):
            sets = pyreadstat.read_sas7bcat(catalog)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
        raise FedxaiError(f"it cannot be read as a {form} file: {error}") from None
    limits.check(len(frame.columns), limits.COLUMNS, "columns")
    # Stata's usual type is float32, which arrives widened.
    narrow = [name for name, kind in about.readstat_variable_types.items() if kind == "float"]
    frame = frame.astype({name: "float32" for name in narrow if frame[name].dtype == "float64"})
    columns = [
        _labelled(values, sets.get(about.variable_to_label.get(name), {}))
        for name, values in frame.items()
    ]
    return assemble(list(frame.columns), columns, source, {"format": form}, options)


_NO_ANSWER = re.compile(
    r"missing|refus|unknown|(do ?n.?t|not) (know|appl|ascert|asked|answer|stated|record|avail)"
    r"|no (answer|response)|inapplicable|^(n/?a|dk)$"
)


def _labelled(values: Any, labels: dict[Any, str]) -> Cells:
    """A category where labels name the values. Among quantities, a labelled code is blank if it
    says that there is no answer, or lies apart as -8 or 998 do. "90 or older" stays its number."""
    if not labels:
        return cells_of_column(values)
    words = [code for code, label in labels.items() if parse_number(label) != code]
    blank = [code for code in words if _NO_ANSWER.search(fold(labels[code]))]
    answers = values[~values.isin(blank)].dropna()
    rest = answers[~answers.isin(words)]
    if len(rest) <= len(answers) / 10 and rest.nunique() <= len(words):
        named = cells_of_column(values.astype(object).map(lambda code: labels.get(code, code)))
        return replace(named, kind="category")
    if values.dtype.kind in "fi":
        low, high = rest.min(), rest.max()
        apart = (c for c in words if not isinstance(c, str) and not re.search(r"\d", labels[c]))
        blank += [c for c in apart if c < 0 <= low or (c > high + 1 and spell(c)[0] == "9")]
    return cells_of_column(values.mask(values.isin(blank)) if blank else values)
