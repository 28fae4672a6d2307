"""A multilayer perceptron as plain numbers. Predicting needs numpy alone."""

from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Features
from fedxai_core.model.losses import Loss

# Standardised values stop here, so that one absurd cell is no more than an unusual one.
REACH = 20.0

_CHUNK_ROWS = 512


def layer_shapes(inputs: int, widths: tuple[int, ...], outputs: int = 1) -> list[tuple[int, int]]:
    """Each layer's (outputs, inputs), for hidden layers of these widths."""
    limits.check(len(widths), limits.LAYERS, "hidden layers")
    limits.check(max(widths, default=0), limits.LAYER_WIDTH, "units in a layer")
    require(min(widths, default=1) >= 1, "a layer must have at least one unit")
    shapes = [(after, before) for before, after in pairwise((inputs, *widths, outputs))]
    limits.check(weight_count(shapes), limits.VALUES, "weights")
    return shapes


def weight_count(shapes: list[tuple[int, int]]) -> int:
    return sum(outputs * (inputs + 1) for outputs, inputs in shapes)


class Network(Value, frozen=True, tag_field="kind", tag="network"):
    """Hidden ReLU layers of `widths`, then a linear layer that gives the scores.

    `centre` and `spread` standardise each feature and, last, the scores; a spread of 0 makes
    it a constant. `weights` holds each layer's matrix, row by row, and then its biases.
    """

    features: Features
    centre: Array
    spread: Array
    widths: tuple[int, ...]
    weights: Array
    loss: Loss = Loss()

    def __post_init__(self) -> None:
        columns = (self.features.width + 1,)
        require(self.centre.shape == self.spread.shape == columns, "the scaling does not fit")
        require((self.spread >= 0).all(), "a spread is negative")
        count = weight_count(self._shapes())
        require(self.weights.shape == (count,), f"these layers need {count:,} weights")

    @property
    def levels(self) -> tuple[int, ...]:
        return self.features.levels

    def _shapes(self) -> list[tuple[int, int]]:
        return layer_shapes(self.features.width, self.widths, self.loss.outputs)

    def layers(self) -> list[tuple[Floats, Floats]]:
        """Each layer's matrix and biases, as views of `weights`."""
        layers, rest = [], self.weights
        for outputs, inputs in self._shapes():
            matrix, biases, rest = np.split(rest, [outputs * inputs, outputs * (inputs + 1)])
            layers.append((matrix.reshape(outputs, inputs), biases))
        return layers

    def standard_inputs(self, x: Floats) -> Floats:
        return _standard(self.features.encode(x), self.centre[:-1], self.spread[:-1])

    def standard_target(self, y: Floats) -> Floats:
        return _standard(y, self.centre[-1:], self.spread[-1:])

    def scores(self, x: Floats) -> Floats:
        """No BLAS here: its rounding depends on a row's place among the others, and weights can
        be chosen to magnify that, so that one row would change every other row's error."""
        layers, output = self.layers(), np.empty((len(x), self.loss.outputs))
        for start in range(0, len(x), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            values = self.standard_inputs(x[chunk])
            for depth, (matrix, biases) in enumerate(layers):
                active = np.maximum(values, 0) if depth else values
                values = np.einsum("ni,oi->no", active, matrix) + biases
            output[chunk] = self.centre[-1] + self.spread[-1] * values
        return output

    def predict(self, x: Floats) -> Floats:
        return self.loss.predict(self.scores(x))

    def shifted(self, change: Floats) -> "Network":
        """With `change` added to every row's scores."""
        moved = replace(self, weights=self.weights.copy())
        moved.layers()[-1][1][:] += change / (self.spread[-1] or np.inf)
        return moved


def _standard(values: Floats, centre: Floats, spread: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.clip((values - centre) / np.where(spread > 0, spread, np.inf), -REACH, REACH)
