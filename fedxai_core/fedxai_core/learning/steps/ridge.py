"""Consequents without noise: ridge regression, tuned by the clients' leave-one-out errors."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.inquiry import Inquiry
from fedxai_core.model.rules import Premises
from fedxai_core.queries.consequents import Basis, Grams, LeaveOneOut, Support

# Low powers of the firing strength let neighbouring rules share rows. High ones need _PLENTY of
# rows for each coefficient: with fewer, their validation error flatters them.
WEIGHTINGS = 2
_SHARED, _SHARP, _PLENTY = (1, 2), (2, 6), 30
_RIDGES = np.geomspace(300, 0.003, 11)
_GLOBAL_RIDGES = np.geomspace(1e3, 1e-6, 10)
_PLAIN_RIDGE = 0.01
_TEMPERATURE = 10


@dataclass(frozen=True)
class Fitted:
    """Per rule: a linear function of 1 and the standard features, and the rows that it wins."""

    premises: Premises
    consequents: Floats
    rows: Floats


@dataclass(frozen=True)
class Candidate:
    """`error` is the sum of squared leave-one-out errors, and `gram` that of all the rows."""

    fitted: Fitted
    error: float
    gram: Floats


def first_best(errors: Floats, margin: float) -> int:
    """The first error within `margin` of the least, so that rounding never settles a tie."""
    least = errors.min()
    return int(np.argmax(errors.ravel() <= least + abs(least) * margin + 1e-8))


def penalty(correlation: Floats) -> Floats:
    """The cost of a correction, from the Gram matrix of 1 and its columns over the row count.

    It is mostly what the correction changes in predictions, so that correlated inputs are not
    shrunk harder than others. The intercept is all but free.
    """
    matrix = correlation + _PLAIN_RIDGE * np.eye(len(correlation))
    matrix[0] = matrix[:, 0] = 0
    matrix[0, 0] = 1e-3
    return matrix


def fit_global(basis: Basis, premises: Premises, rows: float) -> Inquiry[Candidate]:
    """`premises` has the one rule that always holds."""
    cost = penalty(np.eye(basis.size))
    return (yield from _fit(basis, premises, np.array([rows]), cost, (1,), _GLOBAL_RIDGES))


def fit_rules(
    basis: Basis, premises: Premises, cost: Floats, rows: float, floor: int
) -> Inquiry[Candidate | None]:
    """Rules with fewer than `floor` rows go first, which only adds to the rows of the others."""
    powers = _SHARP if rows >= _PLENTY * basis.size * len(premises.antecedents) else _SHARED
    while True:
        support = (yield Support(basis, premises, powers))[0].round(6)
        enough = support.min(axis=1) >= max(1, floor)
        if enough.all():
            return (yield from _fit(basis, premises, support[:, -1], cost, powers, _RIDGES))
        if enough.sum() < 2:
            return None
        kept = tuple(a for a, keep in zip(premises.antecedents, enough, strict=True) if keep)
        premises = replace(premises, antecedents=kept)


def _fit(
    basis: Basis,
    premises: Premises,
    rows: Floats,
    cost: Floats,
    powers: tuple[int, ...],
    ridges: Floats,
) -> Inquiry[Candidate]:
    grams = yield Grams(basis, premises, powers)
    grams = grams.reshape(len(rows), len(powers), basis.size + 1, basis.size + 1)
    unit = np.linalg.inv(np.linalg.cholesky(cost)).T
    spectrum, axes = np.linalg.eigh(unit.T @ grams[..., :-1, :-1] @ unit)
    spectrum, axes = spectrum.clip(0), unit @ axes
    moments = np.einsum("rwij,rwi->rwj", axes, grams[..., :-1, -1])
    errors = (yield LeaveOneOut(basis, premises, powers, axes, spectrum, moments, ridges))[0]

    # Settings are averaged by their tempered likelihood, which is steadier than taking the best.
    errors = errors + 1e-8
    weights = (errors.min() / errors) ** (rows.sum() / _TEMPERATURE)
    weights /= weights.sum()
    along = moments * (weights[:, None] / (spectrum[..., None] + ridges)).sum(axis=-1)
    consequents = np.tile(basis.base, (len(rows), 1))
    consequents[:, basis.places] += np.einsum("rwij,rwj->ri", axes, along)
    fitted = Fitted(premises, consequents, rows)
    return Candidate(fitted, float((weights * errors).sum()), grams[:, 0].sum(axis=0))
