"""The settings that settle what a file leaves ambiguous."""

from typing import Literal

from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.limits import ROW_FLOOR

Mark = Literal[".", ","]
DateOrder = Literal["day-first", "month-first"]


class ReadOptions(Value, frozen=True, omit_defaults=True):
    """What is left open is worked out from the file, which is refused where it does not tell.

    `header` is the line of the column names, or 0 if there is none. `footer` is the number of
    rows to leave out at the end. `skip_ragged` leaves out rows with too few or too many cells.
    `dates` says how 01/02/2024 is read.
    """

    separator: str | None = None
    decimal: Mark | None = None
    encoding: str | None = None
    header: int | None = None
    footer: int | None = None
    sheet: str | None = None
    skip_ragged: bool = False
    dates: DateOrder | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and self.separator not in ("tab", "space"):
            usable = len(self.separator.encode()) == 1 and self.separator not in '"\r\n\0'
            require(usable, "separator must be one ASCII character, such as ;, or tab or space")
        require(self.decimal in (None, ".", ","), "decimal must be a point or a comma")
        require(0 <= (self.header or 0) <= 1000, "header must be a line from 1 to 1000, or 0")
        require((self.footer or 0) >= 0, "footer must be a number of rows")


def is_clear(agree: int, disagree: int, undecided: int) -> bool:
    """Whether the lines that `agree` on a setting are a clear majority, and enough to settle it for
    the `undecided` ones. One line cannot turn one clear verdict into another."""
    enough = min(ROW_FLOOR, max(2, undecided / 4)) if undecided or disagree else 0
    return agree >= max(enough, ROW_FLOOR * disagree)
