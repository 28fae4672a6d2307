"""From the columns' marginals to the features that models see, and their standard units."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.learning.steps.marginals import Marginal
from fedxai_core.learning.steps.rounding import near
from fedxai_core.model.features import Extra, Features, Frame, Range

# No feature reaches beyond this in standard units, however little its commonest value lets it vary.
REACH = 8.0
# An indicator's unit is at least this, so that its few rows are not all shortened by the clip.
_INDICATOR_UNIT = 0.25


class _Unit(NamedTuple):
    """A feature's mean and deviation. A deviation of 0 leaves it unused."""

    mean: float
    deviation: float = 0.0


def frame_of(levels: tuple[int, ...], marginals: Sequence[Marginal]) -> Frame:
    """`marginals` are those of the inputs and then the target."""
    units: list[_Unit] = []
    extras: dict[Extra, _Unit] = {}
    ranges: list[Range | None] = []
    for index, (count, marginal) in enumerate(zip(levels, marginals, strict=False)):
        ranges.append(None if count else Range(marginal.floor, marginal.ceiling, marginal.blank))
        if count:
            units += _level_units(marginal.shares)
        else:
            values, weights = marginal.sample()
            values = np.r_[values, marginal.floor, marginal.ceiling]
            values, weights = values.clip(marginal.floor, marginal.ceiling), np.r_[weights, 0, 0]
            unit = _bounded(values, weights, marginal.blank)
            units.append(unit if marginal.varies else _Unit(marginal.low))
            if marginal.logarithmic and marginal.floor > 0:
                extras[Extra(index, "log")] = _bounded(np.log(values), weights, marginal.blank)
        if marginal.shared is not None:
            extras[Extra(index, "shared", marginal.shared)] = _indicator(marginal.shared_part)
        if marginal.blank:
            extras[Extra(index, "missing")] = _indicator(marginal.blank)
    mean, deviation = np.array([*units, *extras.values()]).T.copy()
    target = marginals[len(levels)]
    features = Features(levels, mean, tuple(ranges), tuple(extras))
    return Frame(features, deviation, target.mean, target.deviation)


def _bounded(values: Floats, weights: Floats, blank: float) -> _Unit:
    """A row without a value takes the mean, so it counts as one that does not deviate."""
    mean = float(weights @ values)
    deviation = math.sqrt((1 - blank) * weights @ (values - mean) ** 2)
    mean = near(mean, deviation / 40)
    return _Unit(mean, max(deviation, float(np.abs(values - mean).max()) / REACH))


def _indicator(share: float) -> _Unit:
    rounded = near(share, min(share, 1 - share) / 40)
    return _Unit(rounded, max(math.sqrt(share * (1 - share)), _INDICATOR_UNIT))


def _level_units(shares: Floats) -> list[_Unit]:
    """The commonest level is the reference, which the rare and the unlisted ones count as."""
    reference = shares.argmax()
    return [
        _Unit(share, _indicator(share).deviation if share and level != reference else 0.0)
        for level, share in enumerate(shares.tolist())
    ]
