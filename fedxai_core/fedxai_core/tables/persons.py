"""Whose each row is."""

from collections.abc import Sequence

import numpy as np

from fedxai_core.codec import Ints
from fedxai_core.tables import names
from fedxai_core.tables.cells import Cells
from fedxai_core.tables.table import Table


def persons_of(tables: Sequence[Table], person: str | None) -> Ints:
    """Each row's person, counted from 0, or -1 for none. Each table has persons of its own."""
    if person is None:
        return np.arange(sum(map(len, tables)))
    parts, before = [], 0
    for cells in (table[person] for table in tables):
        ids, which = np.unique(cells.labels(), return_inverse=True)
        parts.append(np.where(cells.absent, -1, before + which))
        before += len(ids)
    return np.concatenate(parts)


def find_person_column(tables: Sequence[Table]) -> str | None:
    """A column that is named like a person's id, and that repeats within a table."""
    for name in tables[0].columns:
        named = names.PERSON.fullmatch(names.words_of(name))
        if named and all(name in t for t in tables) and any(repeats(t[name]) for t in tables):
            return name
    return None


def repeats(cells: Cells) -> bool:
    """Whether more than a few stray ids stand on a second row."""
    labels = cells.labels()[~cells.absent]
    distinct = len(np.unique_counts(labels).counts)
    return distinct > 2 and len(labels) - distinct > max(2, distinct / 20)
