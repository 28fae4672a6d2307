"""The aggregator's tables, in SQL that SQLite and PostgreSQL both take."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

# `MIGRATIONS[v]` takes format version v to v + 1.
MIGRATIONS = (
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
    """ALTER TABLE jobs ADD COLUMN model_name TEXT NOT NULL DEFAULT 'default';
    ALTER TABLE jobs ADD COLUMN promote TEXT NOT NULL DEFAULT 'IfFirst';
    ALTER TABLE jobs ADD COLUMN clients TEXT NOT NULL DEFAULT '';
    ALTER TABLE jobs ADD COLUMN result_json BLOB;
    ALTER TABLE receipts ADD COLUMN job TEXT;
    CREATE INDEX receipts_by_job ON receipts (job);
    CREATE TABLE promotions (
        number INTEGER PRIMARY KEY, name TEXT NOT NULL, job TEXT NOT NULL,
        withdrawn INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE fetches (job TEXT NOT NULL, caller TEXT NOT NULL, PRIMARY KEY (job, caller))""",
)
TABLES = "jobs", "journal", "checkpoints", "models", "log", "receipts", "promotions", "fetches"

Row = tuple[Any, ...]


def next_number(table: str) -> str:
    """There is one writer, so it numbers the rows itself, and a copy needs no sequences."""
    return f"(SELECT coalesce(max(number), 0) + 1 FROM {table})"


class Engine(Protocol):
    """A database that only this process writes to. It raises the errors of `storage.errors`."""

    def rows(self, query: str, *values: object) -> list[Row]:
        """Runs a statement, with `values` for its question marks."""

    def transaction(self, *, sync: bool) -> AbstractContextManager[None]:
        """Without `sync` a write outlasts the process, but perhaps not a power cut."""

    def append(self, table: str, row: Row, last: str, data: memoryview) -> None:
        """Adds a numbered row whose last column, `last`, holds the long `data`."""

    def tidy(self) -> None:
        """Frees the space of what was deleted, if it can."""

    def close(self) -> None: ...
