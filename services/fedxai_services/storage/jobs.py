"""What is stored of a job."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fedxai_core.codec import Value, from_json
from fedxai_core.spec import JobSpec

DEFAULT_MODEL_NAME = "default"

Ending = Literal["succeeded", "failed", "cancelled"]
# When a job's model takes the place of the served one. The first of a name always does.
Promote = Literal["IfFirst", "IfNotWorse", "Always"]


class Holdout(Value, frozen=True):
    """A model's error on the holdout rows, and half the width of its 95% interval."""

    measure: str
    value: float
    margin: float | None


class Result(Value, frozen=True):
    """`absent` are the roster's clients that are in none of the job's sums. `unit` is what the
    model's epsilon protects."""

    holdout: Holdout | None = None
    absent: tuple[str, ...] = ()
    not_promoted: str = ""
    unit: str = "row"


@dataclass(frozen=True)
class Job:
    """A row of `jobs`. `clients` names, between spaces, those that are in one of its sums.

    A study has no `model_name`. Its figures are stored and fetched as a model is, but never served.
    """

    name: str
    spec_json: bytes
    submitted_by: str
    submitted_at: float
    phase: Literal["queued", "running"] | Ending
    terms: bytes | None
    rounds: int
    smallest_cohort: int | None
    error: str
    holdout_mse: float | None
    started_at: float | None
    ended_at: float | None
    model_name: str
    promote: Promote
    clients: str
    result_json: bytes | None

    @cached_property
    def spec(self) -> JobSpec:
        return from_json(self.spec_json, JobSpec, f"the job {self.name!r}")

    @cached_property
    def result(self) -> Result:
        if self.result_json:
            return from_json(self.result_json, Result, f"the result of {self.name!r}")
        # All that format version 1 kept.
        mse = self.holdout_mse
        holdout = None if mse is None else Holdout("RMSE", math.sqrt(max(0, mse)), None)
        return Result(holdout, unit="person" if self.spec.rows_per_person else "row")
