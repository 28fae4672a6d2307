"""The geometry of the page's figures. Lengths are percentages, and y runs downwards as in SVG."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedxai_core.formats import decimal
from fedxai_core.learning.steps.leakage import tpr_ceiling
from fedxai_core.model.file import Privacy
from fedxai_core.model.rules import SET_NAMES, Partition
from fedxai_security.audit.verify.verdict import Round

# The room on each side of the outer peaks, where the outer sets hold fully.
_SHOULDER = 10
_LONGEST_PEAK = 8


class Bar(NamedTuple):
    label: str
    value: float
    length: float


def bars(values: Mapping[str, float], whole: float = 0) -> list[Bar]:
    longest = whole or max(values.values(), default=0) or 1
    return [Bar(label, value, round(100 * value / longest, 1)) for label, value in values.items()]


def points(pairs: Iterable[Iterable[float]]) -> str:
    """From the unit square, with its origin at the lower left."""
    return " ".join(f"{100 * x:.4g},{100 * (1 - y):.4g}" for x, y in pairs)


def _peaks(sets: int) -> list[float]:
    return [float(x) for x in np.linspace(_SHOULDER, 100 - _SHOULDER, sets)]


def outline(sets: int, members: Collection[int]) -> str:
    """The polygon under the summed membership of some of a partition's sets."""
    heights = [float(member in members) for member in range(sets)]
    peaks = [(x / 100, height) for x, height in zip(_peaks(sets), heights, strict=True)]
    return points([(0, 0), (0, heights[0]), *peaks, (1, heights[-1]), (1, 0)])


class FuzzySet(NamedTuple):
    """`shade` runs from 0 for the lowest set to 4 for the highest."""

    name: str
    peak: str
    x: float
    outline: str
    shade: int


def fuzzy_sets(partition: Partition) -> list[FuzzySet]:
    count, step = partition.sets, (partition.high - partition.low) / 50
    values = np.linspace(partition.low, partition.high, count)
    peaks = [decimal(value, step) for value in values]
    if max(map(len, peaks)) > _LONGEST_PEAK:
        peaks = [np.format_float_scientific(float(p), trim="-", exp_digits=1) for p in peaks]
    return [
        FuzzySet(name, peak, x, outline(count, [place]), 4 * place // (count - 1))
        for place, (name, peak, x) in enumerate(
            zip(SET_NAMES[count], peaks, _peaks(count), strict=True)
        )
    ]


def ceiling(privacy: Privacy) -> str:
    """The best ROC curve that the guarantee leaves to any attack: two lines, and their corner."""
    odds = math.exp(-(privacy.epsilon or 0))
    corner = odds / (1 + odds)
    return points((rate, tpr_ceiling(privacy, rate)) for rate in (0, corner, 1))


class Span(NamedTuple):
    x: float
    width: float
    round: Round


class Timeline(NamedTuple):
    seconds: float
    lanes: dict[str, list[Span]]
    ticks: list[tuple[float, str]]


def timeline(rounds: Sequence[Round]) -> Timeline:
    """A lane per step. It starts with the first round, or earlier if a clock was put back."""
    start = min((r.start for r in rounds), default=0)
    seconds = max((r.start + r.seconds - start for r in rounds), default=0) or 1
    lanes: dict[str, list[Span]] = {}
    for r in rounds:
        x, width = (round(100 * length / seconds, 3) for length in (r.start - start, r.seconds))
        lanes.setdefault(r.step, []).append(Span(x, width, r))
    power = 10.0 ** math.floor(math.log10(seconds / 6))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= seconds / 6)
    ticks = [(round(100 * t / seconds, 2), decimal(t, step)) for t in np.arange(0, seconds, step)]
    return Timeline(seconds, lanes, ticks)
