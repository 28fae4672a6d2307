"""The rows that one job sees: filtered, capped per person, and divided into training and holdout.

A private job gets every slot, and a mark on those that count. Nothing here takes a branch on a
value, or makes an array whose shape depends on one. An exact job gets the usable rows alone.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedxai_core.codec import Bools, Floats, Ints
from fedxai_core.derived import blanked
from fedxai_core.offer import Slots
from fedxai_core.parallel import over_spans
from fedxai_core.queries.base import CHUNK_ROWS
from fedxai_core.schema import Rows
from fedxai_core.spec import JobSpec
from fedxai_security.privacy.selection import Selection
from fedxai_security.privacy.subnormals import flushing_subnormals

T = TypeVar("T")
Words = NDArray[np.uint64]

# A multiple of every vector register's length, so that no row is left to a scalar loop.
_ALIGNED_ROWS = 64
_READ_ROWS = 2**14


@dataclass(frozen=True, repr=False)
class PrivateRows:
    """`rows` fills whole chunks of one size, because numpy picks its loops, and so its rounding,
    by an array's size: a hostile query could magnify that last digit, so that one more row changed
    all others. The chunks follow from the number of slots, which is public.

    `used` marks the rows that count, and `training` those of them that are not held out. `turn`
    numbers each person's used rows from 0.
    """

    rows: Rows
    used: Bools
    training: Bools
    turn: Ints

    @property
    def chunk(self) -> int:
        return _chunk_rows(len(self.used))

    def nobody(self) -> "PrivateRows":
        """One chunk of the same columns, with no row in it."""
        blank = self.rows[np.zeros(_ALIGNED_ROWS, int)]
        blank = replace(blank, holdout=np.zeros(_ALIGNED_ROWS, bool))
        return weigh(blank, np.zeros(_ALIGNED_ROWS, bool), 1)


@dataclass(frozen=True, repr=False)
class ExactRows:
    everything: Rows
    training: Rows

    def fingerprint(self) -> bytes:
        content = hashlib.sha256()
        for array in (self.everything.x, self.everything.y, self.everything.exposure):
            content.update(b"" if array is None else np.ascontiguousarray(array).data)
        return content.digest()


def _chunk_rows(slots: int) -> int:
    chunks = -(-slots // CHUNK_ROWS)
    return -(-slots // (chunks * _ALIGNED_ROWS)) * _ALIGNED_ROWS


def padded_size(slots: int) -> int:
    """The rows in the fewest equal chunks that hold this many slots."""
    chunk = _chunk_rows(max(1, slots))
    return -(-max(1, slots) // chunk) * chunk


def same_work(work: Callable[[slice], T]) -> Callable[[slice], T]:
    """`work` for any thread, where it flushes subnormals and ignores floating-point errors."""

    def guarded(span: slice) -> T:
        with flushing_subnormals(), np.errstate(all="ignore"):
            return work(span)

    return guarded


def keep_or_zero(keep: Bools, values: Floats) -> Floats:
    """`np.where(keep, values, 0)` without its branch. It overwrites `values`."""
    words = values.view(np.int64)
    words &= -keep.astype(np.int64)
    return values


def _keyed_draw(words: Words, secret: bytes) -> Words:
    """AES-CBC-MAC of each row's length and words: a keyed hash that takes all rows at once."""
    aes = Cipher(algorithms.AES(secret), modes.ECB()).encryptor()
    count, width = words.shape
    message = np.zeros((count, 2 + width + width % 2), np.uint64)
    message[:, 0], message[:, 2 : 2 + width] = width, words
    state = np.zeros((count, 2), np.uint64)
    for start in range(0, message.shape[1], 2):
        block = (state ^ message[:, start : start + 2]).tobytes()
        state = np.frombuffer(aes.update(block), np.uint64).reshape(count, 2)
    return state[:, 0]


def _turns(persons: Words | None, usable: Bools) -> tuple[Ints, Ints]:
    """Per slot, how many usable rows its person has before it, and in all."""
    if persons is None:
        return np.zeros(len(usable), np.int64), np.ones(len(usable), np.int64)
    through: Ints = np.cumsum(usable)
    before: Ints = through - usable
    changes = persons[1:] != persons[:-1]
    start = np.maximum.accumulate(before * np.append(True, changes))
    after = (through[-1] - through) * np.append(changes, True)
    end = through[-1] - np.maximum.accumulate(after[::-1])[::-1]
    return before - start, end - start


def _read(slots: Slots, spec: JobSpec, secret: bytes) -> tuple[Rows, Bools]:
    """Every slot under the job's schema, in whole chunks, and which of them are usable."""
    selection, count = Selection(slots.offer, spec), len(slots.filled)
    size = padded_size(count)
    x, y = np.full((size, len(selection.inputs)), np.nan), np.full(size, np.nan)
    exposure = np.ones(size) if selection.exposure else None
    held, passing = np.zeros(size, bool), np.pad(slots.filled, (0, size - count))

    def fill(part: slice) -> None:
        values = slots.values[:, part]
        x[part] = np.array([read(values) for read in selection.inputs]).T
        y[part] = selection.target(values)
        if exposure is not None and selection.exposure:
            exposure[part] = selection.exposure(values)
        for test in selection.tests:
            passing[part] &= test(values)
        if spec.holdout:
            # By the person, or by the whole row: a shuffle would move others when one is removed.
            words = values.T.view(np.uint64) if slots.persons is None else slots.persons[part, None]
            held[part] = _keyed_draw(words, secret) < np.uint64(spec.holdout * 2.0**64)

    list(over_spans(same_work(fill), count, _READ_ROWS))
    persons = None if slots.persons is None else np.pad(slots.persons, (0, size - count))
    return Rows(x, y, held, exposure, persons), passing & spec.schema.usable(y, exposure)


def weigh(rows: Rows, usable: Bools, most: int) -> PrivateRows:
    """Uses each person's first `most` usable rows, and overwrites the cells of all others.

    `rows` fills whole chunks, and one person's rows are neighbours in it.
    """
    turn, count = _turns(rows.persons, usable)
    used = usable & (turn < most)
    np.add(rows.x, blanked(~used, np.zeros(len(used)))[:, None], out=rows.x)
    keep_or_zero(used, rows.y)
    if rows.exposure is not None:
        np.add(keep_or_zero(used, rows.exposure), ~used, out=rows.exposure)
    if rows.persons is not None:
        rows = replace(rows, persons=rows.persons * used, person_rows=count.clip(1, most))
    training = used if rows.holdout is None else used & ~rows.holdout
    return PrivateRows(rows, used, training, turn)


def private_rows(slots: Slots, spec: JobSpec, secret: bytes) -> PrivateRows:
    """`secret` is the client's own key, which decides the holdout."""
    most = slots.offer.rows_per_person
    return weigh(*_read(slots, spec, secret), min(most, spec.rows_per_person or most))


def exact_rows(slots: Slots, spec: JobSpec, secret: bytes) -> ExactRows:
    """All usable rows, with the training rows first."""
    rows, usable = _read(slots, spec, secret)
    if rows.persons is not None:
        rows = replace(rows, person_rows=_turns(rows.persons, usable)[1])
    assert rows.holdout is not None
    training, held = usable & ~rows.holdout, usable & rows.holdout
    count = int(training.sum())
    order, late = np.flatnonzero(training), rows[held]
    # In place, to spare a copy of the table: each row only moves towards the front.
    for name, array in vars(rows).items():
        if array is not None:
            for start in range(0, count, CHUNK_ROWS):
                moved = order[start : start + CHUNK_ROWS]
                array[start : start + len(moved)] = array[moved]
            array[count : count + len(late)] = getattr(late, name)
    return ExactRows(rows[: count + len(late)], replace(rows[:count], holdout=None))
