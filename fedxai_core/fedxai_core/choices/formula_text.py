"""Derived columns as people write them: `NAME = FORMULA`.

    log(a)    a / b    a - b    days(start, end)    year(d)    month(d)    weekday(d)
    group(c, {"one name": [level, level], other_name: [level]})

A column or level that is not a plain word goes in quotes. Python's parser splits the text, and
nothing in it is ever run.
"""

import ast
import keyword
from collections.abc import Iterable, Sequence

from fedxai_core import limits
from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import DATE_LEVELS, Column, Derivation, fold

_LONGEST = 4000
_SIGNS = {"ratio": "/", "difference": "-"}
_CALLS = ("log", "days", "year", "month", "weekday")
_GRAMMAR = (
    "use log(a), a / b, a - b, days(start, end), year(d), month(d), weekday(d) or "
    "group(c, {name: [level, ...]}), with quotes around a name that is not a plain word"
)


def with_derived(columns: Sequence[Column], formulas: Iterable[str]) -> list[Column]:
    """`columns`, and then one for each formula, which may use those before it."""
    known = {fold(column.name): column for column in columns}
    for text in formulas:
        limits.check(len(text), _LONGEST, "characters in a formula")
        name, equals, formula = (part.strip() for part in text.partition("="))
        try:
            require(name and equals, "write it as NAME = FORMULA")
            require(fold(name) not in known, f"there is a column {name!r} already")
            column = _column(ast.parse(formula, mode="eval").body, known, name)
            require(column.name == name, _GRAMMAR)
        except FedxaiError as error:
            raise FedxaiError(f"cannot derive {text[:200]!r}: {error}") from None
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise FedxaiError(f"cannot derive {text[:200]!r}: {_GRAMMAR}") from None
        known[fold(name)] = column
    return list(known.values())


def _word(node: ast.expr | None) -> str:
    match node:
        case ast.Name(word) | ast.Constant(str(word)):
            return word
        case ast.Constant(int(number) | float(number)):
            return str(number)
    raise FedxaiError(_GRAMMAR)


def _column(node: ast.expr, known: dict[str, Column], name: str = "") -> Column:
    operands: Sequence[ast.expr]
    match node:
        case ast.BinOp(left, ast.Div() | ast.Sub() as sign, right):
            operation = "ratio" if isinstance(sign, ast.Div) else "difference"
            operands = left, right
        case ast.Call(ast.Name(operation), operands, []) if operation in _CALLS:
            pass
        case ast.Call(ast.Name("group"), [operand, ast.Dict() as groups], []):
            return _grouped(name or ast.unparse(node), _column(operand, known), groups)
        case _:
            require(fold(word := _word(node)) in known, f"there is no column {word!r}")
            return known[fold(word)]
    of = tuple(_column(operand, known) for operand in operands)
    derived = Derivation(operation, of)  # type: ignore[arg-type]
    return Column(name or ast.unparse(node), DATE_LEVELS.get(operation, ()), derived=derived)


def _grouped(name: str, column: Column, groups: ast.Dict) -> Column:
    """A level that is in no group keeps its name."""
    require(column.levels, f"{column.name!r} is not a category")
    homes: dict[str, str] = {}
    for group, members in zip(groups.keys, groups.values, strict=True):
        for level in map(_word, members.elts if isinstance(members, ast.List) else [members]):
            listed = fold(level) in map(fold, column.levels)
            require(listed, f"{column.name!r} has no level {level!r}")
            require(fold(level) not in homes, f"the level {level!r} is in two groups")
            homes[fold(level)] = _word(group)
    names = [homes.get(fold(level), level) for level in column.levels]
    levels = tuple(dict.fromkeys(names))
    derived = Derivation("group", (column,), tuple(map(levels.index, names)))
    return Column(name, levels, derived=derived)


def _quoted(word: str) -> str:
    return word if word.isidentifier() and not keyword.iskeyword(word) else repr(word)


def formula_of(column: Column) -> str:
    """How a column follows from those of the table, as `with_derived` reads it."""
    if (derived := column.derived) is None:
        return _quoted(column.name)
    operands = [formula_of(operand) for operand in derived.of]
    if sign := _SIGNS.get(derived.operation):
        inner = (c.derived is not None and c.derived.operation in _SIGNS for c in derived.of)
        texts = (f"({text})" if i else text for text, i in zip(operands, inner, strict=True))
        return f" {sign} ".join(texts)
    if derived.operation == "group":
        members: dict[str, list[str]] = {}
        for level, group in zip(derived.of[0].levels, derived.groups, strict=True):
            members.setdefault(_quoted(column.levels[group]), []).append(_quoted(level))
        groups = (f"{name}: [{', '.join(of)}]" for name, of in members.items() if of != [name])
        operands.append(f"{{{', '.join(groups)}}}")
    return f"{derived.operation}({', '.join(operands)})"
