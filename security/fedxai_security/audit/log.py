"""The records of the aggregator's signed, hash-chained log of releases."""

from typing import Literal

from fedxai_core.codec import Value
from fedxai_security.identity.chain import Link, Sealed, unseal


class Started(Value, frozen=True, tag_field="kind", tag="started"):
    """`terms` are the very bytes that the clients were offered."""

    job: str
    terms: bytes
    submitted_by: str


class Released(Value, frozen=True, tag_field="kind", tag="released"):
    """A sum that the aggregator learnt. `view` is the view's bytes, and `total` a digest."""

    job: str
    view: bytes
    query: str
    step: str
    cohort: tuple[str, ...]
    total: bytes
    seconds: float


class Ended(Value, frozen=True, tag_field="kind", tag="ended"):
    """`model` is the digest of the model file, if the job made one."""

    job: str
    phase: Literal["succeeded", "failed", "cancelled"]
    model: bytes = b""


Record = Started | Released | Ended


def read_record(data: bytes) -> Sealed[Record]:
    return unseal(data, Link[Record], "log")
