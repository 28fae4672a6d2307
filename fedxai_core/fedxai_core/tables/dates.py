"""Dates as people write them, as days since 1970. A year needs its four digits."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fedxai_core.tables.options import DateOrder

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ISO = re.compile(r"\d{4}-\d\d-\d\d.*|(19|20)\d{6}", re.ASCII)
_WRITTEN = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ]+)(\d\d?|[a-z]{3,9})[-/., ]+(\d{1,4})"
    r"(?:,? (\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?([ap]m)?)?",
    re.ASCII,
)
# As SAS and Stata write them: 31JAN2024:14:30:00.
_RUN_TOGETHER = re.compile(r"^(\d\d?)([a-z]{3})(\d{4})[: ]?", re.ASCII)
_EITHER_WAY = re.compile(r"^(\d\d?)[-/](\d\d?)[-/]\d{4}\b", re.ASCII | re.MULTILINE)
DAY_FIRST, MONTH_FIRST = 1, 2
DAY_COUNTS = "Excel, SAS and Stata count days from different starts: save the cells as dates"
# What databases and spreadsheets store where there is no date.
NO_DATES = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-12-31")


@lru_cache(2**16)
def parse_date(text: str, order: DateOrder | None = None) -> float:
    """NaN if `text` is no date. 01/02/2024 needs `order`; 01.02.2024 has its day first."""
    text = text.removesuffix(" UTC")
    try:
        moment = datetime.fromisoformat(text) if _ISO.fullmatch(text) else _written(text, order)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _DAY
    except (ValueError, OverflowError):
        return math.nan


def _written(text: str, order: DateOrder | None) -> datetime:
    spaced = _RUN_TOGETHER.sub(r"\1 \2 \3 ", text.lower()).strip()
    if not (match := _WRITTEN.fullmatch(spaced)):
        return datetime.fromisoformat(f"{text}-01" if len(text) == len("2024-01") else "")
    first, between, second, third, hour, minute, seconds, half = match.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif len(third) != 4 or not (order or between == "." or not (first + second).isdigit()):
        raise ValueError
    elif first.isalpha() or (order == "month-first" and second.isdigit() and between != "."):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    months = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
    return datetime(int(year), months, int(day), hours, int(minute or 0), int(seconds or 0))


def spell_date(days: float) -> str:
    """ISO 8601, to the second, with no time at midnight, and within the years 1 to 9999."""
    moment = _EPOCH + timedelta(seconds=round(min(max(days, -719_162), 2_932_896) * 86_400))
    return moment.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")


def orders_of(words: Sequence[str]) -> NDArray[np.uint8]:
    """For each word, the orders that can read it, if it is a date such as 01/02/2024: DAY_FIRST,
    MONTH_FIRST, their sum, or else 0."""
    if not _EITHER_WAY.search("\n".join(words)):
        return np.zeros(len(words), np.uint8)
    dates = map(_EITHER_WAY.match, words)
    fits = (
        DAY_FIRST * (int(m[2]) < 13) + MONTH_FIRST * (int(m[1]) < 13) if m else 0 for m in dates
    )
    return np.fromiter(fits, np.uint8)
