"""A first schema, from rows that are at hand."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.formats import plural
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.schema import Column, Schema
from fedxai_core.tables.cells import Cells, key, spell
from fedxai_core.tables.table import Table

# Words that stand for no value. "None" is left out: it is often a level.
MISSING_WORDS = re.compile(r"[?.*-]+|n/?a|n\.a\.|[-+]?(nan|inf|infinity)|null|missing|#\S+[!?a]")

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{4}}-\d\d$|\d{{1,2}}:\d\d"
    rf"|\d{{1,2}}[- ]{_MONTH}[-, ]+\d\d|{_MONTH}[- ]\d{{1,4}}\b)"
)
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|mrn|ssn)$|^id[\W_]|^unnamed: \d+$|^__index_level_\d+__$"
    r"|^(subject|patient|person|participant)$"
    r"|^(subject|patient|person|participant|customer|user|member|record|case|row)"
    r"[\W_]*(#|id|no\.?|nr\.?|number)$)|[a-z](ID|Id)$"
)
_DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|datetime|timestamp)$|^date[\W_]")
_MARKERS = {-1, -9, -200, *(sign * (10**n - 1) for n in range(2, 10) for sign in (-1, 1))}


@dataclass(frozen=True)
class Draft:
    """`notes` say what was left out or taken as missing. `ids` name the columns left out as ids."""

    schema: Schema
    notes: tuple[str, ...]
    ids: tuple[str, ...]


class _Unusable(Exception):
    """Why a column is left out."""


class _Profile:
    """What one column holds, over all tables."""

    def __init__(self, name: str, parts: Sequence[Cells]) -> None:
        self.name = name
        self.numbers: Floats = np.concatenate([p.numbers[~np.isnan(p.numbers)] for p in parts])
        self.values, self.counts = np.unique(self.numbers, return_counts=True)
        self.words: Counter[str] = Counter()
        self.spelling: dict[str, str] = {}
        for part in parts:
            counts = np.bincount(part.codes[np.isnan(part.numbers)].astype(np.intp))
            for code in np.flatnonzero(counts[1:]) + 1:
                self.words[part.keys[code]] += int(counts[code])
                self.spelling.setdefault(part.keys[code], part.words[code])
        absent = sorted(filter(MISSING_WORDS.fullmatch, self.words))
        self.missing = tuple(self.spelling[word] for word in absent)
        for word in absent:
            del self.words[word]

    @property
    def is_numeric(self) -> bool:
        """Numbers beside a few common words, as in 1, 2 and 3+, are levels if they are few."""
        common = max(self.words.values(), default=0) >= ROW_FLOOR
        if common and len(self.values) <= 20:
            return False
        return len(self.numbers) > self.words.total()

    def markers(self) -> list[str]:
        """Codes such as -200 or 999 that stand far outside all other values."""
        values, counts, found = self.values, self.counts, []
        for end in (0, -1):
            if len(values) < 3 or values[end] not in _MARKERS:
                continue
            rest = slice(1, None) if end == 0 else slice(-1)
            gap, span = abs(values[rest][end] - values[end]), np.ptp(values[rest])
            alone_negative = values[end] < 0 <= values[rest][0] and len(values) > 20
            # Prices such as 19, 49 and 99 are real, so a positive code must stand further out.
            if gap > span * (3 if values[end] > 0 else 1) or (
                alone_negative and counts[end] > 1 and values[end] != -1
            ):
                found.append(spell(values[end]))
                values, counts = values[rest], counts[rest]
        return found

    def is_id(self) -> bool:
        counting = len(self.values) == len(self.numbers) >= 50 and np.all(np.diff(self.values) == 1)
        return bool(_ID_NAME.search(self.name) or (counting and _in_order(self.numbers)))

    def is_date(self) -> bool:
        dates = [bool(_DATE.match(word)) for word, _ in zip(self.words, range(200), strict=False)]
        return bool(_DATE_NAME.search(self.name)) or (
            not self.is_numeric and sum(dates) > len(dates) / 2
        )

    def as_number(self, notes: list[str]) -> Column:
        markers = self.markers()
        if len(self.values) - len(markers) < 2:
            raise _Unusable("it is constant")
        if self.words:
            example = self.spelling[self.words.most_common(1)[0][0]]
            notes.append(
                f"{self.name}: text such as {example!r} is no number, and is taken as missing "
                f"({plural(self.words.total(), 'row')})"
            )
        return Column(self.name, missing=(*self.missing, *markers))

    def as_category(self, notes: list[str]) -> Column:
        counts = Counter({self.spelling[word]: count for word, count in self.words.items()})
        frequent = self.counts >= ROW_FLOOR
        for value, count in zip(self.values[frequent], self.counts[frequent], strict=True):
            counts[spell(value)] = int(count)
        total = self.words.total() + len(self.numbers)
        if len(counts) == 1 and counts.total() == total:
            raise _Unusable("it is constant")
        levels = [level for level, n in counts.most_common(limits.LEVELS) if n >= ROW_FLOOR]
        other = total - sum(counts[level] for level in levels)
        if other > total / 2:
            raise _Unusable(
                f"most of its text, such as {counts.most_common(1)[0][0]!r}, is no number, and "
                f"too varied for {limits.LEVELS} levels of {ROW_FLOOR} rows or more"
            )
        if other:
            notes.append(f"{self.name}: rare levels count as other ({plural(other, 'row')})")
        return Column(self.name, tuple(sorted(levels, key=key)), missing=self.missing)


def _in_order(numbers: Floats) -> bool:
    return bool(np.mean(np.abs(np.diff(numbers)) == 1) > 0.9)


def _target(profile: _Profile, notes: list[str]) -> Column:
    if not profile.numbers.size and not profile.words.keys() - {"true", "false"} and profile.words:
        return Column(profile.name, missing=profile.missing)
    require(
        len(profile.numbers) > profile.words.total(),
        f"the target {profile.name!r} does not hold numbers: name another with --target",
    )
    try:
        return profile.as_number(notes)
    except _Unusable:
        notes.append(f"{profile.name}: the target is constant")
        return Column(profile.name, missing=profile.missing)


def draft_schema(tables: Sequence[Table], target: str | None = None) -> Draft:
    """The target defaults to the last column. Levels come from the rows, and no bounds do."""
    require(sum(map(len, tables)), f"{tables[0].source} has no rows")
    target = tables[0].columns[-1] if target is None else target
    for table in tables:
        table.require_for_owner([target])
    names = {key(name): name for table in reversed(tables) for name in table.columns}
    order = dict.fromkeys(key(name) for table in tables for name in table.columns)
    notes: list[str] = []
    ids: list[str] = []
    inputs: list[Column] = []
    label = _target(_Profile(names[key(target)], [table[target] for table in tables]), notes)
    for name in (names[folded] for folded in order if folded != key(target)):
        try:
            if lacking := [table.source for table in tables if name not in table]:
                raise _Unusable(f"{lacking[0]} does not have it")
            profile = _Profile(name, [table[name] for table in tables])
            if not profile.numbers.size and not profile.words:
                raise _Unusable("it is empty")
            if profile.is_id():
                ids.append(name)
                raise _Unusable("it looks like an id")
            if profile.is_date():
                raise _Unusable("it looks like a date or a time")
            inputs.append((profile.as_number if profile.is_numeric else profile.as_category)(notes))
        except _Unusable as reason:
            notes.append(f"{name}: left out, as {reason}")
    require(inputs, f"no column besides the target {label.name!r} is usable. {'; '.join(notes)}")
    width = sum(column.width for column in inputs)
    require(
        width <= limits.FEATURES,
        f"{width:,} inputs after encoding is over the limit of {limits.FEATURES}: take columns "
        "out of the file, or write a schema that lists fewer",
    )
    columns = (*inputs, label)
    for marker in dict.fromkeys(marker for column in columns for marker in column.missing):
        where = ", ".join(column.name for column in columns if marker in column.missing)
        notes.append(f"{marker!r} is taken as missing in {where}")
    return Draft(Schema(label, tuple(inputs)), tuple(notes), tuple(ids))
