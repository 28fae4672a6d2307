"""A site's rows under its catalogue. No cell decides how another is read, or causes an error.

Errors name a cause, and never a cell or a count, so they may go into a client's log.
"""

import gzip
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Floats, Ints
from fedxai_core.errors import FedxaiError, require
from fedxai_core.offer import Slots
from fedxai_core.tables.catalogue import Catalogue, places_of
from fedxai_core.tables.cells import Cells

# From this share of the slots on, the owner is told to raise them.
NEARLY_FULL = 0.9
_THREADS = 2

T = TypeVar("T")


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


class _Piece(NamedTuple):
    values: Floats
    persons: NDArray[np.uint64]
    anonymous: int
    strange: Ints


def _read(catalogue: Catalogue, block: Sequence[Cells]) -> _Piece:
    kept, anonymous = ~np.logical_and.reduce([cells.blank for cells in block]), 0
    persons = np.zeros(0, np.uint64)
    if catalogue.person_column:
        # Such a row could be anyone's, so no bound on a person's part would hold.
        anonymous = int((kept & block[-1].absent).sum())
        kept &= ~block[-1].absent
        persons = block[-1].labels()[kept]
    values = np.empty((len(catalogue.columns), len(kept)))
    strange = np.zeros(len(values), np.int64)
    for place, (column, cells) in enumerate(zip(catalogue.columns, block, strict=False)):
        values[place] = read = column.read(cells)
        strange[place] = cells.strange(column.local, read).sum()
    return _Piece(values if kept.all() else values[:, kept], persons, anonymous, strange)


def _in_turn(work: Callable[[T], _Piece], blocks: Iterable[T]) -> Iterator[_Piece]:
    """Arrow and numpy let go of the GIL, so blocks are read side by side, a few at a time."""
    with ThreadPoolExecutor(_THREADS) as pool:
        begun: deque[Future[_Piece]] = deque()
        for block in blocks:
            begun.append(pool.submit(work, block))
            if len(begun) > _THREADS:
                yield begun.popleft().result()
        yield from (future.result() for future in begun)


def load_blocks(
    catalogue: Catalogue,
    blocks: Iterable[T],
    cells_in: Callable[[T], Sequence[Cells]] = list,  # type: ignore[assignment]
) -> Loaded:
    """`cells_in` gives a block's cells of `catalogue.sources`, in that order."""
    values: Floats = np.empty((len(catalogue.columns), catalogue.slots))
    persons = np.empty(catalogue.slots, np.uint64) if catalogue.person_column else None
    rows, anonymous, strange = 0, 0, np.zeros(len(values), np.int64)
    for piece in _in_turn(lambda block: _read(catalogue, cells_in(block)), blocks):
        span = slice(rows, rows := rows + piece.values.shape[1])
        require(rows <= catalogue.slots, "it has more rows than the catalogue has `slots`")
        values[:, span] = piece.values
        if persons is not None:
            persons[span] = piece.persons
        anonymous, strange = anonymous + piece.anonymous, strange + piece.strange
    slots = Slots.within(catalogue.offer, values, rows, None if persons is None else persons[:rows])
    return Loaded(slots, 0, anonymous, strange.tolist())


def load_file(path: Path, catalogue: Catalogue) -> Loaded:
    import pyarrow as pa

    from fedxai_core.tables.arrow import cells_of
    from fedxai_core.tables.lines import Lines

    dialect = catalogue.read
    dropped: list[int] = []

    def typed(columns: Sequence[Any]) -> list[Cells]:
        return [cells_of(column, dialect.decimal, dialect.dates) for column in columns]

    def parsed(block: bytes) -> list[Cells]:
        columns, count = lines.parse(block)
        dropped.append(count)
        return typed(columns)

    try:
        with gzip.open(path) if dialect.format == "gzip" else path.open("rb") as file:
            if dialect.format == "parquet":
                return load_blocks(catalogue, _parquet_blocks(file, catalogue.sources), typed)
            lines = Lines(file, dialect, catalogue.sources)  # type: ignore[arg-type]
            loaded = load_blocks(catalogue, lines.blocks(), parsed)
            return replace(loaded, unparsed=lines.too_long + sum(dropped))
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
    stored = parquet.schema_arrow.names
    wanted = [stored[place] for place in places_of(names, stored)]
    for batch in parquet.iter_batches(2**15, columns=sorted(set(wanted)), use_threads=False):
        yield [batch[name] for name in wanted]
