"""The public description of a table, and rows read under it."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fedxai_core import limits
from fedxai_core.codec import Bools, Floats, Ints, Value
from fedxai_core.errors import require

Outcome = Literal["number", "binary", "classes", "amount"]
Operation = Literal[
    "log", "ratio", "difference", "days", "year", "month", "weekday", "group", "constant"
]

DATE_LEVELS = {
    "month": tuple("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()),  # noqa: SIM905
    "weekday": tuple("Mon Tue Wed Thu Fri Sat Sun".split()),  # noqa: SIM905
}
_OPERANDS = {
    "log": ("number",),
    "ratio": ("number", "number"),
    "difference": ("number", "number"),
    "days": ("date", "date"),
    "year": ("date",),
    "month": ("date",),
    "weekday": ("date",),
    "group": ("category",),
    "constant": (),
}
_MOST_OPERATIONS = 64


def fold(name: str) -> str:
    """The form in which column names and levels are compared: any case, any run of spaces, and
    however accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


class Derivation(Value, frozen=True, omit_defaults=True):
    """How a column follows from others of the same row: see `fedxai_core.derived`. `groups` has,
    for each level of the operand, the index of its new level."""

    operation: Operation
    of: tuple["Column", ...] = ()
    groups: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        needs = _OPERANDS[self.operation]
        has = ", ".join(f"the {column.kind} {column.name!r}" for column in self.of)
        require(
            tuple(column.kind for column in self.of) == needs,
            f"{self.operation} takes {' and '.join(f'a {kind}' for kind in needs)}, not {has}",
        )
        grouped = len(self.of[0].levels) if self.operation == "group" else 0
        require(len(self.groups) == grouped, "each level needs one group")


class Column(Value, frozen=True, omit_defaults=True):
    """A number, or a category if it has `levels`. `missing` lists cells that mean no value.

    A `date` is the number of days since 1970. `trend` declares that an `additive` model's
    prediction may only rise, or only fall, with this input.
    """

    name: str
    levels: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    missing: tuple[str, ...] = ()
    date: bool = False
    trend: Literal["rising", "falling"] | None = None
    derived: Derivation | None = None

    def __post_init__(self) -> None:
        require(fold(self.name), "a column has no name")
        limits.check(len(self.levels), limits.LEVELS, f"levels in column {self.name!r}")
        distinct = len({fold(level) for level in self.levels}) == len(self.levels)
        require(distinct, f"column {self.name!r} lists a level twice")
        if self.bounds is not None:
            low, high = self.bounds
            require(not self.levels, f"column {self.name!r} has both levels and bounds")
            require(
                low < high and math.isfinite(high - low),
                f"the bounds of column {self.name!r} must be finite, the lower one first",
            )
        if derived := self.derived:
            limits.check(self.operations, _MOST_OPERATIONS, "operations in a derived column")
            fits = self.levels == DATE_LEVELS.get(derived.operation, ())
            if derived.groups:
                fits = set(derived.groups) == set(range(len(self.levels)))
            plain = not (self.date or self.missing)
            require(fits and plain, f"column {self.name!r} does not fit its derivation")

    @property
    def kind(self) -> Literal["number", "category", "date"]:
        return "category" if self.levels else "date" if self.date else "number"

    @property
    def sources(self) -> tuple["Column", ...]:
        """The columns of a table that it is read from: itself, unless it is derived."""
        return sources_of(self.derived.of) if self.derived else (self,)

    @property
    def operations(self) -> int:
        return 1 + sum(column.operations for column in self.derived.of) if self.derived else 0

    @property
    def width(self) -> int:
        """How many features it becomes: one for a number, one per level for a category."""
        return len(self.levels) or 1


def sources_of(columns: Iterable[Column]) -> tuple[Column, ...]:
    """The columns that a table needs for these, each once."""
    found = {fold(source.name): source for column in columns for source in column.sources}
    return tuple(found.values())


class Schema(Value, frozen=True, omit_defaults=True):
    """What a job predicts, and from what. Left open, `outcome` follows from the target.

    `exposure` is the time or size that an `amount` is proportional to.
    """

    target: Column
    inputs: tuple[Column, ...]
    outcome: Outcome | None = None
    exposure: Column | None = None

    def __post_init__(self) -> None:
        require(self.inputs, "the schema has no inputs")
        self._check_outcome()
        limits.check(self.width, limits.FEATURES, "inputs after encoding")
        names = [fold(column.name) for column in self.columns]
        for name in names:
            require(names.count(name) == 1, f"the schema names column {name!r} twice")
        limits.check(self.operations, _MOST_OPERATIONS, "operations in derived columns")

    @property
    def operations(self) -> int:
        """How many steps its derived columns take in all."""
        return sum(column.operations for column in self.columns)

    def _check_outcome(self) -> None:
        levels, name = len(self.target.levels), self.target.name
        fits, needs = {
            "number": (levels == 0, "a number"),
            "amount": (levels == 0, "a number"),
            "binary": (levels == 2, "a category of two levels"),
            "classes": (2 <= levels <= limits.CLASSES, f"2 to {limits.CLASSES} levels"),
        }[self.kind]
        has = f"has {levels} levels" if levels else "is a number"
        require(fits, f"the outcome {self.kind} needs {needs}, and the target {name!r} {has}")
        if self.exposure is not None:
            require(self.kind == "amount", "only the outcome amount takes an exposure")
            require(not self.exposure.levels, "the exposure must be a number")

    @property
    def kind(self) -> Outcome:
        """The outcome, whether it was stated or not."""
        levels = len(self.target.levels)
        return self.outcome or ("binary" if levels == 2 else "classes" if levels else "number")

    @property
    def columns(self) -> tuple[Column, ...]:
        """The inputs, the target and any exposure."""
        return (*self.inputs, self.target, *([self.exposure] if self.exposure else []))

    def adjusted(self, rising: Sequence[str] = (), falling: Sequence[str] = ()) -> "Schema":
        """With these inputs declared to be `rising` or `falling`."""
        columns = {fold(column.name): column for column in self.inputs}
        known = ", ".join(column.name for column in self.inputs)
        both = set(map(fold, rising)) & set(map(fold, falling))
        require(not both, "an input cannot both rise and fall")
        for names, trend in ((rising, "rising"), (falling, "falling")):
            for name in names:
                require(fold(name) in columns, f"{name!r} is none of the inputs: {known}")
                columns[fold(name)] = replace(columns[fold(name)], trend=trend)
        return replace(self, inputs=tuple(columns.values()))

    def usable(self, y: Floats, exposure: Floats | None) -> Bools:
        """Which rows have a target that fits the outcome, and a positive exposure if any."""
        usable = np.isfinite(y)
        if self.target.levels:
            usable &= y < len(self.target.levels)
        if self.kind == "amount":
            usable &= y >= 0
        return usable if exposure is None else usable & (exposure > 0)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.inputs)

    @property
    def levels(self) -> tuple[int, ...]:
        """Each input's number of levels, 0 for a number: all that queries need of a schema."""
        return tuple(len(column.levels) for column in self.inputs)


@dataclass(frozen=True, repr=False)
class Rows:
    """One column of `x` per input, in the data's own units.

    A category holds its level's index, or the number of levels for "other". NaN is a missing
    input. `y` is never missing, and `exposure` is positive: see `Schema.usable`.

    `persons` is a hash of each row's person, which is the same at every site. `person_rows` is how
    many rows that person has in the job. Both are None where each row is another person.
    """

    x: Floats
    y: Floats
    holdout: Bools | None = None
    exposure: Floats | None = None
    persons: NDArray[np.uint64] | None = None
    person_rows: Ints | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: slice | Bools | np.typing.NDArray[np.intp]) -> "Rows":
        arrays = {name: array[which] for name, array in vars(self).items() if array is not None}
        return Rows(**arrays)

    def chunks(self, size: int) -> Iterator["Rows"]:
        for start in range(0, len(self), size):
            yield self[start : start + size]
