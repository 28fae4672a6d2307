"""The aggregator's state: jobs, their journal, the signed log, models and clients' receipts."""

import time
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedxai_core import limits
from fedxai_core.codec import digest, to_json
from fedxai_core.errors import require
from fedxai_core.learning.base import Checkpoint
from fedxai_core.spec import JobSpec
from fedxai_security.audit.log import Ended, Promoted, Record, Released, Started, read_record
from fedxai_security.identity.chain import Sealed
from fedxai_security.identity.roster import Credentials, check_name
from fedxai_security.ledger.entries import Entry, read_entry
from fedxai_services.storage.jobs import DEFAULT_MODEL_NAME, Ending, Job, Promote, Result
from fedxai_services.storage.models import Models
from fedxai_services.storage.signed_log import SignedLog
from fedxai_services.storage.sqlite import Sqlite
from fedxai_services.storage.tables import Engine, next_number

_DAMAGED = "cannot resume: the {} is damaged; submit the job again"
_JOBS = f"SELECT {', '.join(field.name for field in fields(Job))} FROM jobs"


class Journalled(NamedTuple):
    record: Released
    total: bytes


def _sealed(rounds: int, dtype: str, vector: memoryview) -> bytes:
    return digest(digest(vector) + f"{rounds} {dtype}".encode())


class Store:
    """For use from one thread. Each method that writes is one transaction.

    `place` is a database, or the folder of an SQLite file. `credentials` sign the log.
    """

    def __init__(self, place: Engine | Path, credentials: Callable[[], Credentials]) -> None:
        self._db = Sqlite(place) if isinstance(place, Path) else place
        self._log = SignedLog(self._db, credentials)
        self.models = Models(self._db, self._log)

    def close(self) -> None:
        self._db.close()

    def _one(self, query: str, *values: object) -> Any:
        return next((row[0] for row in self._db.rows(query + " LIMIT 1", *values)), None)

    def _jobs(self, clause: str, *values: object) -> list[Job]:
        return [Job(*row) for row in self._db.rows(f"{_JOBS} {clause}", *values)]

    def jobs(self) -> list[Job]:
        return self._jobs("ORDER BY number")

    def job(self, name: str) -> Job | None:
        # PostgreSQL's text cannot hold NUL, and no job's name does.
        return None if "\0" in name else next(iter(self._jobs("WHERE name = ?", name)), None)

    def newest_job(self, phase: str | None = None) -> Job | None:
        clause = "WHERE phase = coalesce(?, phase) ORDER BY number DESC LIMIT 1"
        return next(iter(self._jobs(clause, phase)), None)

    def newest_training(self, phase: str | None = None, prefer: str = "") -> Job | None:
        """Of the jobs that make a model. Those with the model name `prefer` come first."""
        where = "WHERE phase = coalesce(?, phase) AND model_name != ''"
        order = "ORDER BY model_name = ? DESC, number DESC LIMIT 1"
        return next(iter(self._jobs(f"{where} {order}", phase, prefer)), None)

    def unfinished(self) -> list[Job]:
        return self._jobs("WHERE phase IN ('queued', 'running') ORDER BY number")

    def is_lost(self, name: str) -> bool:
        """Whether clients' receipts tell of this job, but the state, being older, does not."""
        return not self.job(name) and bool(self._one("SELECT 1 FROM receipts WHERE job = ?", name))

    def submit(
        self,
        name: str,
        spec: JobSpec,
        submitted_by: str,
        model_name: str = DEFAULT_MODEL_NAME,
        promote: Promote = "IfFirst",
    ) -> Job:
        """The same name and spec again is the same job, so a repeated call spends nothing."""
        check_name(name, "the job's name")
        check_name(model_name, "the model's name")
        model_name = "" if spec.study else model_name
        if self.job(name) is None:
            require(
                not self.is_lost(name),
                f"clients have paid for a job named {name!r} that the aggregator has lost: "
                "restore a newer backup, or pay again under a new name",
            )
            queued = self._one("SELECT count(*) FROM jobs WHERE phase = 'queued'")
            limits.check(queued + 1, limits.QUEUED_JOBS, "queued jobs")
            with self._log.writing():
                self._db.rows(
                    "INSERT INTO jobs (number, name, spec_json, submitted_by, submitted_at, "
                    f"model_name, promote) VALUES ({next_number('jobs')}, ?, ?, ?, ?, ?, ?)",
                    *(name, to_json(spec), submitted_by, time.time(), model_name, promote),
                )
        (job,) = self._jobs("WHERE name = ?", name)
        require(
            (job.spec, job.model_name) == (spec, model_name),
            f"a job named {name!r} exists with another spec: use a new name",
        )
        return job

    def start(self, job: Job, terms: bytes) -> None:
        with self._log.writing(Started(job.name, terms, job.submitted_by)):
            self._db.rows(
                "UPDATE jobs SET phase = 'running', terms = ?, started_at = ? WHERE name = ?",
                *(terms, time.time(), job.name),
            )

    def release(self, record: Released, total: memoryview | None, *, sync: bool) -> None:
        """Logs a sum, and journals it if `total` is given."""
        query = "SELECT smallest_cohort, clients FROM jobs WHERE name = ?"
        ((smallest, clients),) = self._db.rows(query, record.job)
        smallest = min(smallest or limits.CLIENTS, len(record.cohort))
        clients = " ".join(sorted({*clients.split(), *record.cohort}))
        with self._log.writing(record, sync=sync):
            self._db.rows(
                "UPDATE jobs SET rounds = rounds + 1, smallest_cohort = ?, clients = ? "
                "WHERE name = ?",
                *(smallest, clients, record.job),
            )
            if total is not None:
                self._db.append("journal", (record.job, record.view), "total", total)

    def released(self, job: str) -> list[Released]:
        records = (read_record(data).link.record for data in self.log(job))
        return [record for record in records if isinstance(record, Released)]

    def journal(self, job: str, released: list[Released]) -> Iterator[Journalled]:
        """The sums journalled so far. A database can miss a flipped bit, so the log vouches."""
        records = {record.view: record for record in released}

        def read(number: int) -> Journalled:
            query = "SELECT view, total FROM journal WHERE number = ?"
            ((view, total),) = self._db.rows(query, number)
            intact = view in records and records[view].total == digest(total)
            require(intact, _DAMAGED.format("journal"))
            return Journalled(records[view], total)

        numbers = self._db.rows("SELECT number FROM journal WHERE job = ? ORDER BY 1", job)
        return (read(number) for (number,) in numbers)

    def checkpoint(self, job: str) -> Checkpoint:
        checkpoint = Checkpoint()
        query = "SELECT number, rounds, dtype, digest FROM checkpoints WHERE job = ? ORDER BY 1"
        for number, rounds, dtype, expected in self._db.rows(query, job):
            data = bytearray(self._one("SELECT vector FROM checkpoints WHERE number = ?", number))
            intact = _sealed(rounds, dtype, memoryview(data)) == expected
            require(intact, _DAMAGED.format("checkpoint"))
            checkpoint.rounds = rounds
            checkpoint.vectors.append(np.frombuffer(data, dtype))
        return checkpoint

    def save_checkpoint(self, job: str, checkpoint: Checkpoint) -> None:
        with self._log.writing():
            self._db.rows("DELETE FROM checkpoints WHERE job = ?", job)
            for vector in checkpoint.vectors:
                about = checkpoint.rounds, vector.dtype.str
                row = job, *about, _sealed(*about, vector.data)
                self._db.append("checkpoints", row, "vector", vector.data)

    def end(
        self,
        job: str,
        phase: Ending,
        error: str = "",
        model: bytes = b"",
        result: Result | None = None,
        promoted_by: str = "",
    ) -> None:
        """The sums go with the journal: exact ones say more than the model does.

        With `promoted_by`, the rule that the log credits, the model is served from now on.
        """
        name = self._one("SELECT model_name FROM jobs WHERE name = ?", job)
        records: list[Record] = [Ended(job, phase, model and digest(model))]
        if promoted_by:
            records.append(Promoted(job, digest(model), promoted_by, name))
        with self._log.writing(*records):
            self._db.rows(
                "UPDATE jobs SET phase = ?, error = ?, result_json = ?, ended_at = ? "
                "WHERE name = ?",
                *(phase, error.replace("\0", ""), result and to_json(result), time.time(), job),
            )
            self._db.rows("DELETE FROM journal WHERE job = ?", job)
            self._db.rows("DELETE FROM checkpoints WHERE job = ?", job)
            if model:
                self._db.rows("INSERT INTO models VALUES (?, ?)", job, model)
            if promoted_by:
                self.models.push(job, name)
        self._db.tidy()

    def model(self, job: str) -> bytes | None:
        return self.models.read(job)

    def model_digest(self, job: str) -> bytes:
        """As the log has it. Empty unless the job has succeeded."""
        return self._log.model_digest(job)

    @property
    def head(self) -> Sealed[Record] | None:
        return self._log.head

    def log(self, job: str | None = None) -> list[bytes]:
        return self._log.entries(job)

    def add_receipts(self, client: str, receipts: list[Sealed[Entry]]) -> None:
        insert = f"INSERT INTO receipts VALUES ({next_number('receipts')}, ?, ?, ?, ?, ?)"
        with self._log.writing(sync=False):
            for link, _, data in receipts:
                job = link.record.account and link.record.account.job.replace("\0", "")
                row = client, link.chain, link.sequence, data, job
                self._db.rows(f"{insert} ON CONFLICT DO NOTHING", *row)

    def last_receipt(self, client: str, chain: bytes) -> int:
        query = "SELECT max(sequence) FROM receipts WHERE client = ? AND chain = ?"
        return self._one(query, client, chain) or 0

    def newest_receipts(self) -> dict[str, Sealed[Entry]]:
        newest = "SELECT max(number) FROM receipts GROUP BY client"
        rows = self._db.rows(f"SELECT client, data FROM receipts WHERE number IN ({newest})")
        return {client: read_entry(data) for client, data in rows}

    def receipts(self, after: int = 0, most: int = 2**62) -> list[tuple[str, bytes]]:
        """Each with its client's name, in the order stored: the `most` after the first `after`."""
        query = "SELECT client, data FROM receipts WHERE number > ? ORDER BY number LIMIT ?"
        return self._db.rows(query, after, most)
