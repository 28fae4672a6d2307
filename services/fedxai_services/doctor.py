"""Finds out why a party cannot join: its own files first, then the way to the aggregator."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import grpc
import numpy as np
from cryptography import x509

from fedxai_core.codec import from_json
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import plural
from fedxai_core.offer import Slots
from fedxai_core.schema import Schema
from fedxai_core.spec import JobSpec
from fedxai_core.tables.findings import shortcomings
from fedxai_proto import PROTOCOL
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_proto.v1.fedxai_pb2_grpc import FederationStub
from fedxai_security.identity.roster import ROLES, load_certificate
from fedxai_security.privacy.selection import Selection
from fedxai_services.client.source import catalogue_of, load_rows, with_causes
from fedxai_services.config import CallerConfig, ClientConfig, Data, convert, load, read_yaml
from fedxai_services.network import proxy
from fedxai_services.network.transport import dial
from fedxai_services.network.trust import Trust

_WAIT_SECONDS = 10
_SOON_DAYS = 14
_CLOCK_SECONDS = 60


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "warn", "FAIL"]
    message: str


class Findings(list[Finding]):
    def add(self, check: str, message: str, doubt: object = False) -> None:
        self.append(Finding(check, "warn" if doubt else "ok", message))

    @contextmanager
    def checking(self, check: str) -> Iterator[None]:
        """An error ends the block, and is the finding."""
        try:
            yield
        except (FedxaiError, OSError) as error:
            self.append(Finding(check, "FAIL", str(error)))


def examine(path: Path, schema_file: Path | None = None) -> Findings:
    found, description, trust = Findings(), None, None
    document = read_yaml(path)
    kind = ClientConfig if isinstance(document, dict) and "data" in document else CallerConfig
    config = convert(document, kind, path)
    with found.checking("name"):
        trust = Trust(config, "client") if kind is ClientConfig else Trust(config, *ROLES)
        found.add("name", str(trust.credentials.identity))
    if trust is not None:
        with found.checking("certificate"):
            _own_certificate(found, trust)
        description = _approach(found, config, trust)
    if trust is not None and description is not None:
        with found.checking("version"):
            _release(found, description)
        with found.checking("roster"):
            _rosters(found, trust, description)
    if isinstance(config, ClientConfig):
        with found.checking("data"):
            slots = _data(found, config.data)
            with found.checking("schema"):
                _schema(found, slots, schema_file, description)
    return found


def _own_certificate(found: Findings, trust: Trust) -> None:
    """A roster need not list an operator or auditor itself, as only the aggregator checks them."""
    own, now = trust.credentials, time.time()
    until, (_, role, name) = own.expires, own.identity
    if role == "client" or (role, name) in trust.roster.members:
        until = trust.roster.identify(own.certificate, [role], now).until
    require(until > now, "it has expired: renew it, or check the clocks")
    days = (until - now) / 86_400
    found.add("certificate", f"valid for {plural(days, 'day')} more", days < _SOON_DAYS)


def _approach(found: Findings, config: CallerConfig, trust: Trust) -> pb.Description | None:
    """gRPC reports every failed handshake alike, so a handshake of our own tells them apart."""
    description = refusal = shown = None
    with found.checking("roster"), dial(config, trust) as channel:
        try:
            request = pb.DescribeRequest()
            description = FederationStub(channel).Describe(request, timeout=_WAIT_SECONDS)
        except grpc.RpcError as error:
            refusal = error
    denied = refusal is not None and refusal.code() == grpc.StatusCode.PERMISSION_DENIED
    answered = description is not None or denied
    with found.checking("reachability"):
        shown = _shown_certificate(config)
    if shown is None:
        return None
    found.add("reachability", f"{config.aggregator} answers")
    before = len(found)
    with found.checking("aggregator"):
        _server_certificate(shown, config, trust, answered)
    if len(found) > before:
        return None
    found.add("aggregator", "its certificate is from its CA on this roster, for this host")
    with found.checking("admission"):
        if refusal is not None:
            raise FedxaiError(
                f"the aggregator refuses, going by its own roster: {refusal.details()}"
                if denied
                else "the handshake fails: this certificate's CA is not on the aggregator's "
                f"roster, or it has expired, or a proxy is in the way ({refusal.details()})"
            )
        found.add("admission", "the aggregator accepts this certificate")
    return description


def _shown_certificate(config: CallerConfig) -> x509.Certificate:
    """Unverified, and nothing is sent: `_server_certificate` judges it."""
    host = config.aggregator.rpartition(":")[0]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with (
            proxy.connect(config, _WAIT_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=_expected_name(config)) as secured,
        ):
            return load_certificate(secured.getpeercert(binary_form=True) or b"")
    except (socket.gaierror, UnicodeError):
        raise FedxaiError(f"the name {host!r} does not resolve") from None
    except ssl.SSLError as error:
        raise FedxaiError(f"{config.aggregator} does not speak TLS ({error.reason})") from None
    except OSError as error:
        raise FedxaiError(
            f"no connection to {config.aggregator} ({error}): check the address, that the "
            "aggregator runs, and any firewall or NetworkPolicy between"
        ) from None


def _expected_name(config: CallerConfig) -> str:
    return config.server_name or config.aggregator.rpartition(":")[0].strip("[]")


def _server_certificate(
    shown: x509.Certificate, config: CallerConfig, trust: Trust, answered: bool
) -> None:
    try:
        trust.roster.identify(shown, ["aggregator"], time.time())
    except FedxaiError as error:
        raise FedxaiError(
            f"{config.aggregator} is not the aggregator of {config.roster}: {error}"
        ) from None
    names = shown.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    hosts = [str(n.value) for n in names if isinstance(n, x509.DNSName | x509.IPAddress)]
    expected = _expected_name(config)
    require(
        answered or expected.lower() in map(str.lower, hosts),
        f"its certificate is for {', '.join(hosts)}, and not for {expected}: "
        "have that name added, dial one of those, or set `serverName`",
    )


def _release(found: Findings, description: pb.Description) -> None:
    ours, theirs = version("fedxai"), description.version
    versions = f"fedxai {ours} here, {theirs} at the aggregator"
    require(
        description.protocol == PROTOCOL,
        f"protocol {PROTOCOL} here, {description.protocol} there ({versions}): "
        "run the same release on both",
    )
    found.add("version", versions, ours != theirs)
    apart = abs(time.time() - description.time)
    found.add("clock", f"{apart:.0f} s from the aggregator's", apart > _CLOCK_SECONDS)


def _rosters(found: Findings, trust: Trust, description: pb.Description) -> None:
    theirs = {client.name for client in description.clients}
    if trust.credentials.identity.role == "client":
        ours = set(trust.roster.clients)
        require(
            theirs <= ours,
            f"the aggregator's roster has {', '.join(sorted(theirs - ours))} and this one does "
            "not, so this client refuses their jobs",
        )
        if unknown := ", ".join(sorted(ours - theirs)):
            found.add("roster", f"the aggregator's lacks {unknown}: no exact job can run", True)
    away = sorted(client.name for client in description.clients if not client.connected)
    connected = f"{len(theirs) - len(away)} of {plural(len(theirs), 'client')} connected"
    found.add("roster", connected + (f"; away: {', '.join(away)}" if away else ""), away)


def _data(found: Findings, data: Data) -> Slots:
    """These findings hold counts, and a database's own message. They stay with the owner."""
    catalogue = catalogue_of(data)
    with with_causes():
        loaded = load_rows(data, catalogue)
    faults, warnings = shortcomings(catalogue, loaded)
    found += [Finding("data", "FAIL", fault) for fault in faults]
    if data.sample is None:
        found += [Finding("data", "warn", warning) for warning in warnings]
    if not faults:
        rows, columns = loaded.slots.filled.sum(), len(catalogue.columns)
        found.add("data", f"{plural(rows, 'row')}, with {plural(columns, 'column')} on offer")
    return loaded.slots


def _schema(
    found: Findings, slots: Slots, file: Path | None, description: pb.Description | None
) -> None:
    if file is not None:
        schema = load(file, Schema)
    elif description is not None and description.schema:
        schema = from_json(description.schema.encode(), Schema, "the newest job's schema")
    else:
        found.add("schema", "not checked: no job's is known, so give --schema", True)
        return
    whose = file or "the newest job"
    # The gate's own reading. Only additive takes every schema.
    job = Selection(slots.offer, JobSpec(schema, method="additive"))
    exposure = job.exposure(slots.values) if job.exposure else None
    usable = schema.usable(job.target(slots.values), exposure)
    needs = " and ".join(repr(c.name) for c in (schema.target, schema.exposure) if c)
    require(usable.any(), f"no row has a usable {needs}, so this site adds nothing to {whose}")
    lacking = [
        repr(column.name)
        for column, read in zip(schema.inputs, job.inputs, strict=True)
        if not (read(slots.values)[usable] < (len(column.levels) or np.inf)).any()
    ]
    names = ", ".join(lacking)
    require(not lacking, f"no row with a target has a value that {whose} knows in {names}")
    found.add("schema", f"{plural(usable.sum(), 'row')} can serve {whose}")
