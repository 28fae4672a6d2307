"""What the aggregator reports, as frozen values. They follow the messages of fedxai.proto."""

from typing import Any, Literal, TypeVar

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

T = TypeVar("T")


class Status(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """Fields that a later aggregator adds are ignored."""

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it: keys in camel case, and none for what is None."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


def status_of(message: Message, kind: type[T]) -> T:
    fields = MessageToDict(message, always_print_fields_with_no_presence=True)
    # Not strict, because protobuf's JSON has long integers and infinity as text.
    return msgspec.convert(fields, kind, strict=False)


class Holdout(Status, frozen=True, kw_only=True):
    """An error on the holdout rows, of which less is better. `margin` is half its 95% interval."""

    name: str
    value: float
    margin: float | None = None


class Job(Status, frozen=True, kw_only=True):
    """`epsilon` is None for an exact job, and times are seconds since 1970.

    `step` is what it does or waits for, `rounds` the sums completed, and `error` why it failed.
    `clients` are in at least one of its sums, and `absent` is the rest of the roster.
    """

    name: str
    phase: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    method: str
    epsilon: float | None = None
    unit: str
    step: str
    rounds: int
    error: str
    holdout: Holdout | None = None
    holdout_rmse: float | None = None
    submitted_by: str
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    clients: tuple[str, ...]
    absent: tuple[str, ...]
    served_as: tuple[str, ...]
    not_promoted: str


class Budget(Status, frozen=True, kw_only=True):
    """`share_used` runs from 0 to 1, and is what adds up over jobs. Epsilons do not."""

    share_used: float
    default_jobs_left: int
    epsilon_spent: float
    epsilon: float
    unit: str


class Client(Status, frozen=True, kw_only=True):
    """`budget` is None until it has joined. In a plan, `refusal` is why it would not take part."""

    name: str
    connected: bool
    budget: Budget | None = None
    refusal: str


class Step(Status, frozen=True, kw_only=True):
    """A step of a job, with its share of the job's budget."""

    name: str
    share: float


class Plan(Status, frozen=True, kw_only=True):
    """Whether a job would run, and else the `problem`."""

    fits: bool
    problem: str
    clients: tuple[Client, ...]
    steps: tuple[Step, ...]
    colluders: int


class Served(Status, frozen=True, kw_only=True):
    """The `job` whose model is served under `model_name`, or "" if none is."""

    model_name: str
    job: str
