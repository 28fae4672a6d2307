"""Prediction intervals for a number."""

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Array, Floats, Value
from fedxai_core.errors import require

COVERAGE = 0.9

_MOST_KNOTS = 32


class Intervals(Value, frozen=True):
    """How far an interval reaches to either side of the prediction: `half_widths` at the
    predictions `knots`, in straight lines between them, and level beyond."""

    knots: Array
    half_widths: Array

    def __post_init__(self) -> None:
        shaped = self.knots.ndim == 1 and self.knots.shape == self.half_widths.shape != (0,)
        require(shaped and (np.diff(self.knots) > 0).all(), "the intervals' knots must rise")
        require((self.half_widths > 0).all(), "the intervals' widths must be positive")
        limits.check(len(self.knots), _MOST_KNOTS, "knots of the intervals")

    def half_width(self, predictions: Floats) -> Floats:
        """With the same work for any values, which `np.interp` does not promise."""
        parts = ((predictions[:, None] - self.knots[:-1]) / np.diff(self.knots)).clip(0, 1)
        widths: Floats = self.half_widths[0] + (parts * np.diff(self.half_widths)).sum(axis=1)
        return widths

    def around(self, predictions: Floats) -> Floats:
        """Of shape (rows, 2): the low and the high ends."""
        return predictions[:, None] + self.half_width(predictions)[:, None] * [-1, 1]
