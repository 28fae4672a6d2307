"""Opacus's ghost clipping and optimizer, made safe against a query that was chosen to break them.

Claim: each step releases the sum of the sampled rows' gradients, each of norm at most
GRADIENT_NORM and independent of the other rows, plus Gaussian noise. All else (the normaliser,
the learning rate, weight decay, FedProx) comes from the query and acts on that noised sum. At most
one row of each person can be sampled, so that is a bound per person.

Every batch is padded to one size, so its time does not show how many rows were drawn. It can lose
a row only if the other persons' rows alone fill it. That event is the same with or without any one
person, and `batch_size` keeps its chance within the delta that is charged for it.
"""

import math
import os
from typing import Any

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from opacus.grad_sample import (
    GradSampleModuleFastGradientClipping,
    register_grad_sampler,
    register_norm_sampler,
)
from opacus.grad_sample.linear import compute_linear_grad_sample, compute_linear_norm_sample
from opacus.optimizers import DPOptimizerFastGradientClipping
from torch import Tensor, nn

from fedxai_core import limits
from fedxai_core.codec import Bools, Floats, Ints
from fedxai_core.queries.replica import Replica
from fedxai_core.queries.sgd import GRADIENT_NORM
from fedxai_core.queries.train import Train
from fedxai_core.schema import Rows
from fedxai_security.privacy.accounting import Sgd
from fedxai_security.privacy.job_rows import PrivateRows

_CHUNK_ROWS = 1024
# Whole numbers up to this can be multiplied, and added up over the widest layer, without rounding.
_LARGEST_WHOLE = math.isqrt(2**53 // limits.LAYER_WIDTH)
# While a row's activations and their gradients stay below this, its norm cannot overflow.
_LARGEST_VALUE = 1e60


class SecretRandom:
    """AES-256-CTR under a key from the operating system. Opacus's `secure_mode` needs
    torchcsprng, which no longer installs."""

    def __init__(self) -> None:
        self._stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()

    def _words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._stream.update(bytes(8 * count)), np.uint64)

    def poisson_sample(self, eligible: Bools, rate: float, size: int) -> tuple[Ints, Bools]:
        """`size` places, and which of them hold the eligible rows that were drawn at `rate`."""
        drawn = np.cumsum(eligible & (self._words(len(eligible)) < math.floor(rate * 2**64)))
        ranks = np.arange(1, size + 1)
        return np.searchsorted(drawn, ranks).clip(max=len(drawn) - 1), ranks <= drawn[-1]

    def normal(self, count: int) -> Tensor:
        """One floating-point draw leaves gaps that show what it was added to. A sum of four does
        not (Holohan and Braghin 2021), and is what `secure_mode` uses."""
        draws = torch.zeros(count, dtype=torch.float64)
        for _ in range(4):
            inside_unit_interval = ((self._words(count) >> 12) + 0.5) * 2.0**-51 - 1
            draws += torch.erfinv(torch.from_numpy(inside_unit_interval))
        return draws / math.sqrt(2)


class _Optimizer(DPOptimizerFastGradientClipping):  # type: ignore[misc]
    def add_noise(self) -> None:
        """Opacus's own noise comes from a Mersenne Twister."""
        parameters = self.params
        sizes = [parameter.numel() for parameter in parameters]
        noise = self.generator.normal(sum(sizes)) * (self.noise_multiplier * self.max_grad_norm)
        for parameter, part in zip(parameters, noise.split(sizes), strict=True):
            parameter.grad = parameter.summed_grad + part.view_as(parameter)


def _whole(values: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    unit = values.abs().amax(dim, keepdim=True).clamp_(min=1e-300) / _LARGEST_WHOLE
    return (values / unit).round_(), unit


def _product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix` to six digits, with each row's result the same wherever the row stands.

    BLAS rounds a row differently by its place in the batch. Weights can be chosen so that this
    last digit turns units on and off, and then one more row changes the gradients of all the
    others. A product of whole numbers is exact in any order.
    """
    (left, left_unit), (right, right_unit) = _whole(rows, 1), _whole(matrix, 0)
    return (left @ right).mul_(left_unit).mul_(right_unit)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        return _product(rows, weight.T)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _product(gradients[0], context.weight), None


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        product: Tensor = _Product.apply(input, self.weight)  # type: ignore[no-untyped-call]
        return product + self.bias


register_grad_sampler(_Linear)(compute_linear_grad_sample)
register_norm_sampler(_Linear)(compute_linear_norm_sample)


def _clip(
    ghost: GradSampleModuleFastGradientClipping, replica: Replica, rows: Rows, counted: Bools
) -> None:
    """Sets each parameter's gradient to the sum of the `counted` rows' clipped gradients.

    Opacus would take a second backward pass over the weighted loss. That pass rounds differently
    from the one it measured, and weights can be chosen so that the rounding error is the whole
    gradient. So the sum is built from the very tensors that were measured.
    """
    layers, inputs, outputs = [], [], []
    x, y = replica.tensors(rows)
    values = x.requires_grad_()
    for layer in ghost._module:
        before, values = values, layer(values)
        if isinstance(layer, nn.Linear):
            layers.append(layer)
            inputs.append(before.detach())
            outputs.append(values)
    # Asking for the gradient of x too makes the first layer's hook fire.
    _, *backprops = torch.autograd.grad(replica.loss(values, y), [x, *outputs])
    factor = ghost.get_clipping_coef()[:, None]
    # Any other row must add zero, not zero times infinity.
    kept = torch.cat([*inputs, *backprops], dim=1).abs_().amax(1, keepdim=True) < _LARGEST_VALUE
    kept &= torch.from_numpy(counted)[:, None]
    for layer, activations, backprop in zip(layers, inputs, backprops, strict=True):
        clipped = torch.where(kept, factor * backprop, 0)
        layer.weight.grad = clipped.T @ torch.where(kept, activations, 0)
        layer.bias.grad = clipped.sum(dim=0)


def batch_size(slots: int, rate: float, chance: float) -> int:
    """A size that a Poisson sample of `slots` rows reaches with at most this `chance`, by
    Bernstein's inequality."""
    mean, log = slots * rate, -math.log(chance)
    return max(1, min(slots, math.ceil(mean + math.sqrt(2 * mean * log) + 2 * log / 3)))


def private_sgd(query: Train, table: PrivateRows, slots: int, sgd: Sgd, delta: float) -> Floats:
    """The arguments are those of `neural.train`."""
    size, eligible = batch_size(slots, sgd.rate, delta / query.steps), table.training
    persons, rows_each = table.rows.persons, table.rows.person_rows
    if persons is not None and rows_each is not None:
        # A person's rows take turns, round by round.
        turn = (persons % 2**31 + query.seed).astype(np.int64) % rows_each
        eligible = eligible & (table.turn == turn)
    replica, random = Replica(query, torch.float64, _Linear), SecretRandom()
    ghost = GradSampleModuleFastGradientClipping(
        replica.module, loss_reduction="sum", max_grad_norm=GRADIENT_NORM
    )
    optimizer = _Optimizer(
        replica.optimizer,
        noise_multiplier=sgd.noise_multiplier,
        max_grad_norm=GRADIENT_NORM,
        expected_batch_size=query.batch,
        generator=random,
    )
    for _ in range(query.steps):
        places, drawn = random.poisson_sample(eligible, sgd.rate, size)
        for start in range(0, size, _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            _clip(ghost, replica, table.rows[places[chunk]], drawn[chunk])
            optimizer.signal_skip_step(chunk.stop < size)
            optimizer.step()
            optimizer.zero_grad()
    ghost.remove_hooks()
    return replica.update()
