"""The two files that an auditor is given: the aggregator's bundle, and each client's head."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import msgspec

from fedxai_core.codec import Value, pack, unpack
from fedxai_core.errors import require
from fedxai_security.identity.roster import Credentials, Signed

VERSION = 1
BUNDLE, HEAD = "fedxai-bundle", "fedxai-head"

T = TypeVar("T")
Time = Annotated[float, msgspec.Meta(ge=0, le=2**37)]


class Contents(Value, frozen=True):
    """The log's links, the clients' receipts, and each job's model file."""

    log: Sequence[bytes]
    receipts: Sequence[bytes]
    models: Mapping[str, bytes]

    def digest(self) -> bytes:
        models = [part for job, data in self.models.items() for part in (job.encode(), data)]
        whole = hashlib.sha256()
        for section in (self.log, self.receipts, models):
            whole.update(len(section).to_bytes(8))
            for part in section:
                whole.update(len(part).to_bytes(8))
                whole.update(part)
        return whole.digest()


class Seal(Value, frozen=True):
    """What the aggregator signs: at `time` its log had this many `entries`."""

    time: Time
    entries: int
    contents: bytes


class Bundle(Value, frozen=True):
    format: str
    version: int
    contents: Contents
    seal: Signed


class Head(Value, frozen=True):
    """What a client signs: at `time` its ledger ended with the last of `entries`.

    The earlier ones come too, since an aggregator may never have been sent the newest few.
    """

    time: Time
    entries: Annotated[list[bytes], msgspec.Meta(min_length=1)]


class HeadFile(Value, frozen=True):
    format: str
    version: int
    head: Signed


def make_bundle(contents: Contents, credentials: Credentials, now: float) -> bytes:
    credentials.check_dates(now)
    seal = Seal(now, len(contents.log), contents.digest())
    return pack(Bundle(BUNDLE, VERSION, contents, credentials.sign("head", pack(seal))))


def make_head(entries: list[bytes], credentials: Credentials, now: float) -> bytes:
    credentials.check_dates(now)
    return pack(HeadFile(HEAD, VERSION, credentials.sign("head", pack(Head(now, entries)))))


class _Header(msgspec.Struct):
    format: str
    version: int


def _read(data: bytes, kind: type[T], name: str) -> T:
    header = unpack(data, _Header, f"a {name} file")
    require(header.format == name, f"it is a {header.format[:40]!r} file, not a {name} file")
    require(
        header.version == VERSION,
        f"it has format version {header.version}, and this fedxai reads {VERSION}: upgrade fedxai",
    )
    return unpack(data, kind, f"a {name} file")


def read_bundle(data: bytes) -> Bundle:
    """Nothing in it has been checked yet."""
    return _read(data, Bundle, BUNDLE)


def read_head(data: bytes) -> Signed:
    return _read(data, HeadFile, HEAD).head


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%F %T} UTC"
