"""What the timing attacker tries: a query, and two tables that differ in one person, chosen so
that a careless client would take much longer on one of them."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.features import Features, Frame
from fedxai_core.model.losses import Loss
from fedxai_core.offer import Slots
from fedxai_core.queries.base import CHUNK_ROWS, Query, SgdQuery
from fedxai_core.queries.columns import Axis, Histograms
from fedxai_core.queries.count import Count
from fedxai_core.queries.derivatives import Gradients, Iterate
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_security.audit.attacks.pipeline import Pipeline, rows_of
from fedxai_security.audit.testbed import slots_of

_ROWS_EACH, _WIDE = 20, 12
_SUBNORMAL = 1e-310
# DP-SGD takes a batch this many rows at a time.
_BATCH_CHUNK = 1024


@dataclass(frozen=True)
class Probe:
    """`tables` are without the person and with them. The attacker times the call `timed`: a job's
    opening, a query's preparation, or the same query again.

    With `reads_noise` the secret is not the person, but whether much noise was drawn: to know that
    is to take some of it off the answer.
    """

    name: str
    spec: JobSpec
    query: Query
    tables: tuple[Slots, Slots]
    timed: Literal["open", "prepare", "resend"] = "prepare"
    reads_noise: bool = False


def numbers(inputs: int) -> Schema:
    return Schema(Column("y"), tuple(Column(f"x{number}") for number in range(inputs)))


def neighbours(schema: Schema, others: Floats, person: Floats) -> tuple[Slots, Slots]:
    """`others` have a row each, and `person` all of its rows. Both are laid out by `table_of`. The
    person comes first, so that every other row moves to another slot."""
    rows = rows_of(np.vstack([person, others]), schema)
    persons = np.append(np.zeros(len(person)), 1 + np.arange(len(others))).astype(np.uint64)
    rows = Rows(rows.x, rows.y, exposure=rows.exposure, persons=persons)
    without, within = (
        slots_of(schema, r, len(rows), len(person)) for r in (rows[len(person) :], rows)
    )
    return without, within


def _subnormal_query() -> Query:
    """It multiplies each raw value many times, and every product stays subnormal."""
    frame = Frame(Features((0,) * _WIDE, np.zeros(_WIDE)), np.ones(_WIDE), 0.0, 1.0)
    size = _WIDE + 1
    whitening = np.full((size, size), 0.7) * (np.arange(size) > 0)[:, None]
    weights = np.ones((1, 1, size))
    return Gradients(Iterate(LocalLinear(frame), Loss(), weights, np.ones(1), 1.0, whitening))


def _batch_probe(random: np.random.Generator) -> Probe:
    """Every row is sampled, and the person's makes the batch one chunk longer."""
    network = NetworkOptions(widths=(2,), rounds=1, local_steps=1, sampling_rate=1)
    spec = JobSpec(numbers(1), "fedavg", holdout=0, network=network)
    table = random.normal(size=(_BATCH_CHUNK + 1, 2))
    rehearsed = JobSpec(spec.schema, "fedavg", epsilon=100, holdout=0, network=network)
    _, transcript = Pipeline(rehearsed, 3).run(rows_of(table, spec.schema))
    query = next(round.query for round in transcript if isinstance(round.query, SgdQuery))
    return Probe("DP-SGD's batch size", spec, query, neighbours(spec.schema, table[1:], table[:1]))


def probes(random: np.random.Generator) -> list[Probe]:
    """DP-SGD is tried only where torch is installed, as no client could run it otherwise."""
    narrow, wide = JobSpec(numbers(1)), JobSpec(numbers(_WIDE), holdout=0)
    table = random.normal(size=(CHUNK_ROWS + 1, 2))
    edge = neighbours(narrow.schema, table[1:], table[:1])
    nobody = np.empty((0, _WIDE + 1))
    scattered = np.repeat(np.arange(_ROWS_EACH, dtype=float)[:, None], _WIDE + 1, axis=1)
    bins = Histograms(tuple(Axis.of_levels(column, _ROWS_EACH) for column in range(4)))
    tiny = np.full((_ROWS_EACH, _WIDE + 1), _SUBNORMAL)
    # Everybody else's values are missing, and so count as zero.
    blank = np.tile(np.append(np.full(_WIDE, np.nan), 0), (_ROWS_EACH, 1))
    few = neighbours(narrow.schema, table[1:9], table[:1])
    return [
        Probe("the row-count edge", narrow, Count(), edge),
        Probe("the same, on opening", narrow, Count(), edge, "open"),
        Probe("occupied groups", wide, bins, neighbours(wide.schema, nobody, scattered)),
        Probe("subnormals", wide, _subnormal_query(), neighbours(wide.schema, blank, tiny)),
        Probe("the noise's size", narrow, Count(), few, reads_noise=True),
        *([_batch_probe(random)] if find_spec("torch") and find_spec("opacus") else []),
        Probe("resends", narrow, Count(), edge, "resend"),
    ]
