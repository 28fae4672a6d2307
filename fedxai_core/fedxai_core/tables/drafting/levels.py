"""Which levels and missing codes a proposed schema or catalogue lists for each column."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Ints
from fedxai_core.formats import plural
from fedxai_core.offer import Kind
from fedxai_core.schema import Column, fold
from fedxai_core.tables.cells import Cells, spellings_of
from fedxai_core.tables.dates import DAY_COUNTS, NO_DATES
from fedxai_core.tables.drafting.kinds import Candidates, Profile, Unusable

# A private draft lists these in every column, since one cell must not decide what is listed.
FIXED_MARKERS = ("?", "NA", "N/A", "NaN", "null", "missing", "-", ".", "#N/A")

_PAIRS = [("0", "1"), ("no", "yes"), ("false", "true"), ("n", "y"), ("negative", "positive")]
_LAST = {yes for _, yes in _PAIRS} | {"t", "ja", "oui", "si", "sí", "pos", "present"}

# Takes each category's levels, each number's missing codes, and each row's person, counted from 0.
# Returns what may be listed, commonest first: a list for each category, then for each number.
Threshold = Callable[[Sequence[Candidates], Sequence[Candidates], Ints], list[list[str]]]


def level_key(text: str) -> str:
    return spellings_of(fold(text))[0]


def common_levels(candidates: Candidates, persons: Ints, floor: int) -> list[str]:
    """What `floor` persons or more hold, commonest first, each in its commonest spelling."""
    held, count = candidates.held[candidates.held >= 0], len(candidates.spellings)
    rows = np.bincount(held, minlength=count)
    first: dict[str, int] = {}
    same = np.zeros(count, np.int64)
    for place in np.argsort(-rows, kind="stable")[: np.count_nonzero(rows)].tolist():
        same[place] = first.setdefault(level_key(candidates.spellings[place]), place)
    pairs = np.sort(persons[candidates.held >= 0] * count + same[held])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    holders = np.bincount(pairs % max(count, 1), minlength=count)
    order = np.argsort(-holders, kind="stable")[: np.count_nonzero(holders >= floor)]
    return [candidates.spellings[place] for place in order]


def in_order(levels: Iterable[str]) -> tuple[str, ...]:
    """Numbers by size, then words, and last 1, yes, true and the like if there are two."""
    levels = list(levels)
    sizes = np.nan_to_num(Cells.of_values(levels).numbers, nan=np.inf).tolist()
    last = [len(levels) == 2 and fold(level) in _LAST - {"1"} for level in levels]
    return tuple(
        row[-1] for row in sorted(zip(last, sizes, map(fold, levels), levels, strict=True))
    )


class ColumnList:
    """Collects the columns that are usable, and then lists their levels and codes together."""

    def __init__(self, persons: Ints, floor: int, threshold: Threshold | None = None) -> None:
        self._persons, self._floor, self._threshold = persons, floor, threshold
        self.chosen: list[tuple[Profile, Kind]] = []
        self.notes: list[str] = []
        self.ids: list[str] = []

    def leave_out(self, name: str, reason: object) -> None:
        self.notes.append(f"{name}: left out, as {reason}")
        if str(reason).endswith("an id"):
            self.ids.append(name)

    def add(self, profile: Profile, kind: Kind) -> None:
        if kind == "category" and not yes_no_levels(profile):
            levels = set(map(level_key, common_levels(profile.levels, self._persons, self._floor)))
            listed = np.array(
                [level_key(text) in levels for text in profile.levels.spellings] + [False]
            )
            least = 0.1 if profile.is_code else 0.5
            if listed[profile.levels.held].sum() < least * profile.known:
                example = profile.cells.text(int(np.argmax(profile.levels.held >= 0)))
                raise Unusable(
                    f"most of its text, such as {example!r}, is no quantity, and too varied for "
                    f"levels that {self._floor} persons or more hold"
                )
        self.chosen.append((profile, kind))

    def columns(self, room: float = np.inf, whole: str = "") -> list[Column]:
        """At most `room` features in all, for which no level of the column `whole` is cut."""
        categories = [profile for profile, kind in self.chosen if kind == "category"]
        # No and yes come from a fixed list, so both are listed however rare, and nothing is paid.
        pairs = {p: self._spelt(p, pair) for p in categories if (pair := yes_no_levels(p))}
        categories = [profile for profile in categories if profile not in pairs]
        numbers = [profile for profile, kind in self.chosen if kind == "number"]
        levels = [profile.levels for profile in categories]
        if self._threshold:
            lists = self._threshold(levels, [p.codes for p in numbers], self._persons)
        else:
            lists = [common_levels(candidates, self._persons, self._floor) for candidates in levels]
            lists += [profile.missing_codes for profile in numbers]
        listed = dict(zip(categories + numbers, lists, strict=True)) | pairs
        inputs = [(profile, kind) for profile, kind in self.chosen if profile.name != whole]
        widths = np.array([len(listed[p]) if kind == "category" else 1 for p, kind in inputs])
        most = next((n for n in range(limits.LEVELS, 2, -1) if widths.clip(0, n).sum() <= room), 2)
        columns = []
        for profile, kind in self.chosen:
            found = listed.get(profile, [])
            if kind == "category" and not found:
                self.leave_out(profile.name, "no level of it is common enough to be made public")
            else:
                cut = limits.LEVELS if profile.name == whole else most
                columns.append(self._column(profile, kind, found, cut))
        return columns

    def _spelt(self, profile: Profile, pair: Sequence[str]) -> list[str]:
        """As the rows commonly spell them, unless that would have to be paid for."""
        common = (
            [] if self._threshold else common_levels(profile.levels, self._persons, self._floor)
        )
        spelt = {fold(level): level for level in common}
        return [spelt.get(level, level) for level in pair]

    def _column(self, profile: Profile, kind: Kind, found: list[str], most: int) -> Column:
        name, markers = profile.name, FIXED_MARKERS if self._threshold else profile.markers
        if kind == "category":
            column = Column(name, in_order(found[:most]), missing=markers)
            if len(found) > most:
                self.notes.append(f"{name}: kept the {most} commonest of {len(found):,} levels")
            if other := int((profile.cells.read(column) == len(column.levels)).sum()):
                self.notes.append(f"{name}: rare levels count as other ({plural(other, 'row')})")
            if profile.is_numeric and profile.cells.kind != "category" and len(found) > 2:
                self.notes.append(f"{name}: its numbers are taken as codes, not as quantities")
            return column
        codes, bounds = sorted(found, key=float), None
        if kind == "date":
            codes = list(NO_DATES) if self._threshold else profile.no_dates
        elif self._threshold and yes_no_levels(profile) == _PAIRS[0]:
            # Noise could hide a rare 1, and leave a range from 0 to 0.
            bounds = 0.0, 1.0
        column = Column(name, missing=(*markers, *codes), bounds=bounds, date=kind == "date")
        if kind == "number" and profile.may_count_days:
            self.notes.append(f"{name}: taken as numbers, but they may be dates. {DAY_COUNTS}")
        if (strange := profile.cells.unparsed(column)).any():
            self.notes.append(
                f"{name}: text such as {profile.cells.text(int(strange.argmax()))!r} is no {kind}, "
                f"and is taken as missing ({plural(strange.sum(), 'row')})"
            )
        return column

    def note_markers(self, columns: Sequence[Column]) -> None:
        for marker in dict.fromkeys(marker for column in columns for marker in column.missing):
            if not (self._threshold and marker in (*FIXED_MARKERS, *NO_DATES)):
                where = ", ".join(column.name for column in columns if marker in column.missing)
                self.notes.append(f"{marker!r} is taken as missing in {where}")


def yes_no_levels(profile: Profile) -> tuple[str, ...]:
    """The levels of a column that holds 0 and 1, no and yes or the like, but for strays. They come
    from a fixed list, in lower case."""
    codes = list(map(float, profile.missing_codes))
    known = profile.known - int(np.isin(profile.numbers, codes).sum())
    for pair in _PAIRS[len(profile.numbers) <= known / 2 :]:
        if known - (profile.cells.read(Column("pair", pair)) < 2).sum() < profile.few:
            return pair
    return ()
