"""What SQLite and PostgreSQL spell differently. Arguments and results are SQL expressions.

A column of the table may have any type, as it does after a CSV file is imported as text. So each
cell is read by what it holds, and no cast is left to turn a word into 0 or to raise an error.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from fedxai_core.codec import Floats
from fedxai_core.errors import require

DialectName = Literal["sqlite", "postgresql"]


def quoted(text: str, mark: str = '"') -> str:
    """An identifier, or with the mark ' a string."""
    require("\0" not in text, f"SQL cannot spell {text!r}")
    return mark + text.replace(mark, 2 * mark) + mark


class Dialect(ABC):
    least: str
    greatest: str
    # Ends a subquery, so that the planner does not copy its expressions into every use of them.
    fence: str
    # The same, for a query of thousands of operations.
    long_fence: str
    # Tabs, line ends and both kinds of space.
    spaces: str

    def string(self, text: str) -> str:
        return quoted(text, "'")

    @abstractmethod
    def has_digit(self, text: str) -> str: ...

    @abstractmethod
    def number(self, cell: str, text: str) -> str:
        """The cell as a finite number, or else NULL. `text` is the cell as tidied text."""

    @abstractmethod
    def days(self, text: str) -> str:
        """An ISO 8601 date or time as days since 1970, or else NULL."""

    @abstractmethod
    def date_part(self, part: str, days: str) -> str:
        """The year, the month from 1, or the weekday with Sunday as 0."""

    @abstractmethod
    def entry(self, table: Floats, places: Sequence[str]) -> str:
        """The entry of a constant table at these places, one for each dimension, from 0."""


class SQLite(Dialect):
    least, greatest, fence = "min", "max", "LIMIT -1 OFFSET 0"
    long_fence = fence
    spaces = "char(9, 10, 13, 32, 160)"

    def has_digit(self, text: str) -> str:
        return f"{text} GLOB '*[0-9]*'"

    def number(self, cell: str, text: str) -> str:
        # The comparison makes a number of the text only if all of it spells one.
        spelt = f"CASE WHEN CAST({text} AS REAL) = {text} THEN CAST({text} AS REAL) END"
        number = f"CASE WHEN typeof({cell}) IN ('integer', 'real') THEN {cell} ELSE {spelt} END"
        # Infinity times 0 is NULL.
        return f"({number}) * (1 + 0.0 * coalesce(CAST({cell} AS REAL), 0))"

    def days(self, text: str) -> str:
        day = f"substr({text}, 1, 10)"
        return f"CASE WHEN date({day}, '+0 days') = {day} THEN strftime('%s', {text}) / 86400.0 END"

    def date_part(self, part: str, days: str) -> str:
        code = {"year": "Y", "month": "m", "weekday": "w"}[part]
        return f"CAST(strftime('%{code}', floor({days}) * 86400, 'unixepoch') AS integer)"

    def entry(self, table: Floats, places: Sequence[str]) -> str:
        if not places:
            return repr(float(table))
        cases = (f"WHEN {n} THEN {self.entry(part, places[1:])}" for n, part in enumerate(table))
        return f"CASE {places[0]} {' '.join(cases)} END"


class PostgreSQL(Dialect):
    least, greatest, fence = "least", "greatest", "OFFSET 0"
    # No limit, but the planner expects a tenth of the rows from each step. The query then looks
    # too cheap for the JIT, which would take minutes to compile it.
    long_fence = "LIMIT (SELECT CAST(NULL AS bigint))"
    spaces = "chr(9) || chr(10) || chr(13) || ' ' || chr(160)"

    def string(self, text: str) -> str:
        """A backslash means the same whatever standard_conforming_strings is."""
        plain = super().string(text)
        return "E" + plain.replace("\\", "\\\\") if "\\" in text else plain

    def has_digit(self, text: str) -> str:
        return f"{text} ~ '[0-9]'"

    def number(self, cell: str, text: str) -> str:
        spelt = f"{text} ~ '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-2]?[0-9]?[0-9])?$'"
        return f"CASE WHEN {spelt} THEN CAST({text} AS double precision) END"

    def days(self, text: str) -> str:
        day, time = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[ t][0-9]{2}:[0-9:.]+"
        moments = {f"{day}({time})?": "timestamp", f"{day}{time}(z|[-+][0-9:]+)": "timestamptz"}
        cases = (
            f"WHEN {text} ~* '^{form}$' THEN extract(epoch FROM CAST({text} AS {kind}))"
            for form, kind in moments.items()
        )
        return f"CAST(CASE {' '.join(cases)} END AS double precision) / 86400"

    def date_part(self, part: str, days: str) -> str:
        day = f"date '1970-01-01' + CAST(floor({days}) AS integer)"
        return f"CAST(extract({'dow' if part == 'weekday' else part} FROM {day}) AS integer)"

    def entry(self, table: Floats, places: Sequence[str]) -> str:
        """An array is one operation, where cases would be hundreds."""
        array = str(table.tolist()).translate(str.maketrans("[]", "{}", " "))
        return f"(CAST('{array}' AS double precision[])){''.join(f'[{n} + 1]' for n in places)}"


DIALECTS: dict[DialectName, Dialect] = {"sqlite": SQLite(), "postgresql": PostgreSQL()}
