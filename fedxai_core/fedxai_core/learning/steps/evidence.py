"""A normal prior whose sizes the rows choose, by maximising the evidence.

Weight j has the variance s_j t_g: a fixed shape s_j, times the size t_g of its group. With the
posterior mean m and covariance C, weight j is determined to the extent d_j = 1 - C_jj / (s_j t_g),
and the evidence is greatest where

    t_g = (sum of m_j^2 / s_j) / (sum of d_j)

(MacKay, Bayesian interpolation, 1992). A group that the rows do not need shrinks to nothing.
"""

from dataclasses import dataclass, field

import numpy as np

from fedxai_core.codec import Floats, Ints

# Each size is drawn towards its first guess, as if by this many well-determined weights.
_PULL = 0.04
_FIRST_PASSES, _LATER_PASSES = 6, 3


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood of weights w is shift . w - w' precision w / 2, per output and group."""

    precision: Floats
    shift: Floats


@dataclass
class Prior:
    """The first weight is the intercept, which is free. Each other has a `group` and a `shape`.

    The groups' `sizes` start from `guesses`, and each estimate updates them. The weights w of every
    output are kept to `rising @ w >= 0`. `freedom` is the number of weights in effect.
    """

    group: Ints
    shape: Floats
    guesses: Floats
    rising: Floats
    freedom: float = 0.0
    _passes: int = field(default=_FIRST_PASSES, init=False)

    def __post_init__(self) -> None:
        self.sizes = self.guesses

    def __call__(self, likelihood: Likelihood) -> Floats:
        """The posterior mean, as `Solver.step` wants it."""
        precision, shift = likelihood.precision[:, 0], likelihood.shift[:, 0]
        # The intercept is integrated out, which centres the other columns.
        total, first = precision[:, :1, 0], precision[:, 1:, 0]
        centred = precision[:, 1:, 1:] - first[:, :, None] * (first / total)[:, None]
        pull = shift[:, 1:] - first * shift[:, :1] / total
        if not len(self.group):
            return (shift / total)[:, None]
        for done in range(self._passes + 1):
            deviations = np.sqrt(self.shape * self.sizes[self.group])
            roots = [_covariance_root(matrix, deviations) for matrix in centred]
            # In units of the prior's deviations.
            pairs = zip(roots, pull * deviations, strict=True)
            means = np.array([root @ (vector @ root) for root, vector in pairs])
            determined = sum(1 - np.einsum("ij,ij->i", root, root) for root in roots)
            if done < self._passes:
                found, wanted = (
                    np.bincount(self.group, each, len(self.sizes))
                    for each in ((means**2).sum(axis=0), np.clip(determined, 0, None))
                )
                self.sizes = (self.sizes * found + _PULL * self.guesses) / (wanted + _PULL)
        self._passes, self.freedom = _LATER_PASSES, float(len(means) + np.sum(determined))
        if len(self.rising):
            limits = self.rising[:, 1:] * deviations
            means = np.array([_within(limits, *each) for each in zip(roots, means, strict=True)])
        weights = means * deviations
        intercepts = (shift[:, :1] - (first * weights).sum(axis=1, keepdims=True)) / total
        return np.hstack([intercepts, weights])[:, None]


def _covariance_root(precision: Floats, deviations: Floats) -> Floats:
    """A triangular R such that R R' is the posterior covariance, in the prior's units."""
    from scipy.linalg import lapack

    matrix = precision * deviations * deviations[:, None]
    # The small multiple outweighs the rounding of the sums, so that the matrix is positive.
    matrix[np.diag_indices(len(matrix))] += 1 + 1e-9 * matrix.diagonal().max()
    root: Floats = lapack.dtrtri(lapack.dpotrf(matrix.T, overwrite_a=1)[0], overwrite_c=1)[0]
    return root


def _within(limits: Floats, root: Floats, mean: Floats) -> Floats:
    """The likeliest weights w with `limits @ w >= 0`. The dual of that problem is non-negative
    least squares (Lawson and Hanson, Solving Least Squares Problems, chapter 23)."""
    from scipy.optimize import nnls

    normals = (limits @ root).T
    normals /= np.linalg.norm(normals, axis=0).clip(1e-300)
    white = np.linalg.solve(root, mean)
    multipliers = nnls(normals, -white, maxiter=50 * len(limits))[0]
    kept: Floats = root @ (white + normals @ multipliers)
    return kept
