"""A job's filter as people type it: `age >= 18 and ward is east, north`."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fedxai_core.errors import FedxaiError, require
from fedxai_core.filters import Comparison
from fedxai_core.offer import OfferedColumn
from fedxai_core.schema import fold
from fedxai_core.tables.dates import parse_date
from fedxai_core.tables.numbers import LIMIT, parse_number

_RELATIONS: dict[str, Any] = {sign: sign for sign in ("<=", ">=", "<", ">")}
_RELATIONS |= {"≤": "<=", "≥": ">=", "!=": "is not", "==": "is", "=": "is"}
_RELATIONS |= {" is not ": "is not", " not in ": "is not", " is ": "is", " in ": "is"}
_RELATION = re.compile("|".join(_RELATIONS), re.IGNORECASE)
_AND = re.compile(" and ", re.IGNORECASE)
_LONGEST = 5000


def parse_filter(
    texts: Iterable[str], names: Iterable[str], column: Callable[[str], OfferedColumn]
) -> tuple[Comparison, ...]:
    """Each of `texts` is one or more comparisons joined by "and". `names` are the columns that
    there are, and `column` describes the one of a name, or raises."""
    known = set(map(fold, names))
    comparisons = []
    for text in texts:
        require(len(text) <= _LONGEST, f"a filter is over the limit of {_LONGEST:,} characters")
        for name, relation, operand in _parts(" ".join(text.split()), known):
            comparisons.append(_comparison(column(name), relation, operand))
    return tuple(comparisons)


def _bare(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _parts(text: str, known: set[str]) -> list[tuple[str, str, str]]:
    """A name or a level may itself hold a relation or "and", so the known names decide."""
    signs = list(_RELATION.finditer(text))
    require(signs, f"the filter {text!r} compares nothing: write it like 'age >= 18'")
    sign = next((s for s in signs[::-1] if fold(_bare(text[: s.start()])) in known), signs[0])
    name, relation = _bare(text[: sign.start()]), _RELATIONS[sign[0].lower()]
    for joint in _AND.finditer(text, sign.end()):
        if _RELATION.search(text, joint.end()):
            ends = (s.start() for s in _RELATION.finditer(text, joint.end()))
            if any(fold(_bare(text[joint.end() : end])) in known for end in ends):
                operand = text[sign.end() : joint.start()]
                return [(name, relation, operand), *_parts(text[joint.end() :], known)]
    return [(name, relation, text[sign.end() :])]


def _comparison(column: OfferedColumn, relation: Any, operand: str) -> Comparison:
    what = f"the filter on {column.name!r}"
    if column.levels:
        require(relation in ("is", "is not"), f"{what} cannot order levels: use `is` or `is not`")
        return Comparison(column.name, relation, levels=_levels(column, operand))
    operand = _bare(operand)
    value = parse_date(operand) if column.kind == "date" else parse_number(operand)
    # "18,65" may be a list or a decimal, and "=> 18" would pass for "= 18".
    if math.isnan(value) or "," in operand or LIMIT.match(operand):
        example = "a date such as 2024-01-31" if column.kind == "date" else "a number such as 18.5"
        raise FedxaiError(f"{what} needs {example}, and not {operand!r}")
    return Comparison(column.name, relation, value, date=column.kind == "date")


def _levels(column: OfferedColumn, operand: str) -> tuple[str, ...]:
    known = set(map(fold, column.levels))
    whole: Sequence[str] = [operand] if fold(_bare(operand)) in known else operand.split(",")
    levels = tuple(map(_bare, whole))
    for level in levels:
        has = ", ".join(column.levels[:20])
        require(fold(level) in known, f"{column.name!r} has no level {level!r}: it has {has}")
    return levels
