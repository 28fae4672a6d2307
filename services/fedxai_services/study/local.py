"""An owner's own rows against what a job released. Nothing here sends anything."""

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedxai_core.errors import require
from fedxai_core.explain.wording import filter_text
from fedxai_core.model.file import Model, load_model
from fedxai_core.offer import Slots
from fedxai_core.study.compare import Comparison, compare_rows
from fedxai_core.study.results import load_summary
from fedxai_core.study.score import Score, score_rows
from fedxai_core.study.summary import Summary
from fedxai_core.tables import ReadOptions, Table, read_table
from fedxai_core.tables.cells import Cells
from fedxai_core.tables.load import load_blocks
from fedxai_core.tables.memory import table_of
from fedxai_core.tables.passing import passing

Place = str | PathLike[str]

_UNLISTED = "(a level that the catalogue does not list)"


class _Own(NamedTuple):
    """A person has `repeats` rows of `table`, on average."""

    table: Table
    repeats: float = 1.0


def _offered(slots: Slots) -> _Own:
    """The rows as jobs see them: under the shared names, in the shared units and spellings."""
    columns = {}
    for column, values in zip(slots.offer.columns, slots.values[:, slots.filled], strict=True):
        if column.levels:
            codes = np.fmin(values, len(column.levels) + 1).astype(np.intp)
            columns[column.name] = Cells.of_values([*column.levels, _UNLISTED, None])[codes]
        else:
            kind: Any = "date" if column.kind == "date" else None
            columns[column.name] = Cells(values, np.zeros(len(values), "u1"), kind=kind)
    table = Table(columns, "the catalogue")
    persons = len(table) if slots.persons is None else len(np.unique(slots.persons[slots.filled]))
    return _Own(table, len(table) / max(persons, 1))


def _own(data: Any, catalogue: Place | None, config: Place | None, read: ReadOptions) -> _Own:
    require((data is None) != (config is None), "give the rows or a client's config, and not both")
    is_file = isinstance(data, str | PathLike)
    if catalogue is None and config is None:
        return _Own(read_table(Path(data), read) if is_file else _table(data))
    # These take as long to import as all the rest.
    from fedxai_services.client.source import catalogue_of, load_rows, with_causes
    from fedxai_services.config import Data, load_catalogue, load_data

    given = None if catalogue is None else load_catalogue(Path(catalogue))
    if given is not None and config is None and not is_file:
        (table := _table(data)).require_for_owner(given.sources)
        return _offered(load_blocks(given, [[table[name] for name in given.sources]]).slots)
    source = Data(Path(data)) if config is None else load_data(Path(config))
    with with_causes():
        return _offered(load_rows(source, given or catalogue_of(source)).slots)


def _table(data: Any) -> Table:
    return data if isinstance(data, Table) else table_of(data)


def _filtered(table: Table, release: Summary | Model) -> Table:
    """The rows that the job of `release` would have used."""
    table.require_for_owner([test.column for test in release.filter])
    table = table.take(passing(table, release.filter, release.schema))
    which = f" where {filter_text(release.filter)}" * bool(release.filter)
    require(len(table), f"{table.source} has no rows{which}")
    return table


def compare(
    summary: Summary | Place,
    data: Any = None,
    *,
    catalogue: Place | None = None,
    config: Place | None = None,
    read: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
) -> Comparison:
    """Holds a site's rows against a `summary` or its file, and flags other units or spellings.

    `data` is a file, a data frame or a mapping of columns. With a `catalogue`, it is read as a
    client would read it. In its place, `config` is a client's configuration file.
    """
    summary = summary if isinstance(summary, Summary) else load_summary(summary)
    table, repeats = _own(data, catalogue, config, read)
    return compare_rows(_filtered(table, summary), summary, repeats)


def score(
    model: Model | Place,
    data: Any = None,
    *,
    catalogue: Place | None = None,
    config: Place | None = None,
    read: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
) -> Score:
    """The error and calibration of a `model` or its file, on rows given as for `compare`.
    Only those count that pass the filter of the model's job."""
    model = model if isinstance(model, Model) else load_model(model)
    table, repeats = _own(data, catalogue, config, read)
    return score_rows(_filtered(table, model), model, repeats)
