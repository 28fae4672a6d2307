"""What `init` and `join` write for each role: a configuration file, or the chart's values."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from fedxai_core.errors import FedxaiError, require
from fedxai_core.tables.catalogue import Catalogue
from fedxai_security.identity.roster import Identity
from fedxai_security.policy import Policy
from fedxai_services.config import Address, Data

Document = dict[str, Any]

ROSTER = "roster.yaml"
CATALOGUE = "catalogue.yaml"
VALUES = "values.yaml"
PASSWORD_SECRET = "fedxai-database"


def as_yaml(document: Mapping[str, Any], comment: str) -> bytes:
    """Text is quoted, because Helm's YAML reads more words as booleans and numbers than ours."""

    class Dumper(yaml.SafeDumper):
        def represent_str(self, text: str) -> yaml.ScalarNode:
            plain = text.isascii() and text.isalpha() and len(text) > 1
            style = "|" if text.startswith("-----BEGIN") else None if plain else '"'
            return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, Dumper.represent_str)
    text = yaml.dump(dict(document), None, Dumper, allow_unicode=True, sort_keys=False, width=200)
    return f"# {comment}\n{text}".encode()


def split_address(address: str) -> tuple[str, int]:
    try:
        host, _, port = msgspec.convert(address, Address).rpartition(":")
    except msgspec.ValidationError:
        raise FedxaiError(f"the address must be HOST:PORT, and not {address!r}") from None
    require(0 < int(port) < 2**16, f"the port of {address!r} must be from 1 to 65535")
    return host.strip("[]"), int(port)


def _identity_files(role: str) -> Document:
    return {"certificate": f"{role}.crt", "key": f"{role}.key", "roster": ROSTER}


def aggregator_config(address: str, monitor: str | None) -> Document:
    host, port = split_address(address)
    loopback = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::1": "[::1]"}
    listen = f"{loopback.get(host, '[::]')}:{port}"
    return _identity_files("aggregator") | {"listen": listen, "monitor": monitor, "state": "state"}


def aggregator_values(address: str) -> Document:
    host, port = split_address(address)
    service = {"type": "LoadBalancer", "port": port}
    return {"aggregator": {"hosts": [host], "service": service}, "clients": []}


def caller_config(role: str, address: str) -> Document:
    split_address(address)
    return _identity_files(role) | {"aggregator": address}


def default_anchor(identity: Identity) -> Path:
    """Outside the party's folder, so that restoring that folder does not turn the anchor back."""
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(home, "fedxai", identity.federation, f"{identity.name}.anchor")


def _policy(policy: Policy) -> Document:
    """The settings that an owner is likeliest to change are written out, even as defaults."""
    every = msgspec.to_builtins(policy)
    return {k: every[k] for k in ("epsilon", "maxJobEpsilon", "allowExact", "requireApproval")}


def _source(data: Data) -> Document:
    """With absolute paths, since those in a configuration are relative to its own folder."""
    document = msgspec.to_builtins(data, enc_hook=lambda path: str(path.absolute()))
    return {key: value for key, value in document.items() if value}


def client_config(
    address: str, data: Data, anchor: Path, policy: Policy, monitor: str | None
) -> Document:
    return caller_config("client", address) | {
        "data": _source(data) | {"catalogue": CATALOGUE},
        "policy": _policy(policy),
        "state": "state",
        "anchor": {"file": str(anchor.absolute())},
        "monitor": monitor,
    }


def client_values(
    name: str, address: str, claim: str, data: Data, catalogue: Catalogue, policy: Policy
) -> Document:
    split_address(address)
    require("." not in name, f"a client's name has no dots in Kubernetes, and {name!r} has")
    offered = msgspec.to_builtins(catalogue)
    offered["read"] = {k: v for k, v in offered.get("read", {}).items() if v is not None}
    source: Document = {"claim": claim, "file": data.file.name} if data.file else _source(data)
    if data.database and source["database"].pop("passwordFile"):
        source["database"]["password"] = {"secret": PASSWORD_SECRET, "key": "password"}
    return {
        "aggregator": {"enabled": False, "address": address},
        "clients": [
            {"name": name, "data": source | {"catalogue": offered}, "policy": _policy(policy)}
        ],
    }
