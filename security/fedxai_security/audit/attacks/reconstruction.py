"""Reads one row back out of a job's sums, given all the other rows."""

import numpy as np

from fedxai_core.codec import Floats, Value
from fedxai_core.queries.columns import Histograms, Moments, Spread
from fedxai_core.schema import Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.audit.attacks.adversary import Adversary, Pipeline, Transcript

# A number counts as found within this many of its column's standard deviations.
TOLERANCE = 0.02
_EXACT_TRIES, _CANDIDATES = 8, 48


class Reconstruction(Value, frozen=True):
    """Values are the inputs and then the target, laid out like `Rows.x`; NaN is a missing one.

    `errors` are in standard deviations of each column; for a category, 0 or 1.
    """

    truth: list[float]
    guess: list[float]
    errors: list[float]
    found: int
    recovered: bool


def _table(rows: Rows) -> Floats:
    return np.column_stack([rows.x, rows.y])


def _subtracted(transcript: Transcript, known: Rows, schema: Schema) -> Floats:
    """Without noise, the columns' sums less those of the known rows are the row itself."""
    query, sums = next((q, sums) for q, sums in transcript if isinstance(q, Moments))
    present, standard, _ = (sums.values[0] - query.total(known)[0])[0]
    frame = query.frame
    features = np.append(frame.features.mean, frame.target_mean)
    features += standard * np.append(frame.deviation, frame.target_deviation)
    features[present < 0.5] = np.nan
    parts = np.split(features, np.cumsum([column.width for column in schema.inputs]))
    return np.array(
        [
            np.append(part, 0.5).argmax() if levels and not np.isnan(part[0]) else part[0]
            for part, levels in zip(parts, (*schema.levels, 0), strict=True)
        ]
    )


def _likeliest(transcript: Transcript, known: Rows, schema: Schema) -> Floats:
    """With noise, each column in turn moves to its likeliest value, on an ever finer grid.

    The search starts on the sums that take each column by itself, where it cannot get stuck.
    """
    separable = [round for round in transcript if isinstance(round[0], Histograms | Spread)]
    first, whole = Adversary(separable, known), Adversary(transcript, known)
    table = np.ma.masked_invalid(_table(known))
    low, high = table.min(axis=0).filled(0), table.max(axis=0).filled(0)
    row: Floats = table.mean(axis=0).filled(0)
    row[np.array([*schema.levels, 0]) > 0] = 0
    for adversary, part in ((first, 1), (first, 0.03), (whole, 1), (whole, 0.1), (whole, 0.01)):
        for column, levels in enumerate((*schema.levels, 0)):
            reach = (high[column] - low[column]) * part
            ends = max(low[column], row[column] - reach), min(high[column], row[column] + reach)
            grid = np.arange(levels + 1) if levels else np.linspace(*ends, _CANDIDATES)
            values = np.append(row[column], grid)
            candidates = np.tile(row, (len(values), 1))
            candidates[:, column] = values
            scores = adversary.likelihood(Rows(candidates[:, :-1], candidates[:, -1]))
            row = candidates[scores.argmax()]
    return row


def _attempt(transcript: Transcript, rows: Rows, hidden: int, spec: JobSpec) -> Reconstruction:
    table, known = _table(rows), rows[np.arange(len(rows)) != hidden]
    attack = _subtracted if spec.exact else _likeliest
    truth, guess = table[hidden], attack(transcript, known, spec.schema)
    spread = np.ma.masked_invalid(table).std(axis=0).filled(0)
    distance = np.abs(guess - truth) / np.where(spread > 0, spread, np.inf)
    errors = np.where(np.array([*spec.schema.levels, 0]) > 0, guess != truth, distance)
    found = int(((errors <= TOLERANCE) | np.isnan(truth)).sum())
    values = truth.tolist(), guess.tolist(), errors.tolist()
    return Reconstruction(*values, found=found, recovered=found == len(truth))


def reconstruct(pipeline: Pipeline, rows: Rows, random: np.random.Generator) -> Reconstruction:
    """The hidden row is a rare and complete one, so that luck does not find it."""
    table, transcript = _table(rows), pipeline.observe(rows)
    _, distinct, copies = np.unique(table, axis=0, return_index=True, return_counts=True)
    gaps = np.isnan(table[distinct]).sum(axis=1)
    # Without noise a try costs next to nothing, and fails only on a row that the job leaves out.
    tries = _EXACT_TRIES if pipeline.spec.exact else 1
    hidden = distinct[np.lexsort((random.random(len(distinct)), copies, gaps))[:tries]]
    attempts = (_attempt(transcript, rows, place, pipeline.spec) for place in hidden)
    return max(attempts, key=lambda attempt: attempt.found)
