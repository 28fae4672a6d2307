"""The YAML files that configure each party. Paths in them are relative to the file."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import yaml

from fedxai_core.codec import Value
from fedxai_core.errors import FedxaiError, require
from fedxai_core.tables import ReadOptions
from fedxai_security.identity.roster import Role
from fedxai_security.policy import Policy

T = TypeVar("T")

Address = Annotated[str, msgspec.Meta(pattern=r"^(\[[0-9a-fA-F:]+\]|[^:/\s]+):[0-9]{1,5}$")]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class Member(Value, frozen=True):
    """`ca` is a PEM file's path, or the PEM itself."""

    name: str
    ca: str
    role: Role = "client"


class RosterFile(Value, frozen=True):
    federation: str
    members: tuple[Member, ...]


class PartyConfig(Value, frozen=True, kw_only=True):
    certificate: Path
    key: Path
    roster: Path
    keepalive_seconds: Seconds = 10.0


class CallerConfig(PartyConfig, frozen=True, kw_only=True):
    """An operator's or an auditor's. `server_name` is for when the dialled host is a tunnel."""

    aggregator: Address
    server_name: str | None = None


class Sample(Value, frozen=True):
    """One site's part of the generated sample."""

    site: Annotated[int, msgspec.Meta(ge=0)]
    sites: int = 5


class Data(Value, frozen=True):
    file: Path | None = None
    read: ReadOptions = ReadOptions()
    sample: Sample | None = None

    def __post_init__(self) -> None:
        require((self.file is None) != (self.sample is None), "give either `file` or `sample`")


class AnchorConfig(Value, frozen=True):
    """Where the ledger's newest entry is kept, outside the volume that holds `state`."""

    file: Path | None = None
    config_map: str | None = None

    def __post_init__(self) -> None:
        require(bool(self.file) != bool(self.config_map), "give either `file` or `configMap`")


class ClientConfig(CallerConfig, frozen=True, kw_only=True):
    data: Data
    state: Path
    anchor: AnchorConfig
    policy: Policy = Policy()
    monitor: Address | None = "127.0.0.1:9091"

    def __post_init__(self) -> None:
        file = self.anchor.file
        require(
            file is None or not file.resolve().is_relative_to(self.state.resolve()),
            "`anchor.file` must lie outside `state`, so that it outlasts the ledger",
        )


def parse_yaml(content: bytes, path: Path) -> Any:
    try:
        return yaml.load(content, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise FedxaiError(f"{path} is not valid YAML: {error}") from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(path.read_bytes(), path)


def convert(document: Any, kind: type[T], path: Path) -> T:
    try:
        # Not strict, because YAML 1.1 reads 1e-6 as text.
        return msgspec.convert(
            document, kind, strict=False, dec_hook=lambda _, text: path.parent / text
        )
    except msgspec.ValidationError as error:
        raise FedxaiError(f"{path}: {error}".replace("`$.", "`")) from None


def load(path: Path, kind: type[T]) -> T:
    return convert(read_yaml(path), kind, path)
