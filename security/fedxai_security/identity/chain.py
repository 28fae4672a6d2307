"""Signed, hash-chained records: the form of a client's ledger and of the aggregator's log."""

import os
from typing import Generic, Literal, NamedTuple, TypeVar

from fedxai_core.codec import Value, digest, pack, unpack
from fedxai_core.errors import require
from fedxai_security.identity.roster import Credentials, Purpose, Signed, check_signature

R = TypeVar("R")


class Link(Value, Generic[R], frozen=True):
    """`chain` is a random name for the whole chain. `previous` is the last link's digest.

    Version 1 is what fedxai 0.1.0 wrote, which signed even outside its certificate's dates.
    """

    version: Literal[1, 2]
    chain: bytes
    sequence: int
    previous: bytes
    time: float
    record: R

    def __post_init__(self) -> None:
        require(0 < self.sequence < 2**62, "links count from 1")


class Sealed(NamedTuple, Generic[R]):
    """A link with its signature. `data` is what is stored and sent."""

    link: Link[R]
    signed: Signed
    data: bytes

    @property
    def digest(self) -> bytes:
        return digest(self.signed.body)


def seal(
    record: R, after: Sealed[R] | None, credentials: Credentials, purpose: Purpose, now: float
) -> Sealed[R]:
    """The link that follows `after`, or the first of a new chain. Raises `IdentityError` if the
    certificate is not valid `now`: such a link would spoil the chain for good."""
    credentials.check_dates(now)
    if after is None:
        link = Link(2, os.urandom(16), 1, b"", now, record)
    else:
        link = Link(2, after.link.chain, after.link.sequence + 1, after.digest, now, record)
    signed = credentials.sign(purpose, pack(link))
    return Sealed(link, signed, pack(signed))


def unseal(data: bytes, kind: type[Link[R]], purpose: Purpose) -> Sealed[R]:
    """Checks the signature against the link's own certificate, but not who vouches for that."""
    signed = unpack(data, Signed, f"a {purpose} entry")
    check_signature(signed, purpose)
    return Sealed(unpack(signed.body, kind, f"a {purpose} entry"), signed, data)
