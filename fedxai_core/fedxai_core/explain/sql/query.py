"""A SELECT that is built from named values, each computed once per row."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fedxai_core import limits
from fedxai_core.explain.sql.dialects import Dialect, quoted

# PostgreSQL takes 1,664 columns in a SELECT, and SQLite 2,000.
_COLUMNS = 1600
# SQLite takes 127 arguments, and expressions 1,000 deep.
_OPERANDS = 100
_LONG_PRODUCTS = 1500
_NAME = re.compile(r"\b[a-z]+_\d+\b")


def literal(number: float) -> str:
    text = repr(float(number) + 0.0)
    return f"({text})" if number < 0 else text


def case(whens: Iterable[tuple[object, object]], otherwise: object = None, of: str = "") -> str:
    """With `of`, the first of each pair is a value of it, and otherwise a condition."""
    parts = [f"WHEN {when} THEN {then}" for when, then in whens]
    if not parts:
        return str("NULL" if otherwise is None else otherwise)
    parts += [] if otherwise is None else [f"ELSE {otherwise}"]
    return " ".join(filter(None, ("CASE", of, *parts, "END")))


def joined(operands: Sequence[str], between: str, function: str = "") -> str:
    """In parentheses after `function`, in groups if they are many. One operand stands alone."""
    if len(operands) > _OPERANDS:
        groups = (operands[n : n + _OPERANDS] for n in range(0, len(operands), _OPERANDS))
        operands = [joined(group, between, function) for group in groups]
    return f"{function}({between.join(operands)})" if len(operands) > 1 else operands[0]


def linear(intercept: float, coefficients: Iterable[float], values: Iterable[str]) -> str:
    terms = (f"{literal(c)} * {value}" for c, value in zip(coefficients, values, strict=True) if c)
    return joined([literal(intercept), *terms], " + ")


class Query:
    """Each value is a column of the first subquery that follows all the values that it uses."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._names: dict[str, str] = {}
        self._steps: dict[str, int] = {}
        self._uses: dict[str, set[str]] = {}
        self._counts: Counter[str] = Counter()

    def _used(self, expression: str) -> set[str]:
        return self._steps.keys() & _NAME.findall(expression)

    def _name(self, kind: str, expression: str, step: int) -> str:
        if expression not in self._names:
            self._counts[kind] += 1
            self._names[expression] = name = f"{kind}_{self._counts[kind]}"
            self._steps[name], self._uses[name] = step, self._used(expression)
        return self._names[expression]

    def cell(self, column: str) -> str:
        """A column of the table. Unqualified, SQLite would take a missing one for a string."""
        return self._name("cell", f'"rows".{quoted(column)}', 0)

    def let(self, kind: str, expression: str, real: bool = True) -> str:
        """A name for the expression. `kind` is a word that tells a reader what it is."""
        step = 1 + max(map(self._steps.__getitem__, self._used(expression)), default=0)
        return self._name(
            kind, f"CAST({expression} AS double precision)" if real else expression, step
        )

    def least(self, *operands: str) -> str:
        """No operand may be NULL: the dialects differ on that."""
        return joined(operands, ", ", self.dialect.least)

    def greatest(self, *operands: str) -> str:
        return joined(operands, ", ", self.dialect.greatest)

    def clip(self, value: str, low: float | None, high: float | None) -> str:
        value = value if low is None else self.greatest(value, literal(low))
        return value if high is None else self.least(value, literal(high))

    def select(self, columns: Mapping[str, str]) -> str:
        """The query that gives these expressions under these names. Unused values are left out."""
        needed = set().union(*map(self._used, columns.values()))
        last = max(map(self._steps.__getitem__, needed), default=0)
        long = sum(expression.count(" * ") for expression in self._names) > _LONG_PRODUCTS
        fence = self.dialect.long_fence if long else self.dialect.fence
        steps: list[str] = []
        for step in range(last, -1, -1):
            new = {n: e for e, n in self._names.items() if n in needed and self._steps[n] == step}
            carried = [name for name in self._steps if name in needed and name not in new]
            limits.check(len(needed), _COLUMNS, "values in one step of the query")
            lines = [", ".join(carried)] * bool(carried) + [f"{e} AS {n}" for n, e in new.items()]
            needed = set(carried).union(*map(self._uses.__getitem__, new))
            source = f"step{step - 1} {fence}" if step else '"rows"'
            steps.insert(0, f"step{step} AS (\n{_select(lines or ['1'], source)}\n)")
        outputs = [f"{expression} AS {quoted(name)}" for name, expression in columns.items()]
        return f"WITH {', '.join(steps)}\n{_select(outputs, f'step{last}')}"


def _select(lines: Iterable[str], source: str) -> str:
    return "SELECT\n  " + ",\n  ".join(lines) + f"\nFROM {source}"
