"""Makes the folder of a coordinator, a client, an operator or an auditor."""

from pathlib import Path

from fedxai_core.errors import FedxaiError, require
from fedxai_core.tables import ReadOptions, read_table
from fedxai_core.tables.catalogue import Catalogue
from fedxai_core.tables.drafting.catalogue import catalogue_for_file, draft_catalogue
from fedxai_core.tables.findings import shortcomings
from fedxai_core.tables.persons import find_person_column
from fedxai_core.tables.write import dialect_of_copy
from fedxai_security.identity.roster import Identity
from fedxai_security.policy import Policy
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.client.source import load_rows, with_causes
from fedxai_services.config import (
    CallerConfig,
    ClientConfig,
    Data,
    Database,
    PartyConfig,
    catalogue_yaml,
    convert,
    load_catalogue,
)
from fedxai_services.membership import settings
from fedxai_services.membership.party import Party, Who
from fedxai_services.membership.settings import CATALOGUE, VALUES, Document, as_yaml


def _config(folder: Path, role: str, document: Document) -> dict[str, bytes]:
    """The file ROLE.yaml, once it is known to load."""
    kinds: dict[str, type[PartyConfig]] = {"aggregator": AggregatorConfig, "client": ClientConfig}
    convert(document, kinds.get(role, CallerConfig), folder / f"{role}.yaml")
    return {f"{role}.yaml": as_yaml(document, "docs/configuration.md describes the settings.")}


def _values(document: Document) -> dict[str, bytes]:
    return {VALUES: as_yaml(document, "For the fedxai chart, together with roster.yaml.")}


def coordinator(
    folder: Path, federation: str, address: str, helm: bool, monitor: str | None
) -> Party:
    """`address` is the HOST:PORT that members dial, and `monitor` where metrics are served."""
    hosts = settings.split_address(address)[:1]
    who = Who(federation=federation, role="aggregator", name="aggregator", hosts=hosts, helm=helm)
    files = _config(folder, "operator", settings.caller_config("operator", address))
    if helm:
        require(not monitor, "the chart serves the metrics itself, so leave out --monitor")
        files |= _values(settings.aggregator_values(address))
    else:
        files |= _config(folder, "aggregator", settings.aggregator_config(address, monitor))
    return Party.create(folder, who, files)


def caller(folder: Path, identity: Identity, address: str) -> Party:
    """An operator or an auditor."""
    files = _config(folder, identity.role, settings.caller_config(identity.role, address))
    return Party.create(folder, Who(**identity._asdict()), files)


def source(
    file: Path | None,
    url: str | None,
    query: str | None,
    password_file: Path | None,
    from_one_person: bool,
) -> Data:
    """A client's rows, from the options of `fedxai join`."""
    require(bool(file) != bool(url), "a client needs its rows: give --data FILE or --database URL")
    if file:
        require(not (query or password_file), "--query and --password-file need --database")
        require(file.is_file(), f"there is no file {file}")
        return Data(file)
    if not (url and query):
        raise FedxaiError("--database needs --query")
    require(
        from_one_person,
        "the guarantee needs each row of the query's result to come from one person's records "
        "alone: if that is so, give --each-row-is-from-one-person",
    )
    database = Database(
        url=url, query=query, password_file=password_file, each_row_is_from_one_person=True
    )
    return Data(database=database)


def catalogue_for(
    data: Data, file: Path | None, person_column: str | None, read: ReadOptions
) -> tuple[Catalogue, list[str]]:
    """The catalogue in `file`, or else a draft from the rows of `data`, with notes on it."""
    if file:
        catalogue = load_catalogue(file)
        with with_causes():
            faults, warnings = shortcomings(catalogue, load_rows(data, catalogue))
        require(not faults, "; ".join(faults))
        return catalogue, warnings
    if data.database:
        from fedxai_services.client.database import read_database

        with with_causes():
            table = read_database(data.database, read)
    else:
        table = read_table(str(data.file), read)
    if not person_column and (found := find_person_column([table])):
        raise FedxaiError(
            f"{found!r} repeats, so a person seems to have several rows: give --person-column. "
            "If it names no persons, draft a catalogue with `fedxai data check` for --catalogue"
        )
    if data.database:
        return draft_catalogue(table, person_column, dialect_of_copy(table))
    return catalogue_for_file(table, person_column)


def client(
    folder: Path,
    identity: Identity,
    address: str,
    data: Data,
    catalogue: Catalogue,
    policy: Policy,
    anchor: Path | None,
    claim: str | None,
    monitor: str | None,
) -> Party:
    """With `claim`, the client runs in Kubernetes, where that volume holds any file of rows."""
    if claim:
        require(
            not (anchor or monitor), "the chart has its own anchor and metrics: drop the option"
        )
        values = settings.client_values(identity.name, address, claim, data, catalogue, policy)
        files = _values(values)
    else:
        anchor = anchor or settings.default_anchor(identity)
        require(
            not anchor.exists(),
            f"{anchor} shows that {identity.name} has joined from this machine before, and a new "
            "folder would forget what it has spent. Keep to the old folder, where `fedxai renew` "
            "replaces keys. If that was only a trial on other data, delete the anchor",
        )
        config = settings.client_config(address, data, anchor, policy, monitor)
        files = _config(folder, "client", config) | {CATALOGUE: catalogue_yaml(catalogue)}
    password = claim and data.database and data.database.password_file
    place = str(password.absolute()) if password else ""
    who = Who(**identity._asdict(), helm=bool(claim), password_file=place)
    return Party.create(folder, who, files)
