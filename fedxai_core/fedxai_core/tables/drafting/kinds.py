"""What one column holds: a quantity, a category, a date or an id.

Every judgement rests on the name or on a share of the cells, so that no stray cell decides it.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Bools, Floats
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.offer import Kind
from fedxai_core.schema import Column
from fedxai_core.tables import names
from fedxai_core.tables.cells import MISSING_WORDS, PADDED, Cells, spell
from fedxai_core.tables.dates import DAY_COUNTS, NO_DATES, parse_date
from fedxai_core.tables.numbers import LIMIT

_NINES = [10**digits - step for digits in range(2, 10) for step in (1, 0.1, 0.01)]
MISSING_CODES = np.array([-1, -9, -200, *np.round(_NINES, 2), *-np.round(_NINES, 2)])

_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}|\d\d?:\d\d")
_AS_DATE = Column("date", date=True)
_OR_MORE = re.compile(r"[\d.,]+( ?\+| or .*| and .*)$")
_LETTERED = re.compile(r"[a-z]\d[\d.]+$")


class Unusable(Exception):
    """Why a column is left out."""


@dataclass(frozen=True, repr=False)
class Candidates:
    """Candidates for a list of levels or codes, and the one that each row holds, or -1. With
    codes come each row's `other` number, which is NaN if it is a candidate."""

    spellings: list[str]
    held: NDArray[np.signedinteger]
    other: Floats | None = None

    def near(self, code: str) -> Bools:
        """The rows which show that a code such as -200 or 999 is a real value, since their own
        number comes within a factor of 3 of it, or passes it. Near -1 is all up to 3."""
        assert self.other is not None
        edge = 3 if code == "-1" else float(code) / 3
        return self.other <= edge if code[0] == "-" else self.other >= edge


class Profile:
    """`known` counts the cells that are not absent. Fewer than `few` of them are strays."""

    def __init__(self, name: str, cells: Cells) -> None:
        self.name, self.cells, self._words = name, cells, names.words_of(name)
        self._present, self._is_number = ~cells.absent, ~np.isnan(cells.numbers)
        self.known, self.numbers = int(self._present.sum()), cells.numbers[self._is_number]
        self.few = 1 if len(cells) < 20 else min(ROW_FLOOR, max(2, len(cells) // 12))
        self.values, self.counts = np.unique(self.numbers, return_counts=True)
        self._held = np.bincount(cells.codes.astype(np.intp), minlength=len(cells.words))
        self.text: Bools = self._present & ~self._is_number

    @property
    def markers(self) -> tuple[str, ...]:
        """The words for no value that it holds, such as n/a."""
        found = {self.cells.keys[code]: self.cells.words[code] for code in self._held.nonzero()[0]}
        return tuple(found[key] for key in sorted(found) if MISSING_WORDS.fullmatch(key))

    def _matching(self, pattern: re.Pattern[str]) -> int:
        return int(self._held[list(map(bool, map(pattern.match, self.cells.keys)))].sum())

    @cached_property
    def levels(self) -> Candidates:
        """Spellings that differ only in case are still apart."""
        cells = self.cells
        plain = self._is_number & (cells.codes == 0)
        values, which = np.unique(cells.numbers[plain], return_inverse=True)
        held = np.where(self._present, cells.codes.astype(np.int64), -1)
        held[plain] = len(cells.words) + which
        spelt = replace(Cells.of_numbers(values), kind=cells.kind).texts()
        return Candidates([*cells.words, *spelt], held)

    @cached_property
    def codes(self) -> Candidates:
        """The cells that hold a number which often stands for no value."""
        held = np.full(len(self.cells), -1, np.int8)
        for place in np.flatnonzero(np.isin(MISSING_CODES, self.values)):
            held[self.cells.numbers == MISSING_CODES[place]] = place
        numbers = self.cells.numbers
        other = np.where(held < 0, numbers, np.nan) if (held >= 0).any() else numbers
        return Candidates(list(map(spell, MISSING_CODES)), held, other)

    @property
    def missing_codes(self) -> list[str]:
        """Those of `codes` that lie far from the other values, but for strays."""
        codes, varies = self.codes, np.isin(self.values, MISSING_CODES, invert=True).sum() > 1
        counts = np.bincount(codes.held[codes.held >= 0])
        held = {codes.spellings[place]: counts[place] for place in np.flatnonzero(counts)}
        return [c for c in held if varies and codes.near(c).sum() <= min(5, held[c] // 10)]

    @property
    def may_count_days(self) -> bool:
        """Whether its numbers are what a spreadsheet stores for dates from 1990 to 2040."""
        within = self.counts[(self.values > 32_874) & (self.values < 51_136)].sum()
        return bool(within > 0.95 * self.known and len(self.values) > self.few)

    @property
    def no_dates(self) -> list[str]:
        """The dates for no value that it holds, such as 9999-12-31."""
        days = self.cells.read(_AS_DATE)
        return [date for date in NO_DATES if (days == parse_date(date)).any()]

    @property
    def is_constant(self) -> bool:
        words = np.unique(self.cells.keys, return_inverse=True)[1]
        texts = np.bincount(words[self.cells.codes[self.text]], minlength=1)
        limits = self._matching(LIMIT)
        if limits > self.known - self.few:
            return self.known - int(self._held[1:].max()) < self.few
        return self.known - int(max(self.counts.max(initial=0), texts.max())) < self.few

    @property
    def is_numeric(self) -> bool:
        """Numbers beside a common word, as in 1, 2 and 3+, are levels if they are few. So are
        limits with no plain number between them, as in <65 and >=65."""
        words = np.bincount(self.cells.codes[self.text].astype(np.intp), minlength=1)
        plain = len(self.numbers) - self._matching(LIMIT)
        common = max(words.max(), self._matching(_OR_MORE)) >= ROW_FLOOR
        if (common and len(self.values) <= 20) or plain < min(self.few, 3):
            return False
        return len(self.numbers) > self.known / 2

    @property
    def is_padded(self) -> bool:
        """Leading zeros, but not on a short run of numbers such as the months 01 to 12."""
        if self._matching(PADDED) < max(self.few, self.known / 100):
            return False
        low, high = np.quantile(self.numbers, [0.01, 0.99]) if len(self.numbers) else (0, 0)
        return not (high - low < 150 and len(self.values) > 0.8 * (high - low))

    @property
    def is_code(self) -> bool:
        """Numbers that name things, as diagnosis and postal codes do."""
        if self.is_padded or self._matching(_LETTERED) >= max(self.few, self.known / 100):
            return True
        named = names.CODE.fullmatch(self._words) and not names.QUANTITY.search(self._words)
        return bool(named or names.KEY.fullmatch(self._words)) and not self._mostly_distinct

    @property
    def _mostly_distinct(self) -> bool:
        return len(self.values) + int((self._held[1:] > 0).sum()) > 0.8 * self.known

    @property
    def is_id(self) -> bool:
        if names.PERSON.fullmatch(self._words) or names.ID.fullmatch(self._words):
            # A phone that one has or has not is no phone number.
            return len(self.values) + len(self.cells.words) > 3
        if names.KEY.fullmatch(self._words):
            return len(self.values) + len(self.cells.words) > self.known / 5
        if len(self.numbers) < 50 or not self._mostly_distinct or self._whole < 0.95:
            return False
        if names.MAYBE_ID.fullmatch(self._words):
            return True
        if self.is_padded or np.mean(np.abs(np.diff(self.numbers)) == 1) > 0.9:
            return True
        low, high = np.quantile(self.numbers, [0.01, 0.99])
        if high - low < 1.2 * len(self.values) and len(self.values) > 0.98 * len(self.numbers):
            return True  # a run of numbers, shuffled
        # Quantities differ in their number of digits, unlike phone and account numbers.
        digits = np.bincount(np.log10(self.numbers.clip(1)).astype(np.intp))
        return bool(digits[8:].max(initial=0) > 0.95 * len(self.numbers))

    @property
    def _whole(self) -> float:
        return float(np.mean(self.numbers % 1 == 0))

    @property
    def is_date(self) -> bool:
        if self.cells.kind == "date":
            return True
        if len(self.numbers) > self.known / 2 and np.median(self.values) < 1900_00_00:
            return False
        some = self.cells[np.flatnonzero(self._present)[:: self.known // 500 + 1]]
        days = replace(Cells.of_values(some.texts()), dates=some.dates).read(_AS_DATE)
        # Few quantities of eight digits would pass for a date such as 20240131.
        if len(self.numbers) > self.known / 2 and not names.DATE.fullmatch(self._words):
            return bool(len(self.values) >= 20 and np.isfinite(days).mean() > 0.95)
        return bool(np.isfinite(days).sum() > len(days) / 2)

    def kind(self, wanted: bool = False) -> Kind:
        """A column that the user has `wanted` is never taken for an id or a time."""
        if self.known < self.few:
            raise Unusable("it is empty")
        if self.is_date:
            return "date"
        if self.is_id and not wanted:
            raise Unusable("it looks like an id")
        timed = self._matching(_TIME) > self.known / 2 or names.DATE.fullmatch(self._words)
        if timed and not wanted and len(self.numbers) > self.known / 2:
            raise Unusable(f"it is named like a date, but holds numbers. {DAY_COUNTS}")
        if timed and not wanted:
            raise Unusable("it looks like a time, or a date that needs --dates or a 4-digit year")
        coded = self.cells.kind == "category" or not self.is_numeric or self.is_code
        return "category" if coded else "number"
