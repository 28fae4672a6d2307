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
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.offer import Slots
from fedxai_core.queries.base import CHUNK_ROWS, Query
from fedxai_core.queries.columns import Axis, Histograms
from fedxai_core.queries.count import Count
from fedxai_core.queries.derivatives import Design, Gradients, Iterate
from fedxai_core.queries.train import Train
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_security.audit.attacks.pipeline import rows_of
from fedxai_security.audit.testbed import slots_of

_ROWS_EACH, _MANY_ROWS, _WIDE = 20, 500, 12
_SUBNORMAL = 1e-310
# DP-SGD takes a batch this many rows at a time.
_BATCH_CHUNK = 1024


@dataclass(frozen=True)
class Probe:
    """`tables` are without the person and with them. The attacker times the call `timed`: a job's
    opening, a query's preparation, or the same query again.

    With `reads_noise` the secret is not the person, but whether the answer's noise is beyond one
    deviation: to know that is to take some of it off.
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


def plain_frame(inputs: int) -> Frame:
    """It leaves every value of `numbers(inputs)` as it is, and takes a missing one for 0."""
    return Frame(Features((0,) * inputs, np.zeros(inputs)), np.ones(inputs), 0.0, 1.0)


def gradients_query(design: Design) -> Query:
    """It multiplies each of the design's columns many times, and what is subnormal stays so."""
    size = design.size
    whitening = np.full((size, size), 0.7) * (np.arange(size) > 0)[:, None]
    weights = np.ones((1, design.groups, size))
    return Gradients(Iterate(design, Loss(), weights, np.ones(1), 1.0, whitening))


def train_query(
    inputs: int, widths: tuple[int, ...], weights: float = 0.1, steps: int = 1
) -> Train:
    """A round for a network on `numbers(inputs)`, all of whose weights are the same."""
    count = weight_count(layer_shapes(inputs, widths))
    scaling = np.zeros(inputs + 1), np.ones(inputs + 1)
    network = Network(plain_frame(inputs).features, *scaling, widths, np.full(count, weights))
    return Train(steps, network, 1e-3, weight_decay=0, proximal=0, batch=1, rows=1, seed=0)


def _batch_probe(random: np.random.Generator) -> Probe:
    """Every row is sampled, and the person's makes the batch one chunk longer."""
    spec = JobSpec(numbers(1), "fedavg", holdout=0, network=NetworkOptions(rounds=1))
    table = random.normal(size=(_BATCH_CHUNK + 1, 2))
    tables = neighbours(spec.schema, table[1:], table[:1])
    return Probe("DP-SGD's batch size", spec, train_query(1, (2,)), tables)


def probes(random: np.random.Generator) -> list[Probe]:
    """DP-SGD is tried only where torch is installed, as no client could run it otherwise."""
    narrow, wide = JobSpec(numbers(1)), JobSpec(numbers(_WIDE), holdout=0)
    table = random.normal(size=(CHUNK_ROWS + 1, 2))
    edge = neighbours(narrow.schema, table[1:], table[:1])
    nobody = np.empty((0, _WIDE + 1))
    scattered = np.repeat(np.arange(_ROWS_EACH, dtype=float)[:, None], _WIDE + 1, axis=1)
    bins = Histograms(tuple(Axis.of_levels(column, _ROWS_EACH) for column in range(4)))
    tiny = np.full((_MANY_ROWS, _WIDE + 1), _SUBNORMAL)
    # Everybody else's values are missing, and so count as zero.
    blank = np.tile(np.append(np.full(_WIDE, np.nan), 0), (_ROWS_EACH, 1))
    many = neighbours(wide.schema, blank, np.ones_like(tiny))
    linear = gradients_query(LocalLinear(plain_frame(_WIDE)))
    few = neighbours(narrow.schema, table[1:9], table[:1])
    return [
        Probe("the row-count edge", narrow, Count(), edge),
        Probe("rows, on opening", wide, Count(), many, "open"),
        Probe("occupied groups", wide, bins, neighbours(wide.schema, nobody, scattered)),
        Probe("subnormals", wide, linear, neighbours(wide.schema, blank, tiny)),
        Probe("the noise's size", narrow, Count(), few, reads_noise=True),
        *([_batch_probe(random)] if find_spec("torch") and find_spec("opacus") else []),
        Probe("resends", narrow, Count(), edge, "resend"),
    ]
