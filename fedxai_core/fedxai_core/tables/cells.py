"""One column of a table. A cell is a number, a word or blank, whatever its neighbours are."""

import hashlib
import math
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Bools, Floats
from fedxai_core.schema import Column, fold
from fedxai_core.tables.numbers import DecimalMark, parse_number
from fedxai_core.tables.options import DateOrder, Mark

Codes = NDArray[np.unsignedinteger]
Indices = NDArray[np.intp] | Bools | slice

# From here on, float64 cannot tell neighbouring integers apart, so an id keeps its text too.
EXACT_BELOW = 2.0**53

_TRUTH = {"true": 1.0, "false": 0.0}


def tidy(text: str) -> str:
    """Trimmed and on one line. Stray separators alone count as blank."""
    text = " ".join(text.split()).strip("\0")
    return text if text.strip(",;") else ""


def key(text: str) -> str:
    """What names and levels are matched by: `fold`, however spaces and accents are encoded."""
    return fold(tidy(unicodedata.normalize("NFKC", text)))


def spell(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


@dataclass(frozen=True, repr=False)
class Cells:
    """`numbers` is NaN where a cell is no number. `codes` index `words`, whose first is blank."""

    numbers: Floats
    codes: Codes
    words: tuple[str, ...] = ("",)
    dates: DateOrder | None = None

    @classmethod
    def of_numbers(cls, numbers: Floats) -> "Cells":
        return cls(np.where(np.isfinite(numbers), numbers, np.nan), np.zeros(len(numbers), "u1"))

    @classmethod
    def of_values(cls, values: Iterable[object]) -> "Cells":
        """From Python's numbers, strings and None. Strings are read with a decimal point."""
        builder = CellsBuilder(DecimalMark("."))
        builder.add_values(values, 1)
        return builder.finish(".")

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: Indices) -> "Cells":
        return Cells(self.numbers[which], self.codes[which], self.words)

    @cached_property
    def keys(self) -> list[str]:
        return [key(word) for word in self.words]

    @property
    def blank(self) -> Bools:
        blank: Bools = np.isnan(self.numbers) & (self.codes == 0)
        return blank

    @property
    def absent(self) -> Bools:
        return self.blank

    def texts(self, mark: Mark = ".") -> list[str]:
        return [
            self.text(n) if self.codes[n] else self.text(n).replace(".", mark)
            for n in range(len(self))
        ]

    def text(self, row: int) -> str:
        word, number = self.words[self.codes[row]], self.numbers[row]
        return word if word or math.isnan(number) else spell(number)

    def equals(self, other: "Cells") -> bool:
        return np.array_equal(self.labels(), other.labels())

    def compact(self) -> "Cells":
        """Without the words that no cell holds."""
        used = np.bincount(self.codes.astype(np.intp), minlength=len(self.words)) > 0
        used[0] = True
        renumbered = (used.cumsum() - 1).astype(np.min_scalar_type(used.sum()))
        words = tuple(self.words[code] for code in np.flatnonzero(used))
        return Cells(self.numbers, renumbered[self.codes], words)

    def reader(
        self, column: Column, spelt: dict[str, float] | None = None
    ) -> Callable[[slice], Floats]:
        """Gives stretches of the column of `Rows.x` that these cells make. It never raises."""
        listed = {level: float(place) for place, level in enumerate(column.levels)}
        listed |= dict.fromkeys(column.missing, math.nan) | (spelt or {})
        by_key = ({} if column.levels else _TRUTH) | {key(t): v for t, v in listed.items()}
        other = len(column.levels) or math.nan
        of_words = np.array([by_key.get(word, other) if word else math.nan for word in self.keys])
        # A listed 2 also matches the cells 2.0 and 2,0.
        by_number = {n: v for t, v in listed.items() if not math.isnan(n := parse_number(t))}

        def read(piece: slice) -> Floats:
            numbers = self.numbers[piece]
            values = np.full(len(numbers), other, float) if column.levels else numbers.copy()
            for number, value in by_number.items():
                values[numbers == number] = value
            words = np.isnan(numbers)
            values[words] = of_words[self.codes[piece][words]]
            return values

        return read

    def read(self, column: Column, spelt: dict[str, float] | None = None) -> Floats:
        return self.reader(column, spelt)(slice(None))

    def labels(self) -> NDArray[np.uint64]:
        """Equal for equal cells, in any file and process. All blank cells share one."""
        digests = b"".join(
            hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest()
            for word in self.keys
        )
        of_words = np.frombuffer(digests, "<u8")[self.codes]
        is_word = np.isnan(self.numbers) | (self.codes > 0)
        # Adding zero turns -0.0 into 0.0.
        return np.where(is_word, of_words, (self.numbers + 0.0).view(np.uint64))


class CellsBuilder:
    """Collects a column piece by piece. Words wait until the file's decimal mark is settled."""

    def __init__(self, decimal: DecimalMark, rows: int = 0) -> None:
        self.decimal = decimal
        # Room for the expected `rows`, since joining pieces would hold the column twice.
        self._numbers = np.empty(rows)
        self._filled = 0
        self._codes: dict[int, Codes] = {}
        self._words = {"": 0}

    @property
    def has_words(self) -> bool:
        return len(self._words) > 1

    def code(self, text: str, line: int) -> int:
        word = tidy(text)
        if word not in self._words:
            self.decimal.observe(word, line)
            self._words[word] = len(self._words)
        return self._words[word]

    def add(self, numbers: Floats, codes: Codes) -> None:
        start, self._filled = self._filled, self._filled + len(numbers)
        if self._filled > len(self._numbers):
            self._numbers = np.resize(self._numbers, start + self._filled)
        self._numbers[start : self._filled] = numbers
        if codes.any():
            self._codes[start] = codes.astype(np.min_scalar_type(len(self._words)))

    def add_values(self, values: Iterable[object], first_line: int) -> None:
        numbers, codes = [], []
        for line, value in enumerate(values, first_line):
            number, code = math.nan, 0
            if isinstance(value, float):
                number = value if math.isfinite(value) else math.nan
            elif type(value) is int and abs(value) < EXACT_BELOW:
                number = float(value)
            elif value is not None:
                code = self.code(str(value), line)
            numbers.append(number)
            codes.append(code)
        self.add(np.array(numbers, np.float64), np.array(codes, np.uint32))

    def finish(self, mark: Mark) -> Cells:
        numbers = self._numbers[: self._filled]
        codes = np.zeros(self._filled, np.min_scalar_type(len(self._words)))
        while self._codes:
            start, piece = self._codes.popitem()
            codes[start : start + len(piece)] = piece
        spelt = np.array([parse_number(word, mark) for word in self._words])
        cells = Cells(numbers, codes, tuple(self._words))
        if np.isnan(spelt).all():
            return cells
        np.fmax(numbers, spelt[codes], out=numbers)
        codes[(np.abs(spelt) < EXACT_BELOW)[codes]] = 0
        return cells.compact()
