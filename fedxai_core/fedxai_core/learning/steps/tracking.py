"""The gradient and the curvature of a loss, followed through noised rounds.

A move u should turn the gradient g into g - H u. The next round's gradient differs from that by
noise, of a known size, and by the error in H. So the innovation e serves twice. The new gradient
is averaged with the expected one, by their variances (a Kalman filter), so that no round's budget
is wasted. And what noise cannot explain of e corrects H along u, by the BFGS update with Powell's
damping (Nocedal and Wright, Numerical Optimization, procedure 18.2).
"""

import math

import numpy as np

from fedxai_core.codec import Floats

# A change of the gradient is taken to be mispredicted by at least this part of itself.
_DRIFT = 0.3
# One update leaves at least this part of the curvature along a move.
_DAMPING = 0.2


class Tracker:
    """`curvature` has the shape (outputs, groups, size, size), and `gradient` one axis less.
    `covariance` is that of the gradient's noise. At first nothing is known of the gradient."""

    def __init__(self, outputs: int, groups: int, size: int) -> None:
        self.curvature = np.zeros((outputs, groups, size, size))
        self.gradient = np.zeros((outputs, groups, size))
        self.covariance = self.curvature.copy()
        self.known = np.zeros(size, bool)

    def transform(self, change: Floats) -> None:
        """To the columns that are the present ones times `change`. One of zeros is a new column."""
        self.gradient, self.known = self.gradient @ change, self.known @ (change != 0)
        self.curvature = change.T @ self.curvature @ change
        self.covariance = change.T @ self.covariance @ change

    def observe(self, move: Floats, gradient: Floats, variance: Floats, measured: bool) -> None:
        """Takes in a `gradient` whose coordinates carry noise of `variance`, one `move` after the
        last. A curvature that has just been `measured` is not corrected."""
        eye, size = np.eye(len(self.known)), max(1, self.known.sum())
        change = apply(self.curvature, move)
        innovation = gradient - self.gradient + change
        noise = variance + np.einsum("...ii->...", self.covariance)[..., None] / size
        seen = _dot(innovation, innovation * self.known) / size
        excess = (seen - noise * (1 + math.sqrt(2 / size))).clip(0)
        if not measured and self.known.all():
            # A wrong curvature explains no more than the change itself. If chance were taken for
            # more, the update would leave some direction almost flat, and the next step would leap.
            explained = np.minimum(excess, _dot(change, change) / size)
            self._correct(move, change, change - innovation * explained / (excess + noise))
        drift = np.maximum(excess, _DRIFT**2 * _dot(change, change) / size)
        doubt = np.where(self.known, drift, 1e12 * variance)
        total = self.covariance + eye * (doubt + variance)[..., None]
        kept = variance[..., None] * np.linalg.inv(total)
        self.gradient = gradient - apply(kept, innovation)
        self.covariance, self.known = variance[..., None] * (eye - kept), np.ones(len(eye), bool)

    def _correct(self, move: Floats, expected: Floats, found: Floats) -> None:
        before, after = _dot(move, expected) + 1e-300, _dot(move, found)
        part = (1 - _DAMPING) * before / np.maximum(before - after, (1 - _DAMPING) * before)
        found = expected + part * (found - expected)
        for change, weight in ((found, _dot(move, found) + 1e-300), (expected, -before)):
            self.curvature = self.curvature + (change / weight)[..., None] * change[..., None, :]


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def _dot(first: Floats, second: Floats) -> Floats:
    products: Floats = (first * second).sum(axis=-1, keepdims=True)
    return products
