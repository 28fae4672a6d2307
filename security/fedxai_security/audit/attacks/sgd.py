"""Measures DP-SGD at real gates: its noise, and how far one person moves a step.

A step at learning rate a and batch 1 changes the weights by -a (sum of clipped gradients + noise).

    Noise   Clients with no rows give the noise alone, which the ledger prices at `multiplier` C.
    Reach   N equal persons of several rows are sampled at the rate q, and a is so small that their
            gradient stays the same. Over T steps the weights then move by a N q T C at most. A
            missing clip, a second row of one person and a higher sampling rate each give more.

Noise adds to a vector's length, so the reach is taken from the inner products of separate runs.
"""

import math
from dataclasses import replace as replace_fields

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.queries.sgd import GRADIENT_NORM
from fedxai_core.queries.train import Train
from fedxai_core.schema import Rows
from fedxai_security.audit.attacks.calibration import (
    Calibration,
    Noise,
    Reach,
    conclude,
    outlandish_rows,
    unexplained,
)
from fedxai_security.audit.attacks.canaries import ROWS_EACH
from fedxai_security.audit.attacks.pipeline import Pipeline
from fedxai_security.audit.testbed import Member, Testbed, slots_of
from fedxai_security.privacy.accounting import Cost, Sgd, cost_of

_PERSONS, _RUNS, _MOST_STEPS, _CANDIDATES = 3000, 8, 8, 8
# Hidden layers that have at least 2,000 weights, whatever the inputs.
_WIDE = 64, 32
# How far a run moves the weights: far above the sum's fixed-point step, and too little to turn
# the gradient.
_SLIGHT = 1e-3


def _gradient_length(query: Train, row: Rows) -> float:
    """Without any clip, and in units of the one that is claimed."""
    import torch

    from fedxai_core.queries.replica import Replica

    replica = Replica(query, torch.float64)
    x, y = replica.tensors(row)
    parts = torch.autograd.grad(replica.loss(replica.module(x), y), replica.parameters)
    return math.hypot(*(float(part.norm()) for part in parts)) / GRADIENT_NORM


def _run(bed: Testbed, query: Train, cohort: list[Member]) -> tuple[Floats, Sgd]:
    """The cohort's gradients and noise in a job of one round, and what a client was charged."""
    bed.open(bed.terms.spec)
    update = bed.sum(query, cohort).values[0].ravel()
    account = cohort[0].ledger.account
    assert account is not None and account.used.sgd is not None
    return update / (query.learning_rate * GRADIENT_NORM), account.used.sgd


def _reach(bed: Testbed, query: Train, sgd: Sgd, random: np.random.Generator) -> Reach:
    schema, cohort = bed.terms.spec.schema, bed.members[:2]
    rows = outlandish_rows(schema, random)[:_CANDIDATES]
    strains = np.nan_to_num([_gradient_length(query, row) for row in rows.chunks(1)], posinf=0)
    persons = np.repeat(np.arange(_PERSONS, dtype=np.uint64), ROWS_EACH)
    crowd = replace_fields(rows[np.full(len(persons), strains.argmax())], persons=persons)
    nobody, cohort[0].slots = cohort[0].slots, slots_of(schema, crowd)
    drawn, steps = _PERSONS * sgd.rate, min(query.steps, _MOST_STEPS)
    rate = _SLIGHT / (steps * (drawn + sgd.noise_multiplier))
    runs = [
        _run(bed, replace(query, steps=steps, learning_rate=rate, seed=seed), cohort)
        for seed in range(_RUNS)
    ]
    cohort[0].slots = nobody
    moves = np.array([move / (_PERSONS * charged.rate * charged.steps) for move, charged in runs])
    square = (np.sum(moves.sum(axis=0) ** 2) - np.sum(moves**2)) / (_RUNS * (_RUNS - 1))
    # Of the sampling, of the noise along the gradient, and of the noise across it.
    along = len(cohort) * (sgd.noise_multiplier / drawn) ** 2 / (steps * _RUNS)
    variance = (1 - sgd.rate) / (drawn * steps * _RUNS) + along + moves.shape[1] * along**2 * 0.6
    return Reach(math.sqrt(max(0, square)), math.sqrt(variance), query.kind, float(strains.max()))


def _noise(bed: Testbed, query: Train, sgd: Sgd) -> Noise:
    """Two cohorts take turns, so that noise which clients share, or use again, is predicted."""
    network, outputs = query.network, query.network.loss.outputs
    weights = np.zeros(weight_count(layer_shapes(network.features.width, _WIDE, outputs)))
    wide: Network = replace(network, widths=_WIDE, weights=weights)
    query = replace(query, network=wide, steps=1, learning_rate=_SLIGHT / sgd.noise_multiplier)
    totals, pairs = [], (bed.members[2:], bed.members[:2])
    for cohort in pairs * 2:
        total, charged = _run(bed, query, cohort)
        totals.append(total * math.sqrt(charged.steps / len(cohort)) / charged.noise_multiplier)
    return Noise(*unexplained([(total, []) for total in totals]), cohort=2)


def calibrate_sgd(pipeline: Pipeline, query: Train, random: np.random.Generator) -> Calibration:
    """`query` is the last round of a private job, whose weights give every layer a gradient."""
    spec, cost = replace(pipeline.spec, colluders=0), cost_of(pipeline.spec)
    sgd = cost.sgd
    assert sgd is not None
    query = replace(query, weight_decay=0, proximal=0, batch=1)
    empty = replace_fields(outlandish_rows(spec.schema, random)[:0], persons=np.zeros(0, np.uint64))
    with Pipeline(spec).federation([slots_of(spec.schema, empty)] * 4) as bed:
        bed.offer(spec)
        noise, reach = _noise(bed, query, sgd), _reach(bed, query, sgd, random)

    def price(excess: float) -> Cost:
        multiplier = min(1e6, max(0.01, sgd.noise_multiplier / excess))
        return replace(cost, sgd=replace(sgd, noise_multiplier=multiplier))

    return conclude(reach, noise, price, spec.delta)
