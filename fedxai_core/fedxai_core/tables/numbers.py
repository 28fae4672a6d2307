"""Numbers as people write them, and which mark a file uses for decimals."""

import math
import re
import unicodedata
from collections.abc import Iterable

from fedxai_core.errors import require
from fedxai_core.tables.options import Mark, is_clear

MARKS: tuple[Mark, Mark] = (".", ",")

# A value at a limit: > 89, <=0.5, under 5, 90+ or 90 or older.
LIMIT = re.compile(
    r"\s*+(?:(?:=?[<>≤≥≦≧⩽⩾\uff1c\uff1e]=?"
    r"|(?:over|under|above|below|(?:less|more) than) (?=\d))(.*)"
    r"|([\d.,]++)(?: ?\+| (?:or|and) (?:more|less|older|over|under|above|below))\s*$)",
    re.IGNORECASE,
)
# As pandas, Python and PostgreSQL write a duration: 2 days 15:00:00.
_DURATION = re.compile(r"(-?\d{1,9}) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)", re.ASCII)

_UNIT = "[$€£¥%]? ?"
_DRESSED = re.compile(
    rf"(?P<open>\()?{_UNIT}(?P<sign>[-+]?){_UNIT}"
    rf"(?P<body>[.,]?\d[\d.,' ]*+(?:[eE][-+]?\d+)?) ?{_UNIT}(?P<close>(?(open)\)|-?))",
    re.ASCII,
)
_BODY = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, group in (MARKS, MARKS[::-1])
}
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


def parse_number(text: str, mark: Mark = ".") -> float:
    """The finite number that `text` spells with that decimal mark, or else NaN.

    A value at a limit, such as > 89, <0.5 or 90+, is that limit. A duration is in days.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPESET)
    if limit := LIMIT.match(text):
        text = limit[1] or limit[2] or ""
    if duration := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, duration.groups())
        return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) / 86_400
    dressed = _DRESSED.fullmatch(text.strip())
    if not dressed or not _BODY[mark].fullmatch(body := dressed["body"].rstrip()):
        return math.nan
    number = float(re.sub(rf"[^\d{mark}eE+-]", "", body).replace(",", "."))
    if not math.isfinite(number) or (dressed["sign"] and dressed["close"]):
        return math.nan
    return -number if dressed["sign"] == "-" or dressed["close"] else number


def is_number(text: str) -> bool:
    return any(not math.isnan(parse_number(text, mark)) for mark in MARKS)


def find_mark(cells: Iterable[tuple[int, str]], point_is_usual: bool = True) -> tuple[Mark, str]:
    """A file's decimal mark, from (line, text) such as 0,5 that can be read in one way only, and
    a doubt if few lines settle it for the others.

    Evidence for both marks is a refusal, and so is none where it matters.
    """
    shown: dict[Mark, str] = {}
    settling, undecided, example = set(), set(), ""
    for line, text in cells:
        point, comma = (parse_number(text, mark) for mark in MARKS)
        where = f"line {line} has {text.strip()!r}"
        if point == comma or (math.isnan(point) and math.isnan(comma)):
            continue
        if math.isnan(point + comma) or ("." in text and point_is_usual):
            shown.setdefault("," if math.isnan(point) else ".", where)
            settling.add(line)
        else:
            example = example or f"{where}, which is either {point:g} or {comma:g}"
            undecided.add(line)
    advice = "set decimal to '.' or ','"
    both = " but ".join(reversed(shown.values()))
    require(len(shown) < 2, f"{both}, so the decimal mark is unclear: {advice}")
    require(shown or not undecided, f"{example}: {advice}")
    mark = next(iter(shown), MARKS[0])
    if is_clear(len(settling), 0, len(undecided - settling)):
        return mark, ""
    return mark, f"{example}, and few lines show the decimal mark ({shown[mark]}): {advice}"
