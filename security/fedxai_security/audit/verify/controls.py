"""Holds the noise that the federation really added against the noise that it was charged for.

Every noised sum has control values, whose true sum is zero. A cohort of n clients should
leave on each a Gaussian of deviation SCALE sqrt(n). Divided by that, k of them have a sum of
squares that is chi-squared with k degrees of freedom, and a sum that is N(0, k). Half that sum of
squares is Gamma(a) with a = k / 2. The chance that it lies beyond x, on x's side of a, is at most

    x^a e^-x / (Gamma(a) |x - a|),

since the terms of either tail's series fall at least geometrically. Far out, that is nearly exact.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedxai_core.codec import Floats
from fedxai_security.audit.log import Released
from fedxai_security.audit.verify.faults import expect
from fedxai_security.audit.verify.releases import Job
from fedxai_security.audit.verify.verdict import NoiseFinding
from fedxai_security.privacy.noise import SCALE

# For each of three tests of a job, and three of all jobs so far: under 1e-6 a job together.
_FALSE_ALARM = 1.5e-7


def standardised(record: Released) -> Floats:
    """A sum's controls, in deviations of the noise that is claimed."""
    controls = np.frombuffer(record.controls, "<i8").astype(np.float64)
    return controls / (SCALE * math.sqrt(len(record.cohort)))


def measure(controls: Floats) -> NoiseFinding | None:
    """None without any `controls`."""
    count, squares = len(controls), float(controls @ controls)
    if not count:
        return None
    # The cube root of a chi-squared variable is close to normal (Wilson and Hilferty 1931).
    ratio, variance = math.sqrt(squares / count), 2 / (9 * count)
    low, high = (ratio / (1 - variance + z * math.sqrt(variance)) ** 1.5 for z in (1.96, -1.96))
    return NoiseFinding(count, ratio, low, high)


def objection(controls: Floats) -> str:
    """What is wrong with this noise, or nothing. Too much is wrong too: clients that all draw the
    same noise add more, and then each of them knows the others'."""
    if not (count := len(controls)):
        return ""
    a, x = count / 2, float(controls @ controls) / 2
    if not x or math.exp(a * math.log(x) - x - math.lgamma(a)) < _FALSE_ALARM * abs(x - a):
        return f"is {math.sqrt(x / a):.3g} times the noise that was charged for"
    if math.erfc(abs(controls.sum()) / math.sqrt(2 * count)) < _FALSE_ALARM:
        return f"is off centre by {controls.mean():.3g} deviations"
    return ""


def controls_of(job: Job) -> Floats:
    for release in job.releases:
        expect(
            len(release.record.controls) == 8 * job.terms.controls(release.view.sensitivity),
            "edited",
            f"round {release.view.round} of {job} does not have the controls that its sum had",
        )
    return np.concatenate([[], *(standardised(release.record) for release in job.releases)])


def check_noise(jobs: Sequence[Job]) -> NoiseFinding | None:
    """Raises unless the noise fits in each job and in all together, which it returns."""
    controls = [controls_of(job) for job in jobs]
    everything = np.concatenate([[], *controls])
    for what, values in (*zip(map(str, jobs), controls, strict=True), ("all jobs", everything)):
        wrong = objection(values)
        expect(not wrong, "noise", f"the noise on the {len(values):,} controls of {what} {wrong}")
    drawn = [release.record.controls for job in jobs for release in job.releases]
    distinct = len(set(drawn) - {b""}) == len(drawn) - drawn.count(b"")
    expect(distinct, "noise", "two sums carry the same noise, which subtracting them removes")
    return measure(everything)
