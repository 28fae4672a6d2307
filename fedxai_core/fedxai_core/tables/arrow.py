"""Arrow parses text and converts plain numbers. Every other cell is left to `Cells.of_values`.

Arrays cross to numpy by DLPack and no Python scalar is passed in, since Arrow's other
conversions import pandas.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedxai_core.codec import Floats, Ints
from fedxai_core.schema import Column
from fedxai_core.tables.cells import EXACT_BELOW, Cells, joined
from fedxai_core.tables.options import DateOrder, Mark

_PLAIN = r"^[-+]?(0|[1-9]\d*)([{}]\d*)?([eE][-+]?\d+)?$"
_WORD = r"^([!-~]*[A-DF-Za-df-z]|\d{4}-\d\d-\d\d( \d)?)[!-~]*$"
_MARKED = r"^[^\pL]*\d[^\pL]*([eE][-+]?\d+)?$"
_EITHER_MARK = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def parse_text(text: Any, separator: str, width: int, wanted: Sequence[int], ragged: Any) -> Any:
    """The `wanted` columns of UTF-8 `text`, as a table of strings named "0", "1", ... An empty line
    is a row of nulls, and one is added at the end, unless an open quote takes it in. `ragged` gets
    each row that has not `width` cells, and returns "skip"; it counts rows from 2."""
    names = [str(place) for place in range(width)]
    # Arrow's threads must hold none of Python's memory. The first line feed keeps Arrow from
    # taking a byte-order mark off whichever line comes first.
    writer = pa.FixedSizeBufferWriter(copy := pa.allocate_buffer(len(text) + 3))
    for part in (b"\n", text, b"\n\n"):
        writer.write(part)
    return pyarrow.csv.read_csv(
        copy,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=ragged,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=[names[place] for place in wanted],
            null_values=[""],
            strings_can_be_null=True,
        ),
    )[1:]


def _whole(values: Any) -> Any:
    return pa.concat_arrays(values.chunks) if getattr(values, "chunks", None) else values


def _where(mask: Any) -> Ints:
    return np.from_dlpack(_whole(pc.indices_nonzero(mask))).astype(np.int64)


def _places(encoded: Any) -> Ints:
    return np.from_dlpack(encoded.indices).astype(np.int64)


def holds(texts: Any, part: bytes) -> bool:
    """Whether a cell may hold `part`: a search of the bytes, far quicker than one of each cell."""
    chunks = getattr(texts, "chunks", [texts])
    return any(part in bytes(chunk.buffers()[2] or b"") for chunk in chunks)


def containing(texts: Any, part: str) -> Iterator[tuple[int, str]]:
    """The cells that hold `part`, with their places."""
    if holds(texts, part.encode()):
        hit = pc.match_substring(texts, part)
        yield from zip(_where(hit).tolist(), texts.filter(hit).to_pylist(), strict=True)


def marked_cells(texts: Any) -> Iterator[tuple[int, str]]:
    """With their places, the first cells of each kind that could show the decimal mark."""
    for mark in ".,":
        if holds(texts, mark.encode()):
            places = _where(hit := pc.match_substring(texts, mark))
            marked = texts.filter(hit)
            either = pc.match_substring_regex(marked, _EITHER_MARK)
            for kind in (either, pc.and_not(pc.match_substring_regex(marked, _MARKED), either)):
                yield from ((int(places[at]), marked[at].as_py()) for at in _where(kind)[:100])


def _floats(values: Any) -> Floats:
    """As float64, with NaN for null."""
    floats = values.cast(pa.float64(), safe=False)
    if not floats.null_count:
        return np.array(np.from_dlpack(floats))
    numbers = np.full(len(floats), np.nan)
    numbers[_where(floats.is_valid())] = np.from_dlpack(floats.drop_null())
    return numbers


def _plain_numbers(texts: Any, mark: Mark) -> Floats:
    """NaN wherever a cell is not a plain number. Both ways give what `parse_number` gives."""
    _, offsets, data = texts.buffers()
    characters = bytes(data or b"")
    if b" " in characters:
        texts = pc.ascii_trim_whitespace(texts)
    pointed = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    if not characters.translate(None, f"0123456789-+eE{mark}".encode()):
        ends = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1]
        codes = np.frombuffer(characters + b"..", np.uint8)
        zeros = np.flatnonzero(codes[ends[:-1]] == ord("0"))
        second = codes[ends[zeros] + 1]
        if not ((ends[zeros + 1] - ends[zeros] > 1) & (second >= ord("0"))).any():
            with suppress(pa.ArrowInvalid):
                return _floats(pointed)
    plain = pc.match_substring_regex(texts, _PLAIN.format(mark))
    numbers = np.full(len(texts), np.nan)
    numbers[_where(plain)] = _floats(pointed.filter(plain))
    return numbers


def _of_distinct(texts: Any, mark: Mark) -> Cells:
    """Ids and times can be millions, so a word that is plainly tidy and no number is kept as is."""
    is_word = pc.and_kleene(texts.is_valid(), pc.match_substring_regex(texts, _WORD))
    words = ("", *texts.filter(is_word).view(pa.string()).to_pylist())
    plain = Cells(np.full(len(words) - 1, np.nan), np.arange(1, len(words), dtype="u4"), words)
    others = Cells.of_values(texts.filter(pc.invert(is_word)).to_pylist(), mark)
    order = np.argsort(np.append(_where(is_word), _where(pc.invert(is_word))))
    return joined([part for part in (plain, others) if len(part)])[order]


def _of_text(texts: Any, mark: Mark) -> Cells:
    # A column that starts with words is quicker to read by its distinct cells. Both ways agree.
    start = pa.concat_arrays([texts[:100]])
    if (
        len(texts) > 1000
        and np.isnan(_plain_numbers(start, mark)).sum() > 50 + start.null_count / 2
    ):
        encoded = texts.dictionary_encode(null_encoding="encode")
        return _of_mixed(encoded.dictionary, mark)[_places(encoded)]
    return _of_mixed(texts, mark)


def _of_mixed(texts: Any, mark: Mark) -> Cells:
    numbers = _plain_numbers(texts, mark)
    rest = np.flatnonzero(~(np.abs(numbers) < EXACT_BELOW))
    if len(rest) == texts.null_count:
        return Cells(numbers, np.zeros(len(texts), np.uint8))
    places = pa.Array.from_buffers(pa.int64(), len(rest), [None, pa.py_buffer(rest)])
    # As bytes, since a Parquet file can hold strings that are not UTF-8.
    encoded = texts.take(places).view(pa.binary()).dictionary_encode(null_encoding="encode")
    others = _of_distinct(encoded.dictionary, mark)[_places(encoded)]
    codes = np.zeros(len(texts), np.min_scalar_type(len(others.words)))
    numbers[rest], codes[rest] = others.numbers, others.codes
    return Cells(numbers, codes, others.words)


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def cells_of(values: Any, mark: Mark = ".", dates: DateOrder | None = None) -> Cells:
    """From an array of any type. `mark` and `dates` apply to text, and a duration is in days."""
    if not len(values):
        return Cells.of_values([])
    kind, values = values.type, _whole(values)
    if pa.types.is_dictionary(kind):
        return replace(cells_of(values.dictionary_decode(), mark, dates), kind="category")
    if is_text(kind):
        return replace(_of_text(values.cast(pa.string()), mark), dates=dates)
    if pa.types.is_float64(kind):
        return Cells.of_numbers(_floats(values))
    if pa.types.is_floating(kind):
        # By its shortest spelling, or 999.9 would become 999.900024.
        return Cells.of_numbers(_floats(values.cast(pa.string())))
    if pa.types.is_integer(kind) and not (np.abs(_floats(values)) >= EXACT_BELOW).any():
        return Cells.of_numbers(_floats(values))
    if pa.types.is_date(kind):
        return cells_of(values.cast(pa.timestamp("s"), safe=False))
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        days = Cells.of_numbers(_floats(values.cast(pa.int64())) / _PER_DAY[kind.unit])
        return replace(days, kind="date") if pa.types.is_timestamp(kind) else days
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return _of_text(values.cast(pa.string()), ".")
    try:
        return Cells.of_values(values.to_pylist(), mark)
    except (ValueError, OverflowError):
        # Lists and structs, which no job can use, may hold what Python cannot.
        return Cells.of_numbers(np.full(len(values), np.nan))


def array_of(values: Floats, column: Column) -> Any:
    """What `Cells.read` gave for `column`, as an array that `cells_of` reads the same again."""
    valid = pa.py_buffer(np.packbits(~np.isnan(values), bitorder="little"))
    if column.kind == "number":
        return pa.Array.from_buffers(pa.float64(), len(values), [valid, pa.py_buffer(values)])
    whole = np.rint(np.nan_to_num(values) * (_PER_DAY["us"] if column.date else 1)).astype(np.int64)
    integers = pa.Array.from_buffers(pa.int64(), len(values), [valid, pa.py_buffer(whole)])
    if column.date:
        return integers.view(pa.timestamp("us"))
    # The last is longer than every level, so it stands for any other.
    words = [text.encode() for text in (*column.levels, "other " + "".join(column.levels))]
    ends = pa.py_buffer(np.cumsum([0, *map(len, words)], dtype=np.int32))
    texts = pa.Array.from_buffers(
        pa.string(), len(words), [None, ends, pa.py_buffer(b"".join(words))]
    )
    return texts.take(integers)
