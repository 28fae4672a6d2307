"""The records of the aggregator's signed, hash-chained log: its sums, and its models' fates."""

from typing import Literal

from fedxai_core.codec import Value
from fedxai_security.identity.chain import Link, Sealed, unseal


class Started(Value, frozen=True, tag_field="kind", tag="started"):
    """`terms` are the very bytes that the clients were offered."""

    job: str
    terms: bytes
    submitted_by: str


class Released(Value, frozen=True, tag_field="kind", tag="released"):
    """A sum that the aggregator learnt. `view` is the view's bytes, and `total` a digest.

    `controls` holds the totals of the view's control words, as little-endian int64. Their true
    sum is zero, so they are the cohort's noise and nothing else.
    """

    job: str
    view: bytes
    query: str
    step: str
    cohort: tuple[str, ...]
    total: bytes
    seconds: float
    controls: bytes = b""


class Ended(Value, frozen=True, tag_field="kind", tag="ended"):
    """`model` is the digest of the model file, if the job made one."""

    job: str
    phase: Literal["succeeded", "failed", "cancelled"]
    model: bytes = b""


class Handled(Value, frozen=True, tag_field="kind"):
    """Something done with the model of a job that has succeeded, even while another job runs.

    `model` is the digest of the model file, and `by` names the member or the rule that did it.
    """

    job: str
    model: bytes
    by: str


class Promoted(Handled, frozen=True, tag="promoted"):
    """From now on this model is the one served under `name`."""

    name: str


class Withdrawn(Handled, frozen=True, tag="withdrawn"):
    """This model is no longer served under `name`. The one promoted before it is, if any."""

    name: str


class Fetched(Handled, frozen=True, tag="fetched"):
    """The model file was handed to `by`."""


class Pruned(Handled, frozen=True, tag="pruned"):
    """The model file was deleted, so later bundles lack it."""


Record = Started | Released | Ended | Promoted | Withdrawn | Fetched | Pruned


def read_record(data: bytes) -> Sealed[Record]:
    return unseal(data, Link[Record], "log")
