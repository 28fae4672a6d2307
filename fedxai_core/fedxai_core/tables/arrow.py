"""Arrow's arrays into cells. Arrow converts plain numbers; all else is left to `parse_number`.

Arrays cross to numpy by DLPack and no Python scalar is passed in, since Arrow's other
conversions import pandas.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedxai_core.codec import Floats, Ints
from fedxai_core.tables.cells import EXACT_BELOW, Cells, CellsBuilder
from fedxai_core.tables.numbers import DecimalMark
from fedxai_core.tables.options import DateOrder, Mark

# The plain numbers that need no more thought under each decimal mark, or before one is known.
_PLAIN = {
    None: r"^[-+]?\d+$",
    ".": r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$",
    ",": r"^[-+]?\d+(,\d*)?([eE][-+]?\d+)?$",
}


def _where(mask: Any) -> Ints:
    return np.from_dlpack(pc.indices_nonzero(mask)).astype(np.int64)


def _spread(values: Any) -> Floats:
    """As float64, with NaN for null."""
    floats = values.cast(pa.float64(), safe=False)
    if not floats.null_count:
        return np.array(np.from_dlpack(floats))
    numbers = np.full(len(floats), np.nan)
    numbers[_where(floats.is_valid())] = np.from_dlpack(floats.drop_null())
    return numbers


def is_exact(floats: Any) -> bool:
    """Whether no cell is NaN, infinite or too large to tell from its neighbours."""
    return bool((np.abs(np.from_dlpack(floats.drop_null())) < EXACT_BELOW).all())


def _characters(texts: Any) -> bytes:
    """All cells run together, where a search costs next to nothing."""
    return bytes(texts.buffers()[2] or b"")


def multiline(texts: Any) -> Iterable[tuple[int, str]]:
    """The cells that hold a line break, with their places."""
    if not pa.types.is_string(texts.type) or b"\n" not in _characters(texts):
        return ()
    broken = pc.match_substring(texts, "\n")
    return zip(_where(broken).tolist(), texts.filter(broken).to_pylist(), strict=True)


def _plain_numbers(texts: Any, mark: Mark | None) -> Floats:
    """NaN wherever a cell is not a plain number."""
    data = _characters(texts)
    if b" " in data:
        texts = pc.ascii_trim_whitespace(texts)
    pointed = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    if mark == "." or b"." not in data:
        try:
            # Failing is slow, so a few cells go first.
            _spread(pointed[:8])
            return _spread(pointed)
        except pa.ArrowInvalid:
            pass
    plain = pc.match_substring_regex(texts, _PLAIN[mark])
    numbers = np.full(len(texts), np.nan)
    numbers[_where(plain)] = _spread(pointed.filter(plain))
    return numbers


def add_array(builder: CellsBuilder, values: Any, line_of: Callable[[int], int]) -> None:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    codes = np.zeros(len(values), np.uint32)
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        numbers = _spread(values)
        builder.add(np.where(np.isfinite(numbers), numbers, np.nan), codes)
        return
    if pa.types.is_integer(values.type):
        numbers = _spread(values)
    else:
        values = values.cast(pa.string())
        if builder.decimal.mark is None:
            _look_for_mark(builder, values, line_of)
        numbers = _plain_numbers(values, builder.decimal.mark)
    rest = np.flatnonzero(~(np.abs(numbers) < EXACT_BELOW))
    if len(rest):
        numbers[rest] = np.nan
        taken = values.take(
            pa.Array.from_buffers(pa.int64(), len(rest), [None, pa.py_buffer(rest)])
        )
        encoded = taken.cast(pa.string()).dictionary_encode(null_encoding="encode")
        which = np.from_dlpack(encoded.indices).astype(np.intp)
        firsts = rest[np.unique(which, return_index=True)[1]].tolist()
        words = zip(encoded.dictionary.to_pylist(), firsts, strict=True)
        codes[rest] = np.array([builder.code(word or "", line_of(at)) for word, at in words])[which]
    builder.add(numbers, codes)


def _look_for_mark(builder: CellsBuilder, texts: Any, line_of: Callable[[int], int]) -> None:
    """Once the mark is known, Arrow can convert the cells that have one."""
    for at, text in enumerate(texts[:32].to_pylist()):
        builder.decimal.observe(text or "", line_of(at))


def cells_of(values: Any, mark: Mark, dates: DateOrder | None) -> Cells:
    builder = CellsBuilder(DecimalMark(mark))
    for chunk in getattr(values, "chunks", [values]):
        add_array(builder, chunk, int)
    return builder.finish(mark)
