"""How a job's columns and filter read a site's slots.

Setting up depends on the offer alone, so it may raise. Reading takes no branch on any value.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Bools, Floats
from fedxai_core.derived import blanked, look_up, values_of
from fedxai_core.errors import require
from fedxai_core.filters import Comparison
from fedxai_core.offer import Offer, OfferedColumn
from fedxai_core.schema import Column, fold
from fedxai_core.spec import JobSpec

# From some of `Slots.values` to one value for each of those slots.
Reader = Callable[[Floats], Floats]
Test = Callable[[Floats], Bools]

_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


def _key(level: str) -> float | str:
    """1 and 1.0 are one level."""
    with suppress(ValueError):
        if np.isfinite(number := float(level)):
            return number
    return fold(level)


def _place(level: str, levels: Sequence[str]) -> int:
    """Its index, or the number of levels for any other. Its own spelling comes first."""
    for same in (fold, _key):
        for place, other in enumerate(levels):
            if same(other) == same(level):
                return place
    return len(levels)


def _looking_up(place: int, table: Sequence[float]) -> Reader:
    """`table` has an entry for each level, then for any other, and then for a missing cell."""
    entries = np.array(table)
    return lambda values: look_up(values[place], entries)


def _numbers(levels: Sequence[str], problem: str) -> list[float]:
    numbers = [key for key in map(_key, levels) if isinstance(key, float)]
    require(len(numbers) == len(levels), problem)
    return numbers


def _category_reader(place: int, offered: OfferedColumn, column: Column) -> Reader:
    if column.levels:
        table = [float(_place(level, column.levels)) for level in offered.levels]
    else:
        table = _numbers(offered.levels, f"{column.name!r} is on offer as a category, not a number")
    for index, level in enumerate(offered.levels):
        if _place(level, column.missing) < len(column.missing):
            table[index] = np.nan
    return _looking_up(place, [*table, len(column.levels) or np.nan, np.nan])


def _number_reader(place: int, offered: OfferedColumn, column: Column) -> Reader:
    problem = f"{column.name!r} is on offer as a {offered.kind}, not a category"
    levels = list(enumerate(_numbers(column.levels, problem)))
    require(len({level for _, level in levels}) == len(levels), f"{column.name!r} repeats a level")
    markers = [key for key in map(_key, column.missing) if isinstance(key, float)]

    def read(values: Floats) -> Floats:
        line: Floats = values[place]
        for marker in markers:
            line = blanked(line == marker, line)
        if not levels:
            return line
        codes: Floats = line * 0 + len(levels)
        for index, level in levels:
            codes += (line == level) * (index - len(levels))
        return codes

    return read


def _leaves(column: Column) -> list[Column]:
    """`Column.sources`, but with each of several readings of one name."""
    return (
        [leaf for of in column.derived.of for leaf in _leaves(of)] if column.derived else [column]
    )


def _reader(offer: Offer, column: Column) -> Reader:
    if column.derived:
        sources = {source: _reader(offer, source) for source in _leaves(column)}
        return lambda values: values_of(column, lambda c: sources[c](values), values.shape[1])
    place = offer.place(column.name)
    offered = offer.columns[place]
    limits.check(len(column.missing), limits.LEVELS, f"missing markers in {column.name!r}")
    require(
        column.date == (offered.kind == "date"),
        f"{column.name!r} is on offer as a {offered.kind}, and the job's `date` does not agree",
    )
    return (_category_reader if offered.levels else _number_reader)(place, offered, column)


def row_test(offer: Offer, comparison: Comparison) -> Test:
    """Which slots pass `comparison`."""
    place = offer.place(comparison.column)
    offered, wanted = offer.columns[place], comparison.relation == "is"
    problem = f"the filter does not fit {offered.name!r}, which is on offer as a {offered.kind}"
    require(bool(offered.levels) == bool(comparison.levels), problem)
    if (value := comparison.value) is None:
        listed = comparison.levels
        passing = [(_place(level, listed) < len(listed)) == wanted for level in offered.levels]
        read = _looking_up(place, [*passing, not wanted, False])
        return lambda values: read(values) > 0
    if order := _ORDERS.get(comparison.relation):
        return lambda values: order(values[place], value)
    return lambda values: ((values[place] == value) == wanted) & ~np.isnan(values[place])


class Selection:
    """Raises if the job names a column that is not on `offer`, or not of that kind."""

    def __init__(self, offer: Offer, spec: JobSpec) -> None:
        schema = spec.schema
        self.inputs = [_reader(offer, column) for column in schema.inputs]
        self.target = _reader(offer, schema.target)
        self.exposure = schema.exposure and _reader(offer, schema.exposure)
        self.tests = [row_test(offer, comparison) for comparison in spec.filter]
