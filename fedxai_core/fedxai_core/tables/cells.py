"""One column of a table, and the one way in which a cell is read, wherever it came from.

A cell is a number, a word or blank, whatever its neighbours are. A number keeps its word too where
that says more: leading zeros, a limit such as <5, or more digits than a float holds.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Bools, Floats
from fedxai_core.schema import Column, fold
from fedxai_core.tables.dates import parse_date, spell_date
from fedxai_core.tables.numbers import LIMIT, parse_number
from fedxai_core.tables.options import DateOrder, Mark

Indices = NDArray[np.intp] | Bools | slice

# From here on, float64 cannot tell neighbouring integers apart.
EXACT_BELOW = 2.0**53
# Words that stand for no value. "None" is left out: it is often a level.
MISSING_WORDS = re.compile(r"[?.*-]+|n/?a|n\.a\.|[-+]?(nan|inf|infinity)|null|missing|#\S+[!?a]")
PADDED = re.compile(r"0\d")

TRUTH = {"true": 1.0, "false": 0.0}


def tidy(text: str) -> str:
    """Trimmed and on one line. Stray separators alone count as blank."""
    text = " ".join(text.replace("\0", " ").split())
    return text if text.strip(",; ") else ""


def spellings_of(word: str) -> tuple[str, ...]:
    """A word without and with a full stop, which make one level unless both are listed."""
    bare = word.removesuffix(".")
    return (bare, f"{bare}.") if bare[-2:].isalpha() else (word,)


def spell(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def _cell(value: object, mark: Mark) -> tuple[float, str]:
    """The number and the word of any Python value."""
    if isinstance(value, float):
        return (value if math.isfinite(value) else math.nan), ""
    if value is None:
        return math.nan, ""
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "D")), ""
    if isinstance(value, timedelta):
        return value / timedelta(days=1), ""
    if isinstance(value, Integral) and not isinstance(value, bool) and abs(int(value)) < 2**53:
        return float(value), ""
    if isinstance(value, bytes | memoryview):
        value = bytes(value).decode(errors="backslashreplace")
    word = tidy(str(value))
    number = parse_number(word, mark if isinstance(value, str) else ".")
    plain = abs(number) < EXACT_BELOW and not (LIMIT.match(word) or PADDED.match(word))
    return number, "" if plain else word


@dataclass(frozen=True, repr=False)
class Cells:
    """`numbers` is NaN where a cell is no number. `codes` index `words`, whose first is blank.

    `kind` is what a typed source declares: the numbers of a date are days since 1970. `dates` is
    the order in which words such as 01/02/2024 are read.
    """

    numbers: Floats
    codes: NDArray[np.unsignedinteger]
    words: tuple[str, ...] = ("",)
    kind: Literal["date", "category"] | None = None
    dates: DateOrder | None = None

    @classmethod
    def of_numbers(cls, numbers: Floats) -> "Cells":
        return cls(np.where(np.isfinite(numbers), numbers, np.nan), np.zeros(len(numbers), "u1"))

    @classmethod
    def of_values(cls, values: Iterable[object], mark: Mark = ".") -> "Cells":
        """From Python's numbers, strings, dates and None. `mark` is the strings' decimal mark."""
        values = list(values)
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {float, int, Decimal}:
            with suppress(OverflowError, ValueError):
                numbers = np.array(values, np.float64)
                others = np.flatnonzero(~(np.abs(numbers) < EXACT_BELOW)).tolist()
                if kinds <= {float} or all(values[place] is None for place in others):
                    return cls.of_numbers(numbers)
        which: Indices = slice(None)
        if kinds == {str}:
            places = {value: place for place, value in enumerate(dict.fromkeys(values))}
            which, values = np.fromiter(map(places.__getitem__, values), np.intp), list(places)
        words, cells = {"": 0}, [_cell(value, mark) for value in values]
        codes = [words.setdefault(word, len(words)) for _, word in cells]
        numbers = np.array([number for number, _ in cells])
        return cls(numbers, np.array(codes, np.min_scalar_type(len(words))), tuple(words))[which]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: Indices) -> "Cells":
        return replace(self, numbers=self.numbers[which], codes=self.codes[which])

    @cached_property
    def keys(self) -> list[str]:
        # Words are tidy, so where they are ASCII only their case is left to fold.
        text = "\n".join(self.words)
        return text.lower().split("\n") if text.isascii() else list(map(fold, self.words))

    @property
    def blank(self) -> Bools:
        blank: Bools = np.isnan(self.numbers) & (self.codes == 0)
        return blank

    @cached_property
    def absent(self) -> Bools:
        """Blank, or a word such as n/a."""
        marker = np.fromiter(map(bool, map(MISSING_WORDS.fullmatch, self.keys)), bool)
        absent: Bools = self.blank | marker[self.codes]
        return absent

    def text(self, row: int) -> str:
        return self[row : row + 1].texts()[0]

    def texts(self, mark: Mark = ".") -> list[str]:
        """Every cell, spelt so that it reads the same again with that decimal mark."""
        write = spell_date if self.kind == "date" else spell
        return [
            self.words[code] if code or number != number else write(number).replace(".", mark)
            for number, code in zip(self.numbers.tolist(), self.codes.tolist(), strict=True)
        ]

    def read(self, column: Column, spellings: Mapping[str, float] | None = None) -> Floats:
        """The column of `Rows.x` that these cells make. No cell can make it raise.

        `spellings` gives further cells their values. Listed text matches a cell's word, or else
        its number: 2 matches 2.0 and 02, and 1 matches true.
        """
        listed = {level: float(place) for place, level in enumerate(column.levels)}
        listed |= dict.fromkeys(column.missing, math.nan) | dict(spellings or {})
        numbers = self.numbers
        if len(self.words) > 1 and not TRUTH.keys().isdisjoint(self.keys):
            numbers = np.fmax(numbers, self._by_word(TRUTH.get(k, math.nan) for k in self.keys))
        if column.levels:
            values = np.where(self.blank, np.nan, len(column.levels))
        elif column.date == (self.kind == "date"):
            values = numbers.copy()
        elif column.date:
            values = (numbers := self._days()).copy()
        else:
            values = np.full(len(self), np.nan)
        # A plain 38 comes last, and so wins over 038.
        for text in sorted(listed, key=lambda text: not PADDED.match(text)):
            if column.date or self.kind == "date":
                values[numbers == parse_date(text)] = listed[text]
            elif not LIMIT.match(text):
                values[numbers == TRUTH.get(fold(text), parse_number(text))] = listed[text]
        by_key = {fold(text): value for text, value in listed.items() if fold(text)}
        by_key = {other: by_key[key] for key in by_key for other in spellings_of(key)} | by_key
        if by_key and len(self.words) > 1:
            matched = np.array([word in by_key for word in self.keys])[self.codes]
            values = np.where(matched, self._by_word(by_key.get(k, 0) for k in self.keys), values)
        return values

    def _by_word(self, values: Iterable[float]) -> Floats:
        spread: Floats = np.fromiter(values, np.float64)[self.codes]
        return spread

    def _days(self) -> Floats:
        """From words, and from numbers such as 20240131."""
        days = self._by_word(parse_date(word, self.dates) for word in self.words)
        packed = (self.numbers >= 1900_00_00) & (self.numbers < 2100_00_00) & (self.codes == 0)
        distinct, which = np.unique(self.numbers[packed], return_inverse=True)
        days[packed] = np.array([parse_date(spell(number)) for number in distinct])[which]
        return days

    def unparsed(self, column: Column) -> Bools:
        """The cells of a number or a date that give no value, and are neither blank nor listed."""
        markers = dict.fromkeys(column.missing, 0.0)
        unparsed: Bools = np.isnan(self.read(column, markers)) & ~self.blank
        return unparsed

    def strange(self, column: Column, values: Floats) -> Bools:
        """The cells that are no listed level, or are text in a number or a date, given the
        `values` that they were read as."""
        strange: Bools = values == len(column.levels) if column.levels else np.isnan(values)
        if not column.levels and (strange := strange & ~self.absent).any():
            strange &= self.unparsed(column)
        return strange

    def labels(self) -> NDArray[np.uint64]:
        """Equal for equal cells, in any file and process. All blank cells share one."""
        keys = "\n".join(self.keys).encode(errors="replace").split(b"\n")
        digests = b"".join([hashlib.blake2b(key, digest_size=8).digest() for key in keys])
        of_words = np.frombuffer(digests, "<u8")[self.codes]
        is_word = np.isnan(self.numbers) | (self.codes > 0)
        # Adding zero turns -0.0 into 0.0.
        return np.where(is_word, of_words, (self.numbers + 0.0).view(np.uint64))


def joined(parts: Sequence[Cells]) -> Cells:
    """One after the other."""
    if len(parts) == 1:
        return parts[0]
    if len({part.kind == "date" for part in parts}) > 1:
        parts = [replace(Cells.of_values(part.texts()), dates=part.dates) for part in parts]
    words = {"": 0}
    codes = [
        np.array([words.setdefault(word, len(words)) for word in part.words], "u4")[part.codes]
        for part in parts
    ]
    numbers = np.concatenate([part.numbers for part in parts])
    return replace(parts[0], numbers=numbers, codes=np.concatenate(codes), words=tuple(words))
