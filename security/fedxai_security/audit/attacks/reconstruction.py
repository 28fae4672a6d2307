"""Reads one row back out of a job's sums, given all the other rows."""

from collections.abc import Sequence

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.queries.columns import Histograms
from fedxai_core.queries.derivatives import Derivatives
from fedxai_core.schema import Rows, Schema
from fedxai_security.audit.attacks.adversary import Adversary
from fedxai_security.audit.attacks.pipeline import Observed, rows_of, table_of

# A number counts as found within this many of its column's standard deviations.
TOLERANCE = 0.02
_EXACT_TRIES, _FIRST_CANDIDATES, _CANDIDATES = 4, 1024, 33
# How far each pass of the search looks, as parts of a column's range.
_REACHES = 1, 0.1, 0.01, 0.001


class Reconstruction(Value, frozen=True):
    """Values are those of `Schema.columns`, laid out like `Rows.x`; NaN is a missing one.

    `errors` are in standard deviations of each column; for a category, 0 or 1.
    """

    truth: list[float]
    guess: list[float]
    errors: list[float]
    found: int
    recovered: bool


def _likeliest(transcript: Sequence[Observed], known: Rows, schema: Schema) -> Floats:
    """Each column in turn moves to its likeliest value, on an ever finer grid.

    The search starts on the histograms, which take each column by itself, so it cannot get stuck.
    """
    table = np.ma.masked_invalid(table_of(known))
    low, high = table.min(axis=0).filled(0), table.max(axis=0).filled(0)
    row: Floats = table_of(known)[0]

    def move(adversary: Adversary, column: int, values: Floats) -> None:
        if levels := len(schema.columns[column].levels):
            values = np.arange(levels + 1.0)
        candidates = np.tile(row, (len(values) + 1, 1))
        candidates[:, column] = np.append(values, row[column])
        rows = rows_of(candidates, schema)
        scores = np.where(schema.usable(rows.y, rows.exposure), adversary.likelihood(rows), -np.inf)
        (best,) = np.nonzero(scores == np.nanmax(scores))
        row[column] = candidates[best[(len(best) - 1) // 2], column]

    histograms = [round for round in transcript if isinstance(round.query, Histograms)]
    if not transcript[0].sensitivity:
        # One exact Gram matrix holds the whole row.
        grams = [round for round in transcript if isinstance(round.query, Derivatives)]
        transcript = [*histograms, *grams[:1]]
    first = Adversary(histograms, known)
    for column, span in enumerate(high - low):
        even = np.linspace(low[column] - span / 2, high[column] + span / 2, _FIRST_CANDIDATES)
        seen = np.unique(table[:, column].compressed())
        move(first, column, np.sort(np.append(even, seen[:: 1 + len(seen) // _FIRST_CANDIDATES])))
    whole = Adversary(transcript, known)
    for reach in _REACHES:
        for column, span in enumerate(high - low):
            move(whole, column, row[column] + np.linspace(-1, 1, _CANDIDATES) * reach * span)
    return row


def _attempt(
    transcript: Sequence[Observed], rows: Rows, hidden: int, schema: Schema
) -> Reconstruction:
    table, known = table_of(rows), rows[np.arange(len(rows)) != hidden]
    truth, guess = table[hidden], _likeliest(transcript, known, schema)
    spread = np.ma.masked_invalid(table).std(axis=0).filled(0)
    distance = np.abs(guess - truth) / np.where(spread > 0, spread, np.inf)
    errors = np.where([bool(column.levels) for column in schema.columns], guess != truth, distance)
    found = int(((errors <= TOLERANCE) | np.isnan(truth)).sum())
    values = truth.tolist(), guess.tolist(), errors.tolist()
    return Reconstruction(*values, found=found, recovered=found == len(truth))


def reconstruct(
    transcript: Sequence[Observed], rows: Rows, schema: Schema, random: np.random.Generator
) -> Reconstruction:
    """`transcript` is that of a job on `rows`. The hidden row is a rare and complete one, so that
    luck does not find it."""
    table = table_of(rows)
    _, distinct, copies = np.unique(table, axis=0, return_index=True, return_counts=True)
    gaps = np.isnan(table[distinct]).sum(axis=1)
    # Without noise a try fails only on a value that the job clips away, so it is worth another.
    tries = 1 if transcript[0].sensitivity else _EXACT_TRIES
    attempts = []
    for hidden in distinct[np.lexsort((random.random(len(distinct)), copies, gaps))[:tries]]:
        attempts.append(_attempt(transcript, rows, hidden, schema))
        if attempts[-1].recovered:
            break
    return max(attempts, key=lambda attempt: attempt.found)
