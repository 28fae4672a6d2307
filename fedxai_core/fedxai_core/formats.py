"""Numbers, paragraphs and tables as text that is safe to print."""

import csv
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np
from numpy.typing import ArrayLike

WIDTH = 100

_FORMULA = re.compile(r"(?![-+]?[\d.,]*$)\s*[-+=@]")


def safe(text: str) -> str:
    """With control characters spelt out, so that a terminal shows them and does not obey them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def decimal(number: float, step: float) -> str:
    """Rounded to the power of ten at or below `step`, with no trailing zeros."""
    rounded = rounded_to(number, step)
    if rounded and not 1e-7 <= abs(rounded) < 1e16:
        return np.format_float_scientific(rounded, trim="-")
    return np.format_float_positional(rounded, trim="-")


def rounded_to(number: float, step: float) -> float:
    if not 0 < step < math.inf:
        return float(number)
    return round(float(number), -math.floor(math.log10(step))) + 0.0


def figure(number: float, digits: int = 4) -> str:
    """To that many significant digits."""
    return decimal(number, abs(number) / 10 ** (digits - 1))


def fixed(number: float, unit: float, sign: str = "") -> str:
    """With as many decimals as `unit` has, so that a column of numbers lines up."""
    places = max(0, -round(math.log10(unit)))
    return f"{number:{sign}z.{places}f}" if places < 9 else f"{number:{sign}z.4e}"


def percent(share: float) -> str:
    """To three digits, or as many more as tell it from 100%."""
    return f"{decimal(100 * share, min(share, max(1 - share, 1e-9) * 10))}%"


def runs(numbers: ArrayLike) -> list[range]:
    """Rising whole numbers, as stretches without a gap."""
    rising = np.asarray(numbers, np.int64)
    firsts = np.diff(rising, prepend=rising[:1] - 2) > 1
    return list(map(range, rising[firsts].tolist(), (rising[np.roll(firsts, -1)] + 1).tolist()))


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def labelled(label: str, text: str, indent: int = 11) -> list[str]:
    """A paragraph that hangs beside its label."""
    first, rest = label.ljust(indent), " " * indent
    return textwrap.wrap(
        safe(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """A table. `sides` has < or > for each column. One very long cell does not widen the rest."""
    cells = [list(map(safe, row)) for row in rows]
    widths = [min(max(map(len, column)), 56) for column in zip(*cells, strict=True)]
    return [
        "  ".join(f"{c:{side}{w}}" for c, side, w in zip(row, sides, widths, strict=True)).rstrip()
        for row in cells
    ]


def flow(first: str, parts: Iterable[str], indent: int) -> list[str]:
    """Fills lines, and breaks them only between parts."""
    lines = [first]
    for part in parts:
        if len(lines[-1]) + 1 + len(part) > WIDTH:
            lines.append(" " * (indent - 1))
        lines[-1] += f" {part}"
    return lines


def inert(text: str) -> str:
    """As a CSV cell that a spreadsheet shows, where it would take =A1 for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Numbers keep all their digits, None is an empty cell, and text is `inert`."""
    cells = ([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(file, lineterminator="\n").writerows(cells)
