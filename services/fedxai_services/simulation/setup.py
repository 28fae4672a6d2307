"""What `simulate` settles in place of the owners: who a person is, the schema and the catalogues.

All that is said here is for the user's terminal, and none of it reaches the results.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from fedxai_core.choices.formula_text import with_derived
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import plural
from fedxai_core.offer import OfferedColumn
from fedxai_core.schema import Column, Schema, fold, sources_of
from fedxai_core.spec import JobSpec
from fedxai_core.tables import ReadOptions, Table, findings, read_table
from fedxai_core.tables.catalogue import CatalogueColumn
from fedxai_core.tables.cells import joined
from fedxai_core.tables.drafting.schema import column_for, draft_schema
from fedxai_core.tables.persons import find_person_column
from fedxai_core.tables.sample import sample_catalogue, sample_schema
from fedxai_services.config import convert
from fedxai_services.job_options import (
    JobOptions,
    Say,
    changed_schema,
    chosen_schema,
    document_of,
    finished_spec,
    listed,
    stated_schema,
    texts_of,
)
from fedxai_services.simulation import sites
from fedxai_services.simulation.local import Settings
from fedxai_services.simulation.threshold import NoisyThreshold

_AS_FOUND = ReadOptions()


def prepare(
    sources: Sequence[Path | Table],
    folder: Path,
    options: JobOptions,
    *,
    names: Sequence[str] | None = None,
    clients: int | None = None,
    person_column: str | None = None,
    each_row_is_a_person: bool = False,
    read: ReadOptions = _AS_FOUND,
    say: Say = lambda _: None,
) -> tuple[JobSpec, dict[str, Settings]]:
    """The job, and the clients of a `LocalFederation` in `folder`, where it writes their rows.

    No `sources` mean the sample, one is dealt among `clients`, and several are a client each, with
    these `names`. Unless the `options` state a schema, one is drafted. The other arguments are the
    options of `fedxai simulate`.
    """
    count, document = sites.count_clients(len(sources), clients), document_of(options)
    require(sources or not person_column, "--person-column needs a file")
    tables = [s if isinstance(s, Table) else read_table(s, read) for s in sources]
    person = _choose_person(tables, person_column, each_row_is_a_person, say)
    require(person or not document.get("rowsPerPerson"), "--rows-per-person needs --person-column")
    if count == 2 and document.get("colluders") is None:
        document["colluders"] = 0
        say("Each of two clients can work out the other's part of a sum, so c is 0.")
    spec = job_on(tables, document, options, person, say)
    if not tables:
        data = sites.sample_data(count)
    else:
        names = names or [source.stem if isinstance(source, Path) else "" for source in sources]
        data = sites.table_data(tables, names, count, spec, _offered(tables, spec), person, folder)
    policy = sites.policy_for(spec)
    return spec, {name: {"data": part, "policy": policy} for name, part in data.items()}


def job_on(
    tables: Sequence[Table],
    document: Mapping[str, Any],
    options: JobOptions,
    person: str | None,
    say: Say,
) -> JobSpec:
    """The job with the settings `document`, on these `tables` or else on the sample."""
    if not tables:
        say("The data is a generated sample, and describes nobody.")
        return _sample_spec(document, options)
    for table in tables:
        for doubt in () if document.get("exact") else table.doubts:
            # Otherwise one person's line could change how all others are read.
            raise FedxaiError(f"{table.source}: {doubt}. A private run does not guess")
    if base := stated_schema(options):
        schema = changed_schema(options, base)
    else:
        schema, share = _draft(tables, document, options, person, say)
        document = {**document, "schemaShare": share}
    described = partial(_described, tables, schema)
    spec = finished_spec(document, options, schema, tables[0].columns, described)
    _check(tables, spec, person, say)
    return spec


def _sample_spec(document: Mapping[str, Any], options: JobOptions) -> JobSpec:
    offer, usual = sample_catalogue(0).offer, sample_schema()
    columns = [column.column for column in offer.columns]
    if base := stated_schema(options):
        schema = changed_schema(options, base, columns)
    else:
        target = options.get("target") or usual.target.name
        schema = chosen_schema(options, columns, target, usual.columns)
    names = [column.name for column in columns]
    return finished_spec(document, options, schema, names, lambda n: offer.columns[offer.place(n)])


def _derived(tables: Sequence[Table], options: JobOptions) -> dict[str, Column]:
    """The derived columns, as the rows have them: this shows which columns they need."""
    formulas = texts_of(options.get("derive"))
    names = [name for name in tables[0].columns if fold(name) in fold(" ".join(formulas))]
    found = [column_for(name, joined([t[name] for t in tables if name in t])) for name in names]
    return {fold(column.name): column for column in with_derived(found, formulas)[len(found) :]}


def _described(tables: Sequence[Table], schema: Schema, name: str) -> OfferedColumn:
    """A column for a filter. Its levels are all that the rows hold, and they stay here."""
    for table in tables:
        table.require_for_owner([name])
    stated = next((c for c in sources_of(schema.columns) if fold(c.name) == fold(name)), None)
    if stated is None or stated.levels:
        cells = joined([table[name] for table in tables])
        stated = column_for(name, cells, category=stated is not None)
    return CatalogueColumn.of(stated).offered


def _offered(tables: Sequence[Table], spec: JobSpec) -> list[Column]:
    """The job's columns, and those of its filter with the levels that the filter names."""
    columns = {fold(column.name): column for column in sources_of(spec.schema.columns)}
    for comparison in spec.filter:
        if (column := columns.get(fold(comparison.column))) is None:
            is_date = _described(tables, spec.schema, comparison.column).kind == "date"
            column = Column(comparison.column, date=is_date)
        levels = {fold(level): level for level in (*column.levels, *comparison.levels)}
        columns[fold(column.name)] = msgspec.structs.replace(column, levels=tuple(levels.values()))
    return list(columns.values())


def _choose_person(
    tables: Sequence[Table], column: str | None, each_row: bool, say: Say
) -> str | None:
    """The person column: the given one, or else one that plainly repeats persons' ids, unless the
    user has stated that `each_row` is another person."""
    require(not (column and each_row), "give --person-column or --each-row-is-a-person, not both")
    if tables and not column and not each_row and (column := find_person_column(tables)):
        say(
            f"{column!r} repeats, so it is taken to name persons, and the guarantee covers all of "
            "a person's rows. Override that with --person-column or --each-row-is-a-person."
        )
    if tables and not column:
        say("Each row is taken to be another person. If that is not so, give --person-column.")
    for table in tables if column else ():
        table.require_for_owner([str(column)])
        if lacking := table[str(column)].absent.sum():
            say(f"{table.source}: left out {plural(lacking, 'row')} with no {column}.")
    return column


def _draft(
    tables: Sequence[Table],
    document: Mapping[str, Any],
    options: JobOptions,
    person: str | None,
    say: Say,
) -> tuple[Schema, float]:
    """The schema, and the share of the epsilon and delta of the job that it has cost."""
    # The draft needs the job's budget, which no schema changes.
    stand_in = msgspec.to_builtins(sample_schema())
    budget = convert({**document, "schema": stand_in}, JobSpec, Path("the job"))
    threshold = None if budget.exact else NoisyThreshold(budget)
    target, derived = options.get("target") or tables[0].columns[-1], _derived(tables, options)
    inputs = listed(options.get("inputs"), (*tables[0].columns, *derived))
    exposure, outcome = options.get("exposure"), options.get("outcome")
    aim = derived.get(fold(target))
    drafted = draft_schema(
        tables,
        aim or target,
        inputs=[name for name in inputs if fold(name) not in derived] if inputs else None,
        also=[source.name for source in sources_of(derived.values())],
        outcome=outcome or ("amount" if exposure else None),
        exposure=None if fold(exposure or "") in derived else exposure,
        person=person,
        threshold=threshold,
    )
    schema = chosen_schema(options, drafted.columns, target, drafted.columns)
    say("The schema is drafted from the rows. In a real federation the members agree on one.")
    kinds: dict[str, list[str]] = {"number": [], "category": [], "date": []}
    for column in schema.inputs:
        kinds[column.kind].append(column.name)
    say(f"  target: {schema.target.name} ({schema.kind})")
    for kind, names in kinds.items():
        if names:
            say(f"  {kind} inputs: {', '.join(names)}")
    notes = [*(note for table in tables for note in table.notes), *drafted.notes]
    if not person:
        notes += findings.repeated_ids(tables[0], drafted.ids)
    if threshold:
        notes.append(
            f"a level or missing code is listed only if about {threshold.persons:.0f} persons hold "
            f"it, which takes {threshold.share:.0%} of the budget. --schema lists them for free"
        )
    for note in notes:
        say(f"  {note}")
    return schema, threshold.share if threshold else 0.0


def _check(tables: Sequence[Table], spec: JobSpec, person: str | None, say: Say) -> None:
    """Refuses a file that would add nothing to the job, and passes on what needs a look."""
    schema = spec.schema
    names = [*(c.name for c in sources_of(schema.columns)), *(c.column for c in spec.filter)]
    require(fold(person or "") not in map(fold, names), f"the person column {person!r} is in use")
    for table in tables:
        table.require_for_owner(names)
        require(
            table.rows(schema)[1].any(),
            f"{table.source} has no row with a usable {schema.target.name!r}",
        )
        for warning in findings.warnings(table, schema):
            say(f"Warning: {f'{table.source}: ' if len(tables) > 1 else ''}{warning}")
