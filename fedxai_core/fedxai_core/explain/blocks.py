"""What a person reads of a model, as values that a terminal and a page both lay out.

Text in these values is raw. `lines` makes it safe for a terminal, and the templates for a page.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fedxai_core.formats import aligned, flow, labelled, safe

# Of a grid in a terminal, beside its first.
_COLUMNS = 8


class Formula(NamedTuple):
    """`left` = `terms`. Each term but the first begins with its sign."""

    left: str
    terms: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((self.left, "=", *self.terms))


class Facts(NamedTuple):
    """Some lists about one thing, each under its label."""

    name: str
    lists: dict[str, list[str]]


class RuleText(NamedTuple):
    """`about` gives its rows and their outcome. `ratios` are its odds or rate ratios, if any."""

    number: int
    about: str
    conditions: tuple[str, ...]
    formulas: tuple[Formula, ...]
    ratios: str = ""

    def __str__(self) -> str:
        start = f"IF {' AND '.join(self.conditions)} THEN" if self.conditions else "ALWAYS"
        return f"{start} {'; '.join(map(str, self.formulas))}"


class Grid(NamedTuple):
    """A table whose first row is its header. `sides` has < or > for each column."""

    rows: Sequence[Sequence[str]]
    sides: str
    title: str = ""

    def pieces(self, most: int) -> Iterator["Grid"]:
        """Tables of at most `most` columns beside the first, which each repeats."""
        count = len(self.sides) - 1
        each = -(-count // -(-count // most))
        for start in range(1, count + 1, each):
            part = slice(start, start + each)
            yield Grid([(row[0], *row[part]) for row in self.rows], "<" + self.sides[part])


class Steps(NamedTuple):
    """Numbered instructions."""

    steps: Sequence[str]


class Caution(NamedTuple):
    """A reason to doubt a prediction."""

    text: str


Block = str | Caution | Formula | Facts | RuleText | Grid | Steps


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def _formula_lines(start: str, formula: Formula) -> list[str]:
    return flow(safe(f"  {start}{formula.left} ="), map(safe, formula.terms), 7)


def _rule_lines(rule: RuleText) -> list[str]:
    found = labelled("", f"Rule {rule.number} ({rule.about})", 0)
    for place, condition in enumerate(rule.conditions):
        found += labelled("  AND" if place else "  IF", condition, 7)
    for formula in rule.formulas:
        found += _formula_lines("THEN " if rule.conditions else "ALWAYS ", formula)
    return found + labelled("  so", rule.ratios, 7)


def _block_lines(block: Block) -> list[str]:
    match block:
        case str():
            return labelled("", block, 2)
        case Caution(text):
            return labelled("  Note:", text, 8)
        case Formula():
            return _formula_lines("", block)
        case RuleText():
            return ["", *_rule_lines(block)]
        case Facts(name, lists):
            found = [safe(f"  {name}")]
            for label, items in lists.items():
                parts = [f"{item};" for item in items[:-1]] + items[-1:]
                found += flow(f"    {label + ':':11}", map(safe, parts), 16)
            return found
        case Grid(title=title):
            found = ["", *labelled("", title, 2)]
            for piece in block.pieces(_COLUMNS):
                found += [*(f"  {line}" for line in aligned(piece.rows, piece.sides)), ""]
            return found[:-1]
        case Steps(steps):
            return [
                line for n, step in enumerate(steps, 1) for line in labelled(f"  {n}.", step, 5)
            ]


def lines(sections: Iterable[Section]) -> list[str]:
    """For a terminal. Every line is safe to print."""
    found: list[str] = []
    for title, blocks in sections:
        found += ["", *labelled("", title, 0)]
        for before, block in zip((None, *blocks), blocks, strict=False):
            follows = isinstance(before, Grid | RuleText) and not isinstance(block, Grid | RuleText)
            found += [""] * follows + _block_lines(block)
    return found[1:]
