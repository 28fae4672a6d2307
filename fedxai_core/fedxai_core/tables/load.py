"""A site's rows under its catalogue. No cell decides how another is read, or causes an error.

Errors name a cause, and never a cell or a count, so they may go into a client's log.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Floats
from fedxai_core.errors import FedxaiError, require
from fedxai_core.offer import Slots
from fedxai_core.schema import fold
from fedxai_core.tables.catalogue import Catalogue
from fedxai_core.tables.cells import Cells

# From this share of the slots on, the owner is told to raise them.
NEARLY_FULL = 0.8


@dataclass(frozen=True, repr=False)
class Loaded:
    """`unparsed` counts lines that were no row, and `anonymous` rows without a person.
    `strange` counts each column's cells that are not of its kind, or are no listed level."""

    slots: Slots
    unparsed: int
    anonymous: int
    strange: list[int]

    @property
    def nearly_full(self) -> bool:
        return bool(self.slots.filled.mean() > NEARLY_FULL)


def load_blocks(catalogue: Catalogue, blocks: Iterable[Sequence[Cells]]) -> Loaded:
    """Each block has the cells of `catalogue.sources`, in that order."""
    values: Floats = np.empty((len(catalogue.columns), catalogue.slots))
    persons: NDArray[np.uint64] = np.empty(catalogue.slots, np.uint64)
    rows, anonymous, strange = 0, 0, [0] * len(values)
    for block in blocks:
        kept = ~np.logical_and.reduce([cells.blank for cells in block])
        if catalogue.person_column:
            # Such a row could be anyone's, so no bound on a person's part would hold.
            anonymous += int((kept & block[-1].absent).sum())
            kept &= ~block[-1].absent
        piece = slice(rows, rows := rows + int(kept.sum()))
        require(rows <= catalogue.slots, "it has more rows than the catalogue has `slots`")
        for place, (column, cells) in enumerate(zip(catalogue.columns, block, strict=False)):
            values[place, piece] = (read := column.read(cells))[kept]
            if column.levels:
                strange[place] += int((read == len(column.levels)).sum())
            elif (doubtful := np.isnan(read) & ~cells.blank).any():
                strange[place] += int(
                    (doubtful & cells.unparsed(column.local) & ~cells.absent).sum()
                )
        if catalogue.person_column:
            persons[piece] = block[-1].labels()[kept]
    known = persons[:rows] if catalogue.person_column else None
    return Loaded(Slots.of(catalogue.offer, values[:, :rows], known), 0, anonymous, strange)


def load_file(path: Path, catalogue: Catalogue) -> Loaded:
    import pyarrow as pa

    from fedxai_core.tables.arrow import cells_of
    from fedxai_core.tables.lines import Lines

    dialect = catalogue.read

    def load(blocks: Iterable[Sequence[Any]]) -> Loaded:
        cells = ([cells_of(a, dialect.decimal, dialect.dates) for a in block] for block in blocks)
        return load_blocks(catalogue, cells)

    try:
        with gzip.open(path) if dialect.format == "gzip" else path.open("rb") as file:
            if dialect.format == "parquet":
                return load(_parquet_blocks(file, catalogue.sources))
            lines = Lines(file, dialect, catalogue.sources)  # type: ignore[arg-type]
            return replace(load(lines), unparsed=lines.dropped)
    except FedxaiError as error:
        raise FedxaiError(f"{path}: {error}") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged, or not {dialect.format}"
        raise FedxaiError(f"cannot read {path}: {cause}") from error
    finally:
        pa.default_memory_pool().release_unused()


def _parquet_blocks(file: Any, names: Sequence[str]) -> Iterator[list[Any]]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
    stored = {fold(name): name for name in parquet.schema_arrow.names}
    for name in names:
        require(fold(name) in stored, f"the data has no column {name!r}")
    wanted = [stored[fold(name)] for name in names]
    for batch in parquet.iter_batches(2**15, columns=sorted(set(wanted)), use_threads=False):
        yield [batch[name] for name in wanted]
