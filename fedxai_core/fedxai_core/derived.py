"""Columns that are computed from others of the same row.

Clients run this in private jobs, so no value decides a branch, a shape or an error. Whatever has
no finite answer (a missing operand, a division by 0, the logarithm of 0) is missing.
"""

from collections.abc import Callable

import numpy as np

from fedxai_core.codec import Bools, Floats
from fedxai_core.schema import Column

_BLANK_IF = np.array([0.0, np.nan])
# The first of January of the years 1 and 10000, in days since 1970.
_FIRST_DAY, _END_DAY = -719_162, 2_932_897
_THURSDAY = 3


def blanked(where: Bools, values: Floats) -> Floats:
    """`values`, with NaN at these places."""
    result: Floats = values + _BLANK_IF.take(where.view(np.uint8))
    return result


def look_up(codes: Floats, table: Floats) -> Floats:
    """`table` has an entry for each level, then for any other, and then for a missing cell."""
    return table.take(np.fmin(codes, len(table) - 1).astype(np.intp))


def _date_part(part: str, days: Floats) -> Floats:
    """By whole-number arithmetic, which unlike numpy's calendar has no loop that a date steers
    (Hinnant, chrono-Compatible Low-Level Date Algorithms). Its years begin in March."""
    day = np.floor(np.fmin(np.fmax(days, _FIRST_DAY), _END_DAY)).astype(np.int64)
    era, of_era = np.divmod(day + 719_468, 146_097)
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    month = (5 * (of_era - 365 * year - year // 4 + year // 100) + 2) // 153 + 2
    parts = {
        "year": 400 * era + year + month // 12,
        "month": month % 12,
        "weekday": (day + _THURSDAY) % 7,
    }
    return blanked(~((days >= _FIRST_DAY) & (days < _END_DAY)), parts[part].astype(np.float64))


def values_of(column: Column, read: Callable[[Column], Floats], rows: int) -> Floats:
    """A value for each of `rows` rows, as in `Rows.x`. `read` gives those of a table's column."""
    if (derived := column.derived) is None:
        return read(column)
    if derived.operation == "constant":
        return np.zeros(rows)
    operands = [values_of(operand, read, rows) for operand in derived.of]
    first, last = operands[0], operands[-1]
    with np.errstate(all="ignore"):
        match derived.operation:
            case "log":
                # The logarithm of 0, of a negative number or of NaN takes a slower path.
                values = blanked(~(first > 0), np.log(np.fmax(first, np.finfo(float).tiny)))
            case "ratio":
                values = first / last
            case "difference":
                values = first - last
            case "days":
                values = last - first
            case "group":
                values = look_up(first, np.array([*derived.groups, len(column.levels), np.nan]))
            case part:
                values = _date_part(part, first)
        return blanked(np.isinf(values), values)
