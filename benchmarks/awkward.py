"""Generated tables whose columns are of the kinds that break learners: nearly constant, mostly
zero, spanning decades, blank for a reason, mistyped, repeated; and targets that are rare or far
from zero."""

from collections.abc import Callable, Sequence

import numpy as np

from fedxai_core.schema import Column, Rows, Schema

Random = np.random.Generator


def _rarely(rng: Random, usual: float, others: np.ndarray) -> np.ndarray:
    return np.where(rng.random(len(others)) < 0.025, others, usual)


def _blanked(rng: Random, values: np.ndarray, share: float) -> np.ndarray:
    return np.where(rng.random(len(values)) < share, np.nan, values)


# Each kind: how a column of n values is drawn, and what it adds to the target.
INPUTS: dict[str, tuple[Callable[[Random, int], np.ndarray], Callable[..., np.ndarray]]] = {
    "nearly constant": (lambda r, n: _rarely(r, 37, r.normal(37, 9, n).round(1)), np.zeros_like),
    "score at its top": (lambda r, n: _rarely(r, 30, r.integers(5, 30, n)), lambda v: -0.2 * v),
    "flag of 1 and 2": (lambda r, n: _rarely(r, 1, np.full(n, 2.0)), lambda v: 2.5 * v),
    "mostly zero": (lambda r, n: _rarely(r, 0, r.gamma(2, 20, n).round()), lambda v: v**0.5),
    "spans decades": (lambda r, n: r.lognormal(4, 2.5, n), lambda v: 0.5 * np.log(v)),
    "blank for a reason": (lambda r, n: _blanked(r, r.normal(9, 2, n), 0.65), np.isnan),
    "half blank": (lambda r, n: _blanked(r, r.normal(9, 2, n), 0.5), lambda v: np.fmin(v, 9)),
    "mistyped": (
        lambda r, n: np.where(r.random(n) < 0.001, 88888, r.normal(70, 10, n).round()),
        lambda v: 0.1 * np.where(v > 999, 70, v),
    ),
    "far from zero": (lambda r, n: r.normal(1.7e9, 3e5, n).round(), lambda v: (v - 1.7e9) / 3e5),
}
# Each kind of target, from a score of mean 0.
TARGETS: dict[str, Callable[[Random, np.ndarray], np.ndarray]] = {
    "plain": lambda r, s: s + r.normal(size=len(s)),
    "a year": lambda r, s: (1990 + s + r.normal(size=len(s))).round(),
    "no signal": lambda r, s: r.normal(3, 2, len(s)),
    "counts": lambda r, s: r.poisson(0.15 * np.exp(s.clip(-3, 3) / 2)).astype(float),
    "rare costs": lambda r, s: (r.random(len(s)) < 0.03) * r.lognormal(7, 1, len(s)).round(),
}


def table(
    kinds: Sequence[str], target: str, rows: int, seed: int, copies: int = 1
) -> tuple[Schema, Rows]:
    """Two ordinary inputs and one of each of `kinds`. Each row occurs about `copies` times."""
    rng, count = np.random.default_rng(seed), rows // copies
    columns = [rng.normal(50, 12, count).round(), rng.uniform(0, 5, count).round(2)]
    score = (columns[0] - 50) / 12 + 0.5 * (columns[1] - 2.5)
    for kind in kinds:
        draw, effect = INPUTS[kind]
        columns.append(draw(rng, count).astype(float))
        usual = np.median(effect(draw(np.random.default_rng(0), 999).astype(float)) * 1.0)
        score += effect(columns[-1]) - usual
    schema = Schema(Column("y"), tuple(Column(f"x{place}") for place in range(len(columns))))
    drawn = Rows(np.column_stack(columns), TARGETS[target](rng, score))
    return schema, drawn[rng.integers(0, count, rows)] if copies > 1 else drawn
