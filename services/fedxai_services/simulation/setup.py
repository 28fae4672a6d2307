"""What `simulate` settles in place of the owners: who a person is, the schema and the catalogues.

All that is said here is for the user's terminal, and none of it reaches the results.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from fedxai_core.errors import require
from fedxai_core.formats import plural
from fedxai_core.schema import Outcome, Schema, fold
from fedxai_core.spec import JobSpec
from fedxai_core.tables import ReadOptions, Table, draft_schema, read_table, review
from fedxai_core.tables.draft import find_person_column
from fedxai_core.tables.sample import sample_schema
from fedxai_services.config import convert
from fedxai_services.simulation import sites
from fedxai_services.simulation.local import Settings
from fedxai_services.simulation.threshold import NoisyThreshold

Say = Callable[[str], None]

_AS_FOUND = ReadOptions()


def prepare(
    sources: Sequence[Path | Table],
    folder: Path,
    job: Mapping[str, Any],
    *,
    names: Sequence[str] | None = None,
    clients: int | None = None,
    target: str | None = None,
    inputs: Sequence[str] = (),
    outcome: Outcome | None = None,
    exposure: str | None = None,
    rising: Sequence[str] = (),
    falling: Sequence[str] = (),
    person_column: str | None = None,
    each_row_is_a_person: bool = False,
    rows_per_person: int | None = None,
    read: ReadOptions = _AS_FOUND,
    say: Say = lambda _: None,
) -> tuple[JobSpec, dict[str, Settings]]:
    """The job, and the clients of a `LocalFederation` in `folder`, where it writes their rows.

    No `sources` mean the sample, one is dealt among `clients`, and several are a client each, with
    these `names`. `job` is a `JobSpec` as a document. Unless its schema lists inputs, one is
    drafted. The other arguments are the options of `fedxai simulate`.
    """
    count = sites.count_clients(len(sources), clients)
    require(sources or not person_column, "--person-column needs a file")
    tables = [s if isinstance(s, Table) else read_table(s, read) for s in sources]
    person = _choose_person(tables, person_column, each_row_is_a_person, say)
    require(person or rows_per_person is None, "--rows-per-person needs --person-column")
    job = {"rowsPerPerson": rows_per_person, **job}
    if count == 2 and job.get("colluders") is None:
        job["colluders"] = 0
        say("Each of two clients can work out the other's part of a sum, so c is 0.")
    given = job.get("schema", {})

    def spec_for(schema: Schema) -> JobSpec:
        return convert(job | {"schema": msgspec.to_builtins(schema)}, JobSpec, Path("the job"))

    if not isinstance(given, dict) or "inputs" in given:
        require(target is None, "the schema names the target, so leave out --target")
        schema = convert(given, Schema, Path("the schema"))
    else:
        if tables:
            # The draft needs the job's budget, which no schema changes.
            schema, job["schemaShare"] = _draft(
                tables, spec_for(sample_schema()), target, inputs, outcome, exposure, person, say
            )
            inputs = ()
        else:
            say("The data is a generated sample, and describes nobody.")
            schema = sample_schema(target)
        schema = convert(_overlaid(msgspec.to_builtins(schema), given), Schema, Path("the schema"))
    spec = spec_for(schema.adjusted(inputs, outcome, exposure, rising, falling))
    _check(tables, spec.schema, person, say)
    names = names or [source.stem if isinstance(source, Path) else "" for source in sources]
    if tables:
        data = sites.table_data(tables, names, count, spec, person, folder)
    else:
        data = sites.sample_data(count)
    policy = sites.policy_for(spec)
    return spec, {name: {"data": part, "policy": policy} for name, part in data.items()}


def _overlaid(document: Any, changes: Any) -> Any:
    if not (isinstance(document, dict) and isinstance(changes, dict)):
        return changes
    return document | {key: _overlaid(document.get(key), new) for key, new in changes.items()}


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
    budget: JobSpec,
    target: str | None,
    inputs: Sequence[str],
    outcome: Outcome | None,
    exposure: str | None,
    person: str | None,
    say: Say,
) -> tuple[Schema, float]:
    """The schema, and the share of the epsilon and delta of `budget` that it has cost."""
    threshold = None if budget.exact else NoisyThreshold(budget)
    drafted = draft_schema(
        tables,
        target,
        inputs=inputs,
        outcome=outcome,
        exposure=exposure,
        person=person,
        threshold=threshold,
    )
    say("The schema is drafted from the rows. In a real federation the members agree on one.")
    schema = drafted.schema
    kinds: dict[str, list[str]] = {"number": [], "category": [], "date": []}
    for column in schema.inputs:
        kinds["category" if column.levels else "date" if column.date else "number"].append(
            column.name
        )
    say(f"  target: {schema.target.name} ({schema.kind})")
    for kind, names in kinds.items():
        if names:
            say(f"  {kind} inputs: {', '.join(names)}")
    notes = [*(note for table in tables for note in table.notes), *drafted.notes]
    if not person:
        notes += review.repeated_ids(tables[0], drafted.ids)
    if threshold:
        notes.append(
            f"a level or missing code is listed only if about {threshold.persons:.0f} persons hold "
            f"it, which takes {threshold.share:.0%} of the budget. --schema lists them for free"
        )
    for note in notes:
        say(f"  {note}")
    return schema, threshold.share if threshold else 0.0


def _check(tables: Sequence[Table], schema: Schema, person: str | None, say: Say) -> None:
    """Refuses a file that would add nothing to the job, and passes on what needs a look."""
    names = [column.name for column in schema.columns]
    require(fold(person or "") not in map(fold, names), f"the person column {person!r} is in use")
    for table in tables:
        table.require_for_owner(names)
        require(
            table.rows(schema)[1].any(),
            f"{table.source} has no row with a usable {schema.target.name!r}",
        )
        for warning in review.warnings(table, schema):
            say(f"Warning: {f'{table.source}: ' if len(tables) > 1 else ''}{warning}")
