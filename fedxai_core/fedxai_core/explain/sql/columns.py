"""The table's cells as `Cells.read` reads them, and the columns that are derived from them."""

import math
from collections.abc import Iterator

from fedxai_core.explain.sql.query import Query, case, literal
from fedxai_core.schema import Column
from fedxai_core.tables.cells import PADDED, TRUTH, spellings_of, tidy
from fedxai_core.tables.dates import parse_date
from fedxai_core.tables.numbers import LIMIT, parse_number


class Reader:
    """`doubts` are the conditions under which a cell has digits that the query cannot read, such
    as 1,5 or 31/01/2024. `predict` would read those, so they must not count as missing."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self.doubts: dict[str, None] = {}

    def value(self, column: Column) -> str:
        """As in `Rows.x`, with NULL for a missing value."""
        if (derived := column.derived) is None:
            return self._query.let("input", self._read(column))
        operands = list(map(self.value, derived.of)) or ["NULL"]
        first, last = operands[0], operands[-1]
        date_part = self._query.dialect.date_part
        match derived.operation:
            case "log":
                value = case([(f"{first} > 0", f"ln({first})")])
            case "ratio":
                value = f"{first} / nullif({last}, 0)"
            case "difference":
                value = f"{first} - {last}"
            case "days":
                value = f"{last} - {first}"
            case "group":
                value = case(enumerate((*derived.groups, len(column.levels))), of=first)
            case "constant":
                value = "0"
            case "year":
                value = date_part("year", first)
            case "month":
                value = f"{date_part('month', first)} - 1"
            case "weekday":
                value = f"({date_part('weekday', first)} + 6) % 7"
        return self._query.let("input", value)

    def _read(self, column: Column) -> str:
        query, dialect = self._query, self._query.dialect
        cell = query.cell(column.name)
        text = f"lower(trim(CAST({cell} AS text), {dialect.spaces}))"
        if column.levels:
            text = f"replace(replace({text}, '  ', ' '), '  ', ' ')"
        text = query.let("text", text, real=False)
        if column.date:
            number = query.let("days", dialect.days(f"upper({text})"))
        else:
            truths = case(((dialect.string(word), n) for word, n in TRUTH.items()), of=text)
            # <5 and 90+ are their limits.
            spelt = dialect.number(cell, f"rtrim(ltrim({text}, '<>= '), '+')")
            number = query.let("number", f"coalesce({spelt}, {truths})")
        listed = {level: str(place) for place, level in enumerate(column.levels)}
        listed |= dict.fromkeys(column.missing, "NULL")
        others = {other: listed[word] for word in listed for other in spellings_of(word)}
        spelt_so = [*listed.items(), *(item for item in others.items() if item[0] not in listed)]
        words = [(self._spells(text, word), value) for word, value in spelt_so if tidy(word)]
        numbers = [(f"{number} = {literal(n)}", listed[word]) for word, n in _numbers(column)]
        if column.levels:
            return case([*words, *numbers, (f"{text} <> ''", len(column.levels))])
        unlisted = "".join(f" AND NOT {spelt}" for spelt, _ in words)
        self.doubts[f"{number} IS NULL AND {dialect.has_digit(text)}{unlisted}"] = None
        return case([*words, *numbers], number)

    def _spells(self, text: str, word: str) -> str:
        """The database's `lower` may know only ASCII, so other letters are listed in each case."""
        word, string = tidy(word), self._query.dialect.string
        if word.isascii():
            return f"{text} = {string(word.lower())}"
        cases = dict.fromkeys((word, word.lower(), word.upper(), word.capitalize(), word.title()))
        return f"{text} IN ({', '.join(f'lower({string(spelt)})' for spelt in cases)})"


def _numbers(column: Column) -> Iterator[tuple[str, float]]:
    """The listed words that are numbers too. A plain 38 comes first, and so wins over 038."""
    for word in sorted(
        (*column.missing, *column.levels), key=lambda word: bool(PADDED.match(word))
    ):
        number = parse_date(word) if column.date else TRUTH.get(word.lower(), parse_number(word))
        if not math.isnan(number) and not LIMIT.match(word):
            yield word, number
