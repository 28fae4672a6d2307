"""From what a user chooses to a `JobSpec`, for the command line, Python and Kubernetes alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec
from msgspec.structs import replace

from fedxai_core.choices.filter_text import parse_filter
from fedxai_core.choices.formula_text import with_derived
from fedxai_core.choices.survey import Survey, survey
from fedxai_core.codec import from_json
from fedxai_core.errors import FedxaiError, require
from fedxai_core.offer import Offer, OfferedColumn
from fedxai_core.schema import Column, Outcome, Schema, fold, sources_of
from fedxai_core.spec import JobSpec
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
    texts such as "age >= 18 and ward is east, north". `derive` is one or more such as
    "bun_ratio = bun / creatinine". `schema` is a file, a document or a `Schema`. `settings` is a
    `JobSpec` as a document, which the other options override.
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
    base, target = stated_schema(options), options.get("target")
    if target is None and (base := base or newest) is None:
        raise FedxaiError("the job needs --target or --schema: `fedxai job columns` lists columns")
    shared = survey(offers) if offers or base is None else Survey((), ())
    inputs = listed(options.get("inputs"), names)
    own = {fold(column.name) for column in (base.columns if base else ())}
    for name in filter(None, (target, options.get("exposure"), *inputs)):
        if fold(name) in set(map(fold, names)) - own:
            shared.column(name)  # says why it cannot be used
    if base is not None:
        schema = changed_schema(options, base, shared.usable)
    else:
        schema = chosen_schema(options, shared.usable, str(target), shared.usable)
        for source in schema.target.sources:
            shared.check_target(source.name)
        for column in shared.columns:
            if column.obstacle and not inputs:
                say(f"{column.name}: left out, as {column.obstacle}")
        say(f"Predicting {target} from {', '.join(column.name for column in schema.inputs)}.")
    return finished_spec(document, options, schema, names, lambda n: shared.column(n).offered)


def chosen_schema(
    options: JobOptions, columns: Sequence[Column], target: str, usual: Sequence[Column]
) -> Schema:
    """What the options choose from `columns`, and from the columns that they derive.

    Unless they name the inputs, those are the `usual` ones and the derived ones, but for any that
    the target is worked out from, or that are worked out from it.
    """
    plain = {fold(column.name) for column in columns}
    known = {fold(c.name): c for c in with_derived(columns, texts_of(options.get("derive")))}

    def pick(name: str) -> Column:
        has = ", ".join(map(repr, get_close_matches(name, [c.name for c in known.values()], 12, 0)))
        require(fold(name) in known, f"there is no column {name!r}: the job can use {has}")
        return known[fold(name)]

    label, outcome = pick(target), options.get("outcome")
    require(not label.date, f"the target {target!r} is a date")
    scale = pick(name) if (name := options.get("exposure")) else None
    if (scale or outcome in ("number", "amount")) and label.levels == ("0", "1"):
        label = replace(label, levels=())  # a site offers them as levels, and they may count events
    if not (inputs := list(map(pick, listed(options.get("inputs"), known)))):
        aim = {fold(source.name) for source in label.sources}
        for column in (*usual, *(c for key, c in known.items() if key not in plain)):
            sources = {fold(source.name) for source in column.sources}
            tells = aim <= sources if column.derived else sources <= aim
            if not tells and fold(column.name) not in map(fold, (label.name, name or "")):
                inputs.append(column)
    require(inputs, f"no column besides the target {target!r} can be used")
    schema = Schema(label, tuple(inputs), outcome or ("amount" if scale else None), scale)
    rising, falling = listed(options.get("rising"), known), listed(options.get("falling"), known)
    return schema.adjusted(rising=rising, falling=falling)


def changed_schema(options: JobOptions, base: Schema, others: Sequence[Column] = ()) -> Schema:
    """`base` as the options change it. They may also name the `others`."""
    columns = [*others, *sources_of(base.columns), *base.columns]
    exposure = options.get("exposure") or (base.exposure.name if base.exposure else None)
    if exposure and not any(fold(exposure) == fold(column.name) for column in columns):
        columns.append(Column(exposure))
    outcome = options.get("outcome") or (None if options.get("exposure") else base.outcome)
    options = {**options, "outcome": outcome, "exposure": exposure}
    return chosen_schema(options, columns, base.target.name, base.inputs)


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
    """`document` with `schema`, and with the options' filter.

    `names` are the columns that there are, and `column` describes the one of a name.
    """
    changes = document.get("schema", {})
    changes = {} if "inputs" in changes else changes
    whole = {**document, "schema": overlaid(msgspec.to_builtins(schema), changes)}
    spec = convert(whole, JobSpec, Path("the job"))
    comparisons = parse_filter(texts_of(options.get("filter")), names, column)
    whole["filter"] = msgspec.to_builtins((*spec.filter, *comparisons))
    return convert(whole, JobSpec, Path("the job"))
