"""Numbers that a person would say."""

import math

import numpy as np

from fedxai_core.codec import Floats


def _multiple(count: int, digit: int, exponent: int) -> float:
    """Through text, since 3 * 0.1 is not the 0.3 that a file holds."""
    return float(f"{count * digit}e{exponent}")


def roundest(low: float, high: float) -> float:
    """The number from `low` to `high` with the fewest digits; of several, the most central."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    if high - low > 1e-14 * abs(middle):
        first, last = (math.floor(math.log10(size)) for size in (abs(middle), high - low))
        for exponent in range(first + 1, last - 2, -1):
            for digit in (5, 1):
                step = digit * 10.0**exponent
                nearest = round(middle / step)
                for count in (nearest, nearest + (1 if nearest * step < middle else -1)):
                    if low <= (value := _multiple(count, digit, exponent)) <= high:
                        return value
    return middle


def near(value: float, tolerance: float) -> float:
    """The roundest number within `tolerance` of `value`."""
    return roundest(value - tolerance, value + tolerance)


def ticks(low: float, high: float, pieces: float) -> Floats:
    """Evenly spaced round numbers that cut the range into about that many pieces."""
    size = (high - low) / pieces
    power = math.floor(math.log10(size))
    steps = [(1, power), (2, power), (5, power), (1, power + 1)]
    digit, exponent = min(steps, key=lambda s: abs(math.log(s[0] * 10.0 ** s[1] / size)))
    step = digit * 10.0**exponent
    counts = range(math.ceil(low / step + 0.25), math.floor(high / step - 0.25) + 1)
    return np.array([_multiple(count, digit, exponent) for count in counts])


def rounded(values: Floats, tolerances: Floats) -> Floats:
    """`near`, for each of an array's values."""
    found: Floats = np.vectorize(near, otypes=[float])(values, tolerances)
    return found
