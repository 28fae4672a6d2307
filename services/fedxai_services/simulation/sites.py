"""Turns files, or the generated sample, into the clients of a `LocalFederation`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import Floats, Ints
from fedxai_core.errors import require
from fedxai_core.schema import Column
from fedxai_core.spec import JobSpec
from fedxai_core.tables import Table
from fedxai_core.tables.catalogue import Catalogue, CatalogueColumn, Dialect, round_figure
from fedxai_core.tables.memory import table_of
from fedxai_core.tables.persons import persons_of
from fedxai_core.tables.write import dialect_of_copy, write_text
from fedxai_services.config import catalogue_yaml
from fedxai_services.simulation.local import Settings

DEFAULT_CLIENTS = 5
ROWS_PER_PERSON = 100


def count_clients(files: int, clients: int | None) -> int:
    require(files < 2 or clients in (None, files), "with several files, each one is a client")
    count = files if files > 1 else DEFAULT_CLIENTS if clients is None else clients
    require(count >= 2, "a federation needs at least 2 clients")
    limits.check(count, limits.CLIENTS, "clients")
    return count


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}-{number:0{len(str(count))}}" for number in range(1, count + 1)]


def sample_data(count: int) -> dict[str, Settings]:
    names = _numbered("hospital", count)
    return {name: {"sample": {"site": site, "sites": count}} for site, name in enumerate(names)}


def write_site(
    folder: Path,
    name: str,
    rows: Table | Mapping[str, Any],
    columns: Sequence[Column] = (),
    *,
    person_column: str | None = None,
    rows_per_person: int = 20,
    slots: int | None = None,
) -> Settings:
    """Writes NAME.csv and NAME.catalogue.yaml into `folder`, and returns a client's `data`.

    `rows` is a table, or maps names to lists or arrays. `columns` are those on offer; left open,
    all but the person column are, as numbers. `slots` defaults to twice the rows, rounded up.
    """
    if not isinstance(rows, Table):
        rows = table_of(rows)
    columns = columns or [Column(key) for key in rows.columns if key != person_column]
    with (folder / f"{name}.csv").open("w", encoding="utf-8") as file:
        write_text(rows, file)
    slots, read = slots or round_figure(2 * len(rows)), dialect_of_copy(rows)
    catalogue = _catalogue(columns, person_column, rows_per_person, slots, read)
    return _site(folder, f"{name}.csv", catalogue)


def _catalogue(
    columns: Sequence[Column], person: str | None, rows_per_person: int, slots: int, read: Dialect
) -> Catalogue:
    return Catalogue(
        version=1,
        person_column=person,
        rows_per_person=rows_per_person if person else None,
        each_row_is_a_person=not person,
        slots=min(slots, limits.ROWS),
        read=read,
        columns=tuple(map(CatalogueColumn.of, columns)),
    )


def _site(folder: Path, file: str, catalogue: Catalogue) -> Settings:
    path = (folder / file).with_suffix(".catalogue.yaml")
    path.write_bytes(catalogue_yaml(catalogue))
    return {"file": file, "catalogue": path.name}


def table_data(
    tables: Sequence[Table],
    names: Sequence[str],
    count: int,
    spec: JobSpec,
    columns: Sequence[Column],
    person: str | None,
    folder: Path,
) -> dict[str, Settings]:
    """Writes each client's rows into `folder`, with a catalogue that offers these `columns`.
    Several tables give their `names` to their clients, if those will do."""
    import pyarrow as pa
    import pyarrow.parquet

    from fedxai_core.tables.arrow import array_of

    names = [re.sub("[^a-z0-9]+", "-", name.lower())[:60].strip("-") for name in names]
    if len(set(names) - {"", "aggregator", "operator", "auditor", "roster", "ca"}) < count:
        names = _numbered("client", count)
    parts = [_as_read(table, columns, person) for table in tables]
    if len(parts) == 1:
        owner = _deal(persons_of(tables, person), count, spec.exact)
        parts = [{c: line[owner == n] for c, line in parts[0].items()} for n in range(count)]
    data = {}
    for name, part in zip(names, parts, strict=True):
        rows = pa.table({column.name: array_of(line, column) for column, line in part.items()})
        pyarrow.parquet.write_table(rows, folder / f"{name}.parquet", use_dictionary=False)
        most, slots = spec.rows_per_person or ROWS_PER_PERSON, round_figure(len(rows))
        offer = _catalogue(columns, person, most, slots, Dialect(format="parquet"))
        data[name] = _site(folder, f"{name}.parquet", offer)
    return data


def _deal(persons: Ints, count: int, exact: bool) -> Ints:
    """Each row's client. A person's rows stay together. An exact run deals evenly, and alike every
    time. A private run draws each person's client on its own, so that nobody moves another."""
    size = persons.max(initial=0) + 1
    random = np.random.default_rng(0 if exact else None)
    clients: Ints = random.permutation(size) % count if exact else random.integers(count, size=size)
    return clients[persons]


def _as_read(table: Table, columns: Sequence[Column], person: str | None) -> dict[Column, Floats]:
    """Each column's values, and a number in place of each person's id."""
    lines = {column: table.read(column) for column in columns}
    if person:
        persons = persons_of([table], person)
        lines[Column(person)] = np.where(persons < 0, np.nan, persons)
    return lines


def policy_for(spec: JobSpec) -> Settings:
    """A throwaway policy that allows just this job."""
    return {
        "epsilon": max(10.0, 2 * spec.epsilon),
        "delta": spec.delta,
        "maxJobEpsilon": spec.epsilon,
        "allowExact": spec.exact,
        "maxColluders": spec.colluders,
        "rowFloor": spec.row_floor,
    }
