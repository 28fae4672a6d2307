"""FedAvg on a small network: the black box that the rule models are measured against."""

import math

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.errors import require
from fedxai_core.learning.base import Ask, Context, Fit, Learner
from fedxai_core.learning.steps import release, scale, target
from fedxai_core.learning.steps.solver import Solver
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.features import Frame
from fedxai_core.model.losses import Loss
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.queries.train import Train
from fedxai_core.spec import JobSpec, NetworkOptions

STEP = "train"

# Of the budget for sums. DP-SGD has a budget of its own.
_SHARES = {scale.STEP: 0.56, target.STEP: 0.12, release.STEP: 0.32}
_LEARNING_RATE = 0.2
_SMALLEST_BATCH, _LARGEST_BATCH = 32, 2048
# The noise that DP-SGD's budget puts on a sum, over the `Context.noise` of the same job.
_SGD_NOISE = 0.55


def plan(spec: JobSpec) -> dict[str, float]:
    """What the first steps leave unused goes to the check."""
    layer_shapes(spec.schema.width, spec.network.widths, Loss.of(spec.schema).outputs)
    return dict(_SHARES)


def learn(spec: JobSpec, context: Context) -> Learner[Fit]:
    found = yield from scale.find_scale(spec, context, plan(spec)[scale.STEP])
    aim = yield from target.describe(spec.schema, found, context, _SHARES[target.STEP])
    # It takes no step, and stands for the constant model in the release check.
    constant = Solver(LocalLinear(found.frame), aim, found, context)
    network = yield from _train(
        _first_query(spec.network, context, found, aim), spec.network, context
    )
    candidates = _untrained(found.frame, aim, ()), network
    spare = 1 - found.spent - aim.spent - release.release_share(constant)
    verdict = yield from release.release(candidates, constant, (0, 0), spare=spare)
    network = candidates[verdict.index].shifted(verdict.shift)
    network.weights[:] = network.weights.astype(np.float32)  # which the model file holds compactly
    notes = found.notes + verdict.notes
    return Fit(network, found.background(), found.rows, verdict.baseline, aim.deviation, notes)


def _untrained(frame: Frame, aim: target.Target, widths: tuple[int, ...]) -> Network:
    """Its output layer's matrix is zero, so it predicts the mean until the rows say otherwise."""
    features, loss = frame.features, aim.loss
    # A rare level is not stretched to deviation 1: its few rows would swamp their batches.
    is_level = np.array(features.levels)[features.owner] > 0
    spread = np.where(is_level, np.sign(frame.deviation), frame.deviation)
    spread = np.append(spread, aim.deviation if loss.outcome == "number" else 1.0)
    centre = np.append(features.mean, 0.0 if loss.categorical else aim.constant)
    weights = np.zeros(weight_count(layer_shapes(frame.width, widths, loss.outputs)))
    network = Network(features, centre, spread, widths, weights, loss)
    network.layers()[-1][1][:] = aim.constant - centre[-1]
    # RandomState's stream is frozen across numpy versions.
    random = np.random.RandomState(0)
    for matrix, _ in network.layers()[:-1]:
        for row in matrix:
            row[:] = random.randn(len(row)) / math.sqrt(3 * len(row))
    return network


def _first_query(
    options: NetworkOptions, context: Context, found: scale.Scale, aim: target.Target
) -> Train:
    """Every setting comes from the job and from released sums, none from a client's own rows."""
    rows = max(1.0, found.rows if context.noise else found.row_limit)
    batch = options.sampling_rate * rows / context.clients
    # The deviation of the noise in the mean gradient, over all steps and clients together.
    noise = _SGD_NOISE * context.noise * math.sqrt(context.clients) / rows
    rate = _LEARNING_RATE
    if noise:
        # Over the job, the noise must move a weight no further than its own usual size.
        steps = options.rounds * options.local_steps / (1 - options.server_momentum)
        usual = 1 / math.sqrt(max((found.frame.width, *options.widths)))
        rate = min(rate, 2 * usual / (noise * steps))
    else:
        batch = min(max(batch, _SMALLEST_BATCH), _LARGEST_BATCH)
    return Train(
        steps=options.local_steps,
        network=_untrained(found.frame, aim, options.widths),
        learning_rate=options.learning_rate or rate,
        # Few rows, or much noise, call for a smoother function.
        weight_decay=min(1 / rows, 0.1) + 3 * noise,
        proximal=options.proximal,
        batch=min(max(batch, 1.0), limits.ROWS),
        rows=rows,
        seed=0,
        unit=float(aim.unit[0]),
        fence=aim.fence,
    )


def _train(first: Train, options: NetworkOptions, context: Context) -> Learner[Network]:
    """Every step is in place, since the weights may be as large as any sum."""
    weights, checkpoint = first.network.weights, context.checkpoint
    if checkpoint.rounds:
        fits = [vector.shape for vector in checkpoint.vectors] == [weights.shape] * 2
        require(fits, "cannot resume: the checkpoint is of another network; submit the job again")
        weights[:], velocity = checkpoint.vectors
    else:
        velocity = np.zeros_like(weights, np.float32)  # as precise as the clients' updates
    checkpoint.vectors = [weights, velocity]
    for done in range(checkpoint.rounds, options.rounds):
        rate = first.learning_rate * (1 - done / options.rounds)
        sums = yield Ask(replace(first, learning_rate=rate, seed=done), STEP)
        update = sums.values[0].ravel()
        update /= sums.clients if context.noise else 1
        velocity *= options.server_momentum
        velocity += update
        weights += velocity
        checkpoint.rounds = done + 1
        del sums, update
    return first.network
