"""Clipping, integer sensitivity and noise, which must agree and so live together.

Claim: adding or removing one person moves `clipped_total` by at most `sensitivity` in L2 norm.

Take a person with m rows in the job. Each of them adds to one group of each block b the outer
product of two integer vectors, each of norm at most floor(r_b / sqrt(m)); or, where one factor is
the constant 1, an integer vector of norm at most floor(r_b^2 / m). An outer product's norm is the
product of the norms, so the m rows together move the block by at most r_b^2, and the whole answer
by at most sqrt(sum of r_b^4). `radii` keeps that within the sensitivity. Nobody else's term
changes, because factors are computed row by row, m depends on one person's rows alone, and sums
are exact: below 2^53 within a span of 2^16 rows, and below 2^62 over every row of every client.

A symmetric block M is sent as twice its entries above the diagonal, and two copies of the diagonal.
That is linear, and has sqrt(2) times the norm of M, so such a block counts as 2 r_b^4 in the sum.

Every client adds a discrete Gaussian of deviation SCALE. With h honest clients, a sum of
sensitivity D is therefore D^2 / (2 h SCALE^2)-zCDP (Kairouz, Liu and Steinke 2021, Theorem 1 of
arXiv 2102.06387, whose extra term is of the order of exp(-SCALE^2)).
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from fedxai_core.codec import Floats, Ints
from fedxai_core.errors import require
from fedxai_core.learning.base import Sums
from fedxai_core.parallel import SPAN_ROWS, added_up
from fedxai_core.queries.base import Block, Factors, RowQuery, add_products
from fedxai_security.privacy.job_rows import PrivateRows, keep_or_zero, same_work

# The sampler's time follows the size of what it draws, so no query may choose the scale. This one
# leaves a round of a default job about a thousand steps for each factor of an outer product.
SCALE = 2**26
LARGEST_SENSITIVITY = 2**30


def rho_for(sensitivity: int, honest: int) -> float:
    """What a sum costs if `honest` clients add their noise to it."""
    return (sensitivity / SCALE) ** 2 / (2 * honest)


def sensitivity_for(rho: float, honest: int) -> int:
    """The largest sensitivity that `rho` pays for."""
    return min(LARGEST_SENSITIVITY, math.floor(SCALE * math.sqrt(2 * rho * honest)))


def unit_noise(rho: float, cohort: int, colluders: int) -> float:
    """`Context.noise` for a job that may spend `rho` on sums."""
    return math.sqrt(cohort / (cohort - colluders) / (2 * rho))


def radii(blocks: Sequence[Block], sensitivity: int) -> list[int]:
    """Each block's r. Raises if rounding to integers cannot keep within the sensitivity."""
    require(0 < sensitivity <= LARGEST_SENSITIVITY, "the sensitivity is out of range")
    whole = math.fsum(block.share for block in blocks)
    parts = (sensitivity * math.sqrt(b.share / whole / (1 + b.symmetric)) for b in blocks)
    found = [math.isqrt(max(1, math.floor(part) - 1)) for part in parts]
    squared = sum((1 + block.symmetric) * r**4 for block, r in zip(blocks, found, strict=True))
    require(squared <= sensitivity**2, "the sensitivity is too small to round to")
    return found


def noised_size(block: Block) -> int:
    """How many of a noised answer's values belong to this block."""
    groups, width, _ = block.shape
    return groups * width * (width + 3) // 2 if block.symmetric else block.size


def _folded(total: Ints) -> Ints:
    diagonal = np.diagonal(total, axis1=1, axis2=2)
    above = total[:, *np.triu_indices(total.shape[1], 1)]
    return np.hstack([diagonal, diagonal, 2 * above])


def _unfolded(values: Floats, block: Block) -> Floats:
    if not block.symmetric:
        return values.reshape(block.shape)
    groups, width, _ = block.shape
    first, second, above = np.hsplit(values.reshape(groups, -1) / 2, [width, 2 * width])
    matrices = np.zeros(block.shape)
    matrices[:, *np.triu_indices(width, 1)] = above
    matrices += matrices.transpose(0, 2, 1)
    matrices[:, range(width), range(width)] = first + second
    return matrices


def _integers(vectors: Floats, bound: float, radius: Floats) -> Floats:
    """Scales `bound` to each row's `radius`, and gives integer vectors of at most that norm."""
    vectors = np.asarray(vectors, np.float64)
    norm = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    # Rounding adds at most sqrt(width) / 2 to the norm, which is itself a little inexact.
    width = vectors.shape[1]
    room = radius if width == 1 else np.maximum(0, radius * (1 - 2**-28) - math.sqrt(width) / 2)
    scaled = vectors * np.fmin(radius / bound, room / norm)[:, None]
    return keep_or_zero(np.isfinite(norm)[:, None], np.rint(scaled, out=scaled))


def _clipped(factors: Factors, block: Block, radius: Floats) -> Factors:
    """`radius` is each row's floor(r^2 / m), and 0 for a row that is left out."""
    ones = np.ones((len(radius), 1))
    left, right, group = factors
    shapes = [(ones if side is None else side).shape for side in (left, right)]
    if shapes != [(len(radius), width) for width in block.shape[1:]]:
        raise ValueError("the query's factors do not fit its blocks")
    if right is None and block.right_bound == 1 and not block.symmetric:
        if left is None and block.left_bound == 1:
            return Factors(radius[:, None], None, group)
        left = ones if left is None else left
        return Factors(_integers(left, block.left_bound, radius), None, group)
    root = np.floor(np.sqrt(radius))
    lefts = _integers(ones if left is None else left, block.left_bound, root)
    if block.symmetric:
        return Factors(lefts, lefts, group)
    rights = _integers(ones if right is None else right, block.right_bound, root)
    return Factors(lefts, rights, group)


def clipped_total(query: RowQuery, table: PrivateRows, sensitivity: int) -> Ints:
    """The query's blocks, summed over every slot in integer units and laid end to end."""
    blocks, chunk = query.blocks(), table.chunk
    squares = [float(r * r) for r in radii(blocks, sensitivity)]
    counted = table.used if query.sees_holdout else table.training

    def add(span: slice) -> list[Ints]:
        totals = [np.zeros(block.shape) for block in blocks]
        for start in range(span.start, span.stop, chunk):
            slots = slice(start, start + chunk)
            rows = table.rows[slots]
            m = 1 if rows.person_rows is None else rows.person_rows
            answers = query.factors(rows)
            for block, square, total, factors in zip(blocks, squares, totals, answers, strict=True):
                radius = np.floor(counted[slots] * square / m)
                add_products(total, _clipped(factors, block, radius), chunk)
        return [total.astype(np.int64) for total in totals]

    sums = zip(
        blocks, added_up(same_work(add), len(counted), SPAN_ROWS // chunk * chunk), strict=True
    )
    return np.concatenate([(_folded(s) if block.symmetric else s).ravel() for block, s in sums])


@cache
def sampler() -> Callable[[Ints, float], Ints]:
    """Loads OpenDP's exact discrete Gaussian, which draws on the operating system's randomness.

    The function that it returns adds noise of the given deviation to each of some integers.
    """
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    space = vector_domain(atom_domain(T="i64")), l2_distance(T="i64")
    mechanism = lru_cache(maxsize=8)(lambda scale: make_gaussian(*space, scale=scale))

    def add_noise(total: Ints, scale: float) -> Ints:
        return np.array(mechanism(float(scale))(total), np.int64)

    return add_noise


def decode_noised(total: Ints, blocks: Sequence[Block], sensitivity: int, cohort: int) -> Sums:
    """A noised sum of `cohort` clients' `clipped_total`s, back in the query's units."""
    steps = [b.bound / r**2 for b, r in zip(blocks, radii(blocks, sensitivity), strict=True)]
    parts = np.split(total, np.cumsum([noised_size(block) for block in blocks])[:-1])
    values = [
        _unfolded(np.multiply(part, step, dtype=np.float64), block)
        for part, block, step in zip(parts, blocks, steps, strict=True)
    ]
    return Sums(values, [SCALE * math.sqrt(cohort) * step for step in steps], cohort)
