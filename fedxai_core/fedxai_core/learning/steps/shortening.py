"""From a full consequent for each rule to one shared formula and a few terms of each rule's own.

With m_r a rule's fitted slopes and G_r their precision, slopes s + d_r add about

    sum over rules of (m_r - s - d_r)' G_r (m_r - s - d_r)

to the deviance. Terms of d_r are added greedily until that is small, and s and all d_r are refitted
each time: a projection, as in Piironen, Paasiniemi and Vehtari (2020, arXiv:1810.02406).
"""

import numpy as np

from fedxai_core.codec import Bools, Floats

# A rule takes a term in the same pass as the best one, if it gains this part as much.
_WITH_THE_BEST = 0.4
# Per row, in standard units. It keeps like columns from taking large terms that cancel.
_RIDGE = 1e-4


def shortened(
    weights: Floats, precision: Floats, free: Bools, allowance: float, most: int
) -> tuple[Floats, Floats]:
    """The shared slopes (outputs, size - 1), and each rule's constant and own slopes.

    `weights` is (outputs, rules, size), with the constant first, and `precision` has one such
    matrix each. A rule takes at most `most` terms, on columns that are `free` in it, and all
    together stop once they add no more than `allowance` to the deviance.
    """
    _, rules, size = weights.shape
    means = precision[..., 0, 1:] / precision[..., :1, 0]
    grams = precision[..., 1:, 1:] - precision[..., 0, 1:, None] * means[..., None, :]
    ridge = _RIDGE * precision[..., 0, 0].mean(axis=1)[:, None, None, None] * np.eye(size - 1)
    grams = grams + ridge
    slopes, taken = weights[..., 1:, None], np.zeros((rules, size - 1), bool)
    # `left` is G with the taken columns projected out, and `fit` maps a gap to its own terms.
    left, fit = grams.copy(), np.zeros_like(grams)
    while True:
        shared = np.linalg.solve(
            left.sum(axis=1) + 1e-6 * grams.sum(axis=1),
            ((left + 1e-6 * grams) @ slopes).sum(axis=1),
        )
        gaps = slopes - shared[:, None]
        pulls = left @ gaps
        firmness = np.einsum("...ii->...i", left)
        gains = (pulls[..., 0] ** 2 / firmness.clip(1e-300)).sum(axis=0)
        gains[taken | ~free[:, 1:] | (taken.sum(axis=1) >= most)[:, None]] = 0
        if np.vdot(gaps, pulls) <= allowance or gains.max() <= 1e-4 * allowance:
            break
        gains = np.log(gains / gains.max() + 1e-300).round(5)
        for rule in np.flatnonzero(gains.max(axis=1) >= np.log(_WITH_THE_BEST)):
            taken[rule, gains[rule].argmax()] = True
            own, gram = np.flatnonzero(taken[rule]), grams[:, rule]
            fit[:, rule][:, own] = np.linalg.solve(gram[:, own][..., own], gram[:, own])
            left[:, rule] = gram - gram @ fit[:, rule]
    terms = fit @ gaps
    constants = weights[..., :1] + (means * (gaps - terms)[..., 0]).sum(axis=-1, keepdims=True)
    return shared[..., 0], np.concatenate([constants, terms[..., 0]], axis=-1)
