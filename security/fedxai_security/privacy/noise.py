"""Clipping, integer sensitivity and noise, which must agree and so live together.

Claim: adding or removing one row moves `clipped_total` by at most SENSITIVITY in L2 norm.

A row adds to one group of each block b the outer product of two integer vectors, each of norm at
most r_b (`_integers`). An outer product's norm is the product of the norms, so the row moves the
block by at most r_b^2, and the whole answer by at most sqrt(sum of r_b^4). `_radii` keeps that
within SENSITIVITY. No other row's term changes, because terms are computed row by row, and sums
are exact: below 2^53 within a chunk, and below 2^62 over every row of every client.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.learning.base import Sums
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, RowQuery, add_products
from fedxai_core.schema import Rows

SENSITIVITY = 2**30

# Above the largest scale, a sum of shares could wrap around 2^64. From the smallest one up, a sum
# of discrete Gaussians is as private as one: the extra term of Kairouz, Liu and Steinke (2021),
# 10 sqrt(d) times the sum over k of exp(-2 pi^2 s^2 k / (k + 1)), is below 1e-1000.
SMALLEST_SHARE = 16.0
LARGEST_SHARE = 2.0**54


def _radii(blocks: Sequence[Block]) -> list[int]:
    whole = math.fsum(block.share for block in blocks)
    return [
        max(1, int(math.sqrt(SENSITIVITY) * (block.share / whole) ** 0.25) - 1) for block in blocks
    ]


def _integers(vectors: Floats, bound: float, radius: int) -> Floats:
    """Scales `bound` to `radius`, and gives integer vectors whose norm is at most `radius`."""
    scaled = np.asarray(vectors, np.float64) * (radius / bound)
    norm = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
    # Rounding adds at most sqrt(width) / 2 to the norm, so leave that much room.
    width = scaled.shape[1]
    room = radius if width == 1 else max(0.0, radius - math.sqrt(width) / 2 - 1e-3)
    scaled *= np.minimum(1.0, room / norm)[:, None]
    scaled[~(np.isfinite(norm) & (norm > 0))] = 0.0
    return np.rint(scaled, out=scaled)


def _padded(chunk: Rows) -> Rows:
    """numpy picks its loops, and so its rounding, by an array's size and layout. A hostile query
    could magnify that last digit, so that one more row changed the terms of all the others."""
    if len(chunk) == CHUNK_ROWS:
        return Rows(np.ascontiguousarray(chunk.x), chunk.y, chunk.holdout)
    x, y = np.zeros((CHUNK_ROWS, chunk.x.shape[1])), np.zeros(CHUNK_ROWS)
    x[: len(chunk)], y[: len(chunk)] = chunk.x, chunk.y
    return Rows(x, y, None if chunk.holdout is None else np.resize(chunk.holdout, CHUNK_ROWS))


def clipped_total(query: RowQuery, rows: Rows) -> Ints:
    """The query's blocks, summed over the rows in integer units and laid end to end."""
    blocks = query.blocks()
    radii = _radii(blocks)
    totals = [np.zeros(block.shape, np.int64) for block in blocks]
    # No rows still make one chunk: a query that raises must do so whatever the rows are.
    for chunk in list(rows.chunks(CHUNK_ROWS)) or [rows]:
        count = len(chunk)
        ones = np.ones((count, 1))
        with np.errstate(all="ignore"):
            answers = query.factors(_padded(chunk))
            for block, radius, total, terms in zip(blocks, radii, totals, answers, strict=True):
                left = ones if terms.left is None else terms.left[:count]
                right = ones if terms.right is None else terms.right[:count]
                if (left.shape[1], right.shape[1]) != block.shape[1:]:
                    raise ValueError("the query's terms do not fit its blocks")
                clipped = Factors(
                    _integers(left, block.left_bound, radius),
                    _integers(right, block.right_bound, radius),
                    None if terms.group is None else terms.group[:count],
                )
                part = np.zeros(block.shape)
                add_products(part, clipped, count)
                total += part.astype(np.int64)
    return np.concatenate([total.ravel() for total in totals])


def sigma_for(rho: float, rows_per_unit: int) -> float:
    """The Gaussian mechanism at sensitivity D and deviation sigma is D^2 / (2 sigma^2)-zCDP."""
    return rows_per_unit * SENSITIVITY / math.sqrt(2 * rho)


def rho_for(sigma: float, rows_per_unit: int) -> float:
    return (rows_per_unit * SENSITIVITY / sigma) ** 2 / 2


def share_of(sigma: float, cohort: int, colluders: int) -> float:
    """Each client's deviation, such that the honest clients' shares alone add up to `sigma`."""
    return sigma / math.sqrt(cohort - colluders)


@cache
def sampler() -> Callable[[Ints, float], Ints]:
    """Loads OpenDP's exact discrete Gaussian, which draws on the operating system's randomness."""
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    space = vector_domain(atom_domain(T="i64")), l2_distance(T="i64")

    def add_noise(total: Ints, scale: float) -> Ints:
        return np.array(make_gaussian(*space, scale=scale)(total), np.int64)

    return add_noise


def decode_noised(
    total: Ints, blocks: Sequence[Block], sigma: float, cohort: int, colluders: int
) -> Sums:
    """A noised sum of `clipped_total`s, back in the query's units."""
    deviation = share_of(sigma, cohort, colluders) * math.sqrt(cohort)
    steps = [block.bound / r**2 for block, r in zip(blocks, _radii(blocks), strict=True)]
    parts = np.split(total, np.cumsum([block.size for block in blocks])[:-1])
    values = [
        np.multiply(part.reshape(block.shape), step, dtype=np.float64)
        for part, block, step in zip(parts, blocks, steps, strict=True)
    ]
    return Sums(values, [deviation * step for step in steps], cohort)


def unit_noise(rho: float, rows_per_unit: int, cohort: int, colluders: int) -> float:
    """`Context.noise` for a job that may spend `rho`."""
    share = share_of(sigma_for(rho, rows_per_unit), cohort, colluders)
    return share * math.sqrt(cohort) / SENSITIVITY
