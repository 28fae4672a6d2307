"""Weka's ARFF, and KEEL's format, which adds @inputs and @outputs to it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fedxai_core.errors import require
from fedxai_core.formats import plural
from fedxai_core.schema import fold
from fedxai_core.tables.cells import Cells
from fedxai_core.tables.files.layout import assemble
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{?)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|(?!\s%).)*")


def is_arff(lines: Sequence[str]) -> bool:
    first = next((line for line in map(fold, lines) if line and line[0] != "%"), "%")
    return first.startswith("@relation") or (first == "%" and lines[0].startswith("%"))


def _bare(text: str) -> str | None:
    if text[:1] in ("'", '"'):
        return re.sub(r"\\(.)", r"\1", text[1:-1])
    return None if text.strip() in ("?", "<null>") else text


def read_arff(text: str, source: str, options: ReadOptions) -> Table:
    """A nominal attribute is a category, and KEEL's output comes last, as the default target."""
    nominal: list[tuple[str, bool]] = []
    outputs, rows = "", []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if attribute := _ATTRIBUTE.match(line):
            nominal.append((_bare(attribute[1]) or "", bool(attribute[2])))
        elif fold(line[:7]) == "@output":
            outputs = fold(line).partition(" ")[2]
        elif line and line[0] not in "%@":
            require(line[0] != "{", "it is sparse ARFF: save it with every value")
            cells = _BEFORE_COMMENT.findall(line)[0] if "%" in line else line
            if len(row := _CELL.findall(cells)) == 1 < len(nominal):
                row = _WORD.findall(cells)
            rows.append(list(map(_bare, row)))
            wrong = f"line {number} has {plural(len(row), 'cell')} and not {len(nominal)}"
            require(len(row) == len(nominal), wrong)
    order = sorted(range(len(nominal)), key=lambda place: fold(nominal[place][0]) == outputs)
    columns = [
        replace(Cells.of_values(row[n] for row in rows), kind="category" if nominal[n][1] else None)
        for n in order
    ]
    return assemble([nominal[n][0] for n in order], columns, source, {"format": "ARFF"}, options)
