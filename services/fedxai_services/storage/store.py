"""The aggregator's state in SQLite: jobs, their journal, the signed log and clients' receipts."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import digest, from_json, to_json
from fedxai_core.errors import require
from fedxai_core.learning.base import Checkpoint
from fedxai_core.spec import JobSpec
from fedxai_security.audit.log import Ended, Record, Released, Started, read_record
from fedxai_security.durable.database import Database
from fedxai_security.identity.chain import Sealed, seal
from fedxai_security.identity.roster import Credentials, check_name
from fedxai_security.ledger.entries import Entry, read_entry

FILE = "aggregator.db"
_MIGRATIONS = (
    """CREATE TABLE jobs (
        number INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, spec_json BLOB NOT NULL,
        submitted_by TEXT NOT NULL, submitted_at REAL NOT NULL,
        phase TEXT NOT NULL DEFAULT 'queued', terms BLOB, rounds INTEGER NOT NULL DEFAULT 0,
        smallest_cohort INTEGER, error TEXT NOT NULL DEFAULT '', holdout_mse REAL,
        started_at REAL, ended_at REAL);
    CREATE INDEX jobs_by_phase ON jobs (phase);
    CREATE TABLE journal (
        number INTEGER PRIMARY KEY, job TEXT NOT NULL, view BLOB NOT NULL, total BLOB NOT NULL);
    CREATE TABLE checkpoints (
        number INTEGER PRIMARY KEY, job TEXT NOT NULL, rounds INTEGER NOT NULL,
        dtype TEXT NOT NULL, digest BLOB NOT NULL, vector BLOB NOT NULL);
    CREATE TABLE models (job TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE log (sequence INTEGER PRIMARY KEY, job TEXT NOT NULL, data BLOB NOT NULL);
    CREATE INDEX log_by_job ON log (job);
    CREATE TABLE receipts (
        number INTEGER PRIMARY KEY, client TEXT NOT NULL, chain BLOB NOT NULL,
        sequence INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (client, chain, sequence))""",
)

_DAMAGED = "cannot resume: the {} is damaged; submit the job again"

Outcome = Literal["succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Job:
    name: str
    spec_json: bytes
    submitted_by: str
    submitted_at: float
    phase: Literal["queued", "running"] | Outcome
    terms: bytes | None
    rounds: int
    smallest_cohort: int | None
    error: str
    holdout_mse: float | None
    started_at: float | None
    ended_at: float | None

    @cached_property
    def spec(self) -> JobSpec:
        return from_json(self.spec_json, JobSpec, f"the job {self.name!r}")


class Journalled(NamedTuple):
    record: Released
    total: bytes


_JOBS = f"SELECT {', '.join(field.name for field in fields(Job))} FROM jobs"


def _sealed(rounds: int, dtype: str, vector: memoryview) -> bytes:
    return digest(digest(vector) + f"{rounds} {dtype}".encode())


class Store:
    """For use from one thread. Each method that writes is one transaction."""

    def __init__(self, folder: Path, credentials: Callable[[], Credentials]) -> None:
        self._db = Database(folder / FILE, _MIGRATIONS)
        self._credentials = credentials
        newest = self._one("SELECT data FROM log ORDER BY sequence DESC")
        self.head: Sealed[Record] | None = newest and read_record(newest)

    def close(self) -> None:
        self._db.close()

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query + " LIMIT 1", values).fetchone()
        return row and row[0]

    @contextmanager
    def _writing(self, record: Record | None = None, *, sync: bool = True) -> Iterator[None]:
        """Without `sync` a write outlasts the process, but perhaps not a power cut."""
        self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        head = self.head
        with self._db:
            yield
            if record is not None:
                head = seal(record, head, self._credentials(), "log", time.time())
                row = head.link.sequence, record.job, head.data
                self._db.execute("INSERT INTO log VALUES (?, ?, ?)", row)
        self.head = head

    def _jobs(self, clause: str, *values: object) -> list[Job]:
        return [Job(*row) for row in self._db.execute(f"{_JOBS} {clause}", values)]

    def jobs(self) -> list[Job]:
        return self._jobs("ORDER BY number")

    def job(self, name: str) -> Job | None:
        return next(iter(self._jobs("WHERE name = ?", name)), None)

    def newest_job(self, phase: str | None = None) -> Job | None:
        clause = "WHERE phase = coalesce(?, phase) ORDER BY number DESC LIMIT 1"
        return next(iter(self._jobs(clause, phase)), None)

    def unfinished(self) -> list[Job]:
        return self._jobs("WHERE phase IN ('queued', 'running') ORDER BY number")

    def submit(self, name: str, spec: JobSpec, submitted_by: str) -> Job:
        """The same name and spec again is the same job, so a repeated call spends nothing."""
        check_name(name, "the job's name")
        if self.job(name) is None:
            queued = self._one("SELECT count(*) FROM jobs WHERE phase = 'queued'")
            limits.check(queued + 1, limits.QUEUED_JOBS, "queued jobs")
            with self._writing():
                self._db.execute(
                    "INSERT INTO jobs (name, spec_json, submitted_by, submitted_at) "
                    "VALUES (?, ?, ?, ?)",
                    (name, to_json(spec), submitted_by, time.time()),
                )
        (job,) = self._jobs("WHERE name = ?", name)
        require(job.spec == spec, f"a job named {name!r} exists with another spec: use a new name")
        return job

    def start(self, job: Job, terms: bytes) -> None:
        with self._writing(Started(job.name, terms, job.submitted_by)):
            self._db.execute(
                "UPDATE jobs SET phase = 'running', terms = ?, started_at = ? WHERE name = ?",
                (terms, time.time(), job.name),
            )

    def release(self, record: Released, total: memoryview | None, *, sync: bool) -> None:
        """Logs a sum, and journals it if `total` is given."""
        size = len(record.cohort)
        with self._writing(record, sync=sync):
            self._db.execute(
                "UPDATE jobs SET rounds = rounds + 1, "
                "smallest_cohort = min(coalesce(smallest_cohort, :size), :size) WHERE name = :job",
                {"size": size, "job": record.job},
            )
            if total is not None:
                self._insert("journal", "total", (record.job, record.view), total)

    def _insert(self, table: str, last: str, row: tuple[object, ...], data: memoryview) -> None:
        """Writes the `last` column through a handle, so that SQLite makes no copies of it."""
        insert = f"INSERT INTO {table} VALUES (NULL, {'?, ' * len(row)}zeroblob(?))"
        number = self._db.execute(insert, (*row, data.nbytes)).lastrowid or 0
        with self._db.blobopen(table, last, number) as blob:
            blob.write(data)

    def released(self, job: str) -> list[Released]:
        records = (read_record(data).link.record for data in self.log(job))
        return [record for record in records if isinstance(record, Released)]

    def journal(self, job: str, released: list[Released]) -> Iterator[Journalled]:
        """The sums journalled so far. SQLite misses a flipped bit, so the signed log vouches."""
        records = {record.view: record for record in released}

        def read(number: int) -> Journalled:
            query = "SELECT view, total FROM journal WHERE number = ?"
            view, total = self._db.execute(query, (number,)).fetchone()
            intact = view in records and records[view].total == digest(total)
            require(intact, _DAMAGED.format("journal"))
            return Journalled(records[view], total)

        numbers = self._db.execute("SELECT number FROM journal WHERE job = ? ORDER BY 1", (job,))
        return (read(number) for (number,) in numbers.fetchall())

    def checkpoint(self, job: str) -> Checkpoint:
        checkpoint = Checkpoint()
        query = "SELECT number, rounds, dtype, digest FROM checkpoints WHERE job = ? ORDER BY 1"
        for number, rounds, dtype, expected in self._db.execute(query, (job,)).fetchall():
            with self._db.blobopen("checkpoints", "vector", number, readonly=True) as blob:
                data = bytearray(blob.read())
            intact = _sealed(rounds, dtype, memoryview(data)) == expected
            require(intact, _DAMAGED.format("checkpoint"))
            checkpoint.rounds = rounds
            checkpoint.vectors.append(np.frombuffer(data, dtype))
        return checkpoint

    def save_checkpoint(self, job: str, checkpoint: Checkpoint) -> None:
        with self._writing():
            self._db.execute("DELETE FROM checkpoints WHERE job = ?", (job,))
            for vector in checkpoint.vectors:
                about = checkpoint.rounds, vector.dtype.str
                row = job, *about, _sealed(*about, vector.data)
                self._insert("checkpoints", "vector", row, vector.data)

    def end(
        self,
        job: str,
        phase: Outcome,
        error: str = "",
        model: bytes = b"",
        mse: float | None = None,
    ) -> None:
        """The sums go with the journal: exact ones say more than the model does."""
        with self._writing(Ended(job, phase, model and digest(model))):
            self._db.execute(
                "UPDATE jobs SET phase = ?, error = ?, holdout_mse = ?, ended_at = ? "
                "WHERE name = ?",
                (phase, error, mse, time.time(), job),
            )
            self._db.execute("DELETE FROM journal WHERE job = ?", (job,))
            self._db.execute("DELETE FROM checkpoints WHERE job = ?", (job,))
            if model:
                self._db.execute("INSERT INTO models VALUES (?, ?)", (job, model))
        with suppress(sqlite3.OperationalError):  # the job has ended, even if this must wait
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def model(self, job: str) -> bytes | None:
        data: bytes | None = self._one("SELECT data FROM models WHERE job = ?", job)
        return data

    def model_digest(self, job: str) -> bytes:
        """As the log has it. Empty unless the job has succeeded."""
        data = self._one("SELECT data FROM log WHERE job = ? ORDER BY sequence DESC", job)
        record = data and read_record(data).link.record
        return record.model if isinstance(record, Ended) else b""

    def log(self, job: str | None = None) -> list[bytes]:
        query = "SELECT data FROM log WHERE job = coalesce(?, job) ORDER BY sequence"
        return [data for (data,) in self._db.execute(query, (job,))]

    def add_receipts(self, client: str, receipts: list[Sealed[Entry]]) -> None:
        rows = [(client, r.link.chain, r.link.sequence, r.data) for r in receipts]
        with self._writing(sync=False):
            self._db.executemany("INSERT OR IGNORE INTO receipts VALUES (NULL, ?, ?, ?, ?)", rows)

    def last_receipt(self, client: str, chain: bytes) -> int:
        query = "SELECT max(sequence) FROM receipts WHERE client = ? AND chain = ?"
        return self._one(query, client, chain) or 0

    def newest_receipts(self) -> dict[str, Sealed[Entry]]:
        rows = self._db.execute("SELECT client, data, max(number) FROM receipts GROUP BY client")
        return {client: read_entry(data) for client, data, _ in rows}

    def receipts(self) -> list[tuple[str, bytes]]:
        return self._db.execute("SELECT client, data FROM receipts ORDER BY number").fetchall()
