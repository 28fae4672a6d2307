"""From what a user chooses to a `JobSpec`, for the command line, Python and Kubernetes alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec
from msgspec.structs import replace

from fedxai_core.codec import from_json
from fedxai_core.conditions import parse_filter
from fedxai_core.errors import FedxaiError, require
from fedxai_core.offer import Offer, OfferedColumn
from fedxai_core.schema import Outcome, Schema, fold
from fedxai_core.spec import JobSpec
from fedxai_core.survey import survey
from fedxai_services.config import convert, read_yaml

if TYPE_CHECKING:
    from fedxai_proto.v1.fedxai_pb2 import Description

Say = Callable[[str], None]
Names = str | Sequence[str]

_DIRECT = {"method": "method", "epsilon": "epsilon", "holdout": "holdout"}
_DIRECT |= {"min_clients": "minClients", "rows_per_person": "rowsPerPerson"}


class JobOptions(TypedDict, total=False):
    """None is the same as leaving an option out.

    `inputs`, `rising` and `falling` name columns, as a list or with commas. `filter` is one or more
    texts such as "age >= 18 and ward is east, north". `schema` is a file, a document or a `Schema`.
    `settings` is a `JobSpec` as a document, which the other options override.
    """

    target: str | None
    inputs: Names | None
    outcome: Outcome | None
    exposure: str | None
    rising: Names | None
    falling: Names | None
    filter: Names | None
    derive: Names | None
    method: str | None
    epsilon: float | None
    exact: bool | None
    holdout: float | None
    schema: str | PathLike[str] | Mapping[str, Any] | Schema | None
    min_clients: int | None
    rows_per_person: int | None
    settings: Mapping[str, Any] | None


def offers_of(description: "Description") -> dict[str, Offer]:
    """Of the clients that have joined."""
    return {
        client.name: from_json(client.offer.encode(), Offer, f"the offer of {client.name}")
        for client in description.clients
        if client.offer
    }


def job_spec(
    options: JobOptions,
    offers: Mapping[str, Offer],
    newest: Schema | None = None,
    *,
    clients: Names | None = None,
    say: Say = lambda _: None,
) -> JobSpec:
    """The job for a running federation, whose clients have made these `offers`.

    With a target, the schema comes from the offers. With neither target nor schema, it is the
    `newest` job's. `clients` names those that are to take part.
    """
    document = document_of(options)
    if clients:
        document["clients"] = listed(clients)
    if isinstance(named := document.get("clients"), list) and named:
        offers = {name: offer for name, offer in offers.items() if name in named}
    names = [column.name for offer in offers.values() for column in offer.columns]
    schema, target = stated_schema(options), options.get("target")
    if target is not None:
        inputs, shared = listed(options.get("inputs"), names), survey(offers)
        schema = shared.schema(target, inputs)
        for column in shared.columns:
            if column.obstacle and not inputs:
                say(f"{column.name}: left out, as {column.obstacle}")
    if (schema := schema or newest) is None:
        raise FedxaiError("the job needs --target or --schema: `fedxai job columns` lists columns")
    spec = finished_spec(
        document, options, schema, names, lambda name: survey(offers).column(name).offered
    )
    if target is not None:
        say(f"Predicting {target} from {', '.join(column.name for column in spec.schema.inputs)}.")
    return spec


def listed(option: Names | None, known: Iterable[str] = ()) -> list[str]:
    """Names from a list, or from text with commas. A `known` name may hold a comma."""
    whole = set(map(fold, known))
    parts = ([text] if fold(text) in whole else text.split(",") for text in texts_of(option))
    return [name.strip() for names in parts for name in names if name.strip()]


def texts_of(option: Names | None) -> list[str]:
    return [option] if isinstance(option, str) else list(map(str, () if option is None else option))


def overlaid(document: Any, changes: Any) -> Any:
    if not (isinstance(document, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**document, **{key: overlaid(document.get(key), new) for key, new in changes.items()}}


def document_of(options: JobOptions) -> dict[str, Any]:
    """The job's settings, but for the schema and the filter."""
    unknown = ", ".join(sorted(options.keys() - JobOptions.__annotations__.keys()))
    require(not unknown, f"a job has no option {unknown}: other settings go under `settings`")
    exact, epsilon = options.get("exact"), options.get("epsilon")
    require(not exact or epsilon is None, "give --epsilon or --exact, not both")
    given = {key: options.get(option) for option, key in _DIRECT.items()}
    given["exact"] = bool(exact) if exact or epsilon is not None else None
    return {**(options.get("settings") or {}), **{k: v for k, v in given.items() if v is not None}}


def stated_schema(options: JobOptions) -> Schema | None:
    """The whole schema that the user gave, if any."""
    given: Any = options.get("schema")
    where = Path("the schema")
    if isinstance(given, str | PathLike):
        given = read_yaml(where := Path(given)) or {}
    if given is None:
        given = (options.get("settings") or {}).get("schema", {})
        if isinstance(given, Mapping) and "inputs" not in given:
            return None
    require(options.get("target") is None, "the schema names the target, so leave out --target")
    return given if isinstance(given, Schema) else convert(given, Schema, where)


def finished_spec(
    document: Mapping[str, Any],
    options: JobOptions,
    schema: Schema,
    names: Iterable[str],
    column: Callable[[str], OfferedColumn],
) -> JobSpec:
    """`document` with `schema` as the options change it, and with their filter.

    `names` are the columns that there are, and `column` describes the one of a name.
    """
    changed = overlaid(msgspec.to_builtins(schema), document.get("schema", {}))
    schema = convert(changed, Schema, Path("the schema"))
    known = [column.name for column in schema.columns]
    inputs, rising, falling = (
        listed(names, known)
        for names in (options.get("inputs"), options.get("rising"), options.get("falling"))
    )
    outcome, exposure = options.get("outcome"), options.get("exposure")
    if (exposure or outcome in ("number", "amount")) and schema.target.levels == ("0", "1"):
        # A site offers 0 and 1 as levels, and they may count events.
        schema = replace(schema, target=replace(schema.target, levels=()), outcome=None)
    whole = {**document, "schema": schema.adjusted(inputs, outcome, exposure, rising, falling)}
    if comparisons := parse_filter(texts_of(options.get("filter")), names, column):
        whole["filter"] = [*document.get("filter", ()), *comparisons]
    return convert(msgspec.to_builtins(whole), JobSpec, Path("the job"))
