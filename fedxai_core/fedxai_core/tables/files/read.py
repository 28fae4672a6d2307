"""Opens a file and hands it to the reader of its format, which its first bytes show."""

import gzip
import io
import re
import zlib
from os import PathLike
from typing import BinaryIO, cast

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.tables.files.typed import read_labelled, read_parquet, read_spreadsheet
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table

_AS_FOUND = ReadOptions()
_LABELLED = {
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    "SPSS": rb"\$FL[23]",
    "SPSS portable": rb"(?s).{40}ASCII SPSS PORT FILE",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_REFUSED = {
    "compressed, and not by gzip: unpack it first": rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc",
    "an archive: unpack it first": rb"Rar!\x1a|.{257}ustar|PK\x03\x04.{26}[ -~]+?\.(csv|txt|tsv)",
    "a PDF: export its table as CSV": rb"%PDF-",
    "JSON: save it as CSV or Parquet": rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\[',
    "HTML or XML: save it as CSV or xlsx": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)",
    "an SQLite database: a client reads one under `data.database`": rb"SQLite format 3",
    "Feather, HDF5 or R data: save it as Parquet": rb"ARROW1|FEA1|\x89HDF|RD[XA]\d\n|X\n\0\0\0",
}


def read_table(path: str | PathLike[str], options: ReadOptions = _AS_FOUND) -> Table:
    """Reads any supported file, and works out what `options` leaves open.

    Its errors may quote cells, so they are for the file's owner alone.
    """
    try:
        with open(path, "rb") as opened:
            file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
            packed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            return _read(cast(BinaryIO, gzip.open(file)) if packed else file, str(path), options)
    except FedxaiError as error:
        raise FedxaiError(f"{path}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise FedxaiError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def _read(file: BinaryIO, source: str, options: ReadOptions) -> Table:
    start = file.read(512)
    file.seek(0)
    for reason, pattern in _REFUSED.items():
        require(not re.match(pattern, start, re.DOTALL), f"it is {reason}")
    for form, pattern in _LABELLED.items():
        if re.match(pattern, start):
            return read_labelled(form, file, source, options)
    if start.startswith(b"PAR1\x15"):
        return read_parquet(file, source, options)
    # A zip archive (xlsx, ods) or an OLE file (xls).
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_spreadsheet(file, source, options)
    from fedxai_core.tables.files.text import read_text

    _check_size(file)
    file.seek(0)
    return read_text(file.read(), source, options, "gzip" if hasattr(file, "fileobj") else "text")


def _check_size(file: BinaryIO) -> None:
    """Counting lines takes little time and no memory, so a refusal is quick."""
    lines = 0
    while block := file.read(limits.CHUNK_BYTES):
        ends = block.count(b"\n") or block.count(b"\r")
        require(ends or len(block) < limits.CHUNK_BYTES, "a line is over the limit of 1 MiB")
        lines += ends
        too_many = f"it has more lines than the limit of {limits.ROWS:,} rows"
        require(lines <= limits.ROWS + 2000, too_many)
