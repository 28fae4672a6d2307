"""The YAML files that configure each party. Paths in them are relative to the file."""

import re
import shlex
from abc import ABC
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import yaml

from fedxai_core.codec import Value
from fedxai_core.errors import FedxaiError, require
from fedxai_core.tables.catalogue import Catalogue
from fedxai_security.identity.roster import Role
from fedxai_security.policy import Policy

T = TypeVar("T")

Address = Annotated[str, msgspec.Meta(pattern=r"^(\[[0-9a-fA-F:]+\]|[^:/\s]+):[0-9]{1,5}$")]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]

# msgspec decodes no union with a path in it, so at run time this is one type, for `convert`.
if TYPE_CHECKING:
    PathOrCatalogue = Path | Catalogue
else:
    PathOrCatalogue = type("PathOrCatalogue", (ABC,), {})
    PathOrCatalogue.register(Path)
    PathOrCatalogue.register(Catalogue)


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


class Database(Value, frozen=True, kw_only=True):
    """A query that is run again every `reload_seconds`. `url` is SQLAlchemy's."""

    url: str
    password_file: Path | None = None
    query: str
    each_row_is_from_one_person: bool = False
    reload_seconds: Seconds = 3600.0

    def __post_init__(self) -> None:
        require(
            self.each_row_is_from_one_person,
            "the guarantee needs each row of the query's result to come from one person's records "
            "alone, with no average, rank or LIMIT across persons: if that is so, state "
            "`eachRowIsFromOnePerson: true`",
        )
        require(
            not re.search(r"://[^/@:]*:[^@]*@|[?&](password|pwd)=", self.url, re.IGNORECASE),
            "take the password out of the `url`, and give `passwordFile`",
        )


class Data(Value, frozen=True):
    file: Path | None = None
    catalogue: PathOrCatalogue | None = None
    database: Database | None = None
    sample: Sample | None = None

    def __post_init__(self) -> None:
        given = [source for source in (self.file, self.database, self.sample) if source]
        require(len(given) == 1, "give one of `file`, `database` and `sample`")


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


def parse_yaml(content: bytes, path: Path, loader: Any = yaml.CSafeLoader) -> Any:
    try:
        return yaml.load(content, loader)
    except yaml.YAMLError as error:
        raise FedxaiError(f"{path} is not valid YAML: {error}") from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(path.read_bytes(), path)


def _refuse_old_keys(document: Any, path: Path) -> None:
    """These settings have moved to the catalogue, and ignoring them would weaken the guarantee."""

    def section(name: str) -> dict[str, Any]:
        found = document.get(name) if isinstance(document, dict) else None
        return found if isinstance(found, dict) else {}

    data, policy = section("data"), section("policy")
    old = [f"`policy.{key}`" for key in ("personColumn", "maxRowsPerPerson") if key in policy]
    if old := old + ["`data.read`"] * ("read" in data):
        file = data.get("file") and path.parent / str(data["file"])
        options = []
        for key, value in (data["read"] if isinstance(data.get("read"), dict) else {}).items():
            options += (
                ["--skip-ragged"] * bool(value) if key == "skipRagged" else [f"--{key}={value}"]
            )
        advice = how_to_draft(file, policy.get("personColumn"), options)
        raise FedxaiError(
            f"{path}: the catalogue has replaced {' and '.join(old)}. {advice}. Then remove the "
            "old keys"
        )


def convert(document: Any, kind: type[T], path: Path) -> T:
    if kind is ClientConfig:
        _refuse_old_keys(document, path)

    def decode(wanted: Any, value: Any) -> object:
        if wanted is PathOrCatalogue and isinstance(value, dict):
            return msgspec.convert(value, Catalogue, strict=False)
        return path.parent / value

    try:
        # Not strict, because YAML 1.1 reads 1e-6 as text.
        return msgspec.convert(document, kind, strict=False, dec_hook=decode)
    except msgspec.ValidationError as error:
        raise FedxaiError(f"{path}: {error}".replace("`$.", "`")) from None


def load(path: Path, kind: type[T]) -> T:
    return convert(read_yaml(path), kind, path)


def load_data(path: Path) -> Data:
    """Only where a client's rows are, from a configuration that may not be whole yet."""
    document = read_yaml(path)
    require(isinstance(document, dict) and "data" in document, f"{path} has no `data`")
    return convert(document["data"], Data, path)


def load_catalogue(path: Path) -> Catalogue:
    """Every value is read as text first, or YAML would make the levels no and 010 false and 8."""
    return convert(parse_yaml(path.read_bytes(), path, yaml.CBaseLoader), Catalogue, path)


def catalogue_yaml(catalogue: Catalogue) -> bytes:
    """A line a column. Text is quoted, so that Helm's YAML reads it alike."""

    class Dumper(yaml.SafeDumper):
        def represent_mapping(self, tag: str, mapping: Any, flow_style: Any = None) -> Any:
            node = super().represent_mapping(tag, mapping, "columns" not in mapping)
            if "kind" in mapping or "slots" in mapping or "format" in mapping:
                for key, _ in node.value:
                    key.style = None
            return node

    Dumper.add_representer(str, lambda d, s: d.represent_scalar("tag:yaml.org,2002:str", s, '"'))
    document = msgspec.to_builtins(catalogue) | {
        "read": {k: v for k, v in msgspec.to_builtins(catalogue.read).items() if v is not None}
    }
    return yaml.dump(
        document, None, Dumper, encoding="utf-8", allow_unicode=True, sort_keys=False, width=96
    )


def how_to_draft(file: object, person_column: object = None, options: Sequence[str] = ()) -> str:
    """The advice in an error that asks for a catalogue."""
    source = [str(file)] if file else ["--config", "CLIENT.yaml"]
    person = ["--person-column", str(person_column)] if person_column else []
    command = shlex.join([*source, "--catalogue-out", "catalogue.yaml", *person, *options])
    adding = "" if person else " and --person-column COLUMN or --each-row-is-a-person"
    return (
        f"Draft one with `fedxai data check {command}`{adding}, read it, and name it under "
        "`data.catalogue`"
    )
