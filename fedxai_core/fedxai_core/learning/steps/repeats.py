"""How many rows it takes to make one independent row (Kish's design effect).

Rows of one person, or with equal inputs, are dealt to the same cluster, and their residuals are
added up with a sign that the row's hash decides. For independent rows the squares of the clusters'
totals add up to those of the rows. For m copies of each row they come to m times as much.

Where inputs have few values, a row also has t equals by chance, and what the model has yet to
learn of them can raise that ratio by up to 1 + t. So it is divided by that.
"""

import math

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.marginals import Marginal
from fedxai_core.learning.steps.scale import Scale
from fedxai_core.queries.derivatives import CLUSTERS


def design_effect(totals: Floats, noise: float, squares: float, scale: Scale) -> float:
    """From the clusters' `totals`, with their `noise`, and the sum of the rows' `squares`. It
    counts only if it is two standard errors above 1."""
    observed, blur = float((totals**2).sum()), CLUSTERS * noise**2
    if noise or scale.rows >= scale.row_limit:  # and otherwise the clusters are of persons
        inputs = scale.marginals[: len(scale.frame.features.levels)]
        squares *= 1 + scale.rows * math.prod(map(_chance_of_equals, inputs))
    least = observed * (1 - 2 * math.sqrt(2 / CLUSTERS)) - blur
    return (observed - blur) / squares if least > squares > 0 else 1.0


def _chance_of_equals(marginal: Marginal) -> float:
    """That two rows have the same value, as far as the histogram shows."""
    shares, rest = marginal.shares, marginal.rest
    if not len(shares):
        points = rest.counts[rest.points] / rest.total if rest else np.ones(1)
        shares = np.append(points * (1 - marginal.shared_part), marginal.shared_part)
    return float(marginal.blank**2 + (1 - marginal.blank) ** 2 * shares @ shares)
