"""The aggregator's state in PostgreSQL, which also decides which replica leads.

The leader is the session that holds one advisory lock, and it writes through that session alone.
It never reconnects. So once the server has ended the session, nothing that the old leader does can
reach the tables, however long it was paused and whatever it believes. No clock is trusted for that.
Clocks only decide when: a standby ends the leader's session once it has been silent for a lease.

A connection pooler must therefore keep sessions. Behind one that does not, the log's primary key
still refuses a second entry with the same number.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from fedxai_core.errors import FedxaiError, require
from fedxai_security.durable.database import Database
from fedxai_services.storage.errors import Damaged, Deposed, StorageError
from fedxai_services.storage.tables import MIGRATIONS, TABLES, Row, next_number

_LOCK = int.from_bytes(b"fedx")
_HOLDER = f"""FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = (0, {_LOCK}, 1)
    AND datname = current_database()"""
_TYPES = {"BLOB": "bytea", "INTEGER": "bigint", "REAL": "double precision"}
# Calls block the event loop, so a server that has vanished must be noticed within seconds.
_PATIENCE = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}


class Postgres:
    """An `Engine`, once `lead` has returned true.

    `url_file` holds a libpq URL. `address` is where the other replicas can reach this one.
    """

    def __init__(self, url_file: Path, address: str = "") -> None:
        self._sync = True
        try:
            settings = _PATIENCE | conninfo_to_dict(url_file.read_text().strip())
        except psycopg.Error:  # its message would quote the password
            raise FedxaiError(f"{url_file} does not hold a postgresql:// URL") from None
        try:
            self._db = psycopg.connect(
                make_conninfo("", **settings),
                autocommit=True,
                application_name=address,
            )
        except psycopg.Error as error:
            raise StorageError(" ".join(str(error).split())) from None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            message = error.diag.message_primary or " ".join(str(error).split())
            if self._db.closed:
                raise Deposed(message) from error
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                self.close()  # the server has become a replica, and the URL may lead elsewhere now
                raise Deposed(message) from error
            if isinstance(error, psycopg.OperationalError | psycopg.ProgrammingError):
                raise StorageError(message) from error
            raise Damaged(message) from error

    def rows(self, query: str, *values: object) -> list[Row]:
        with self._translating():
            cursor = self._db.execute(query.replace("?", "%s"), values, binary=True)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def transaction(self, *, sync: bool = True) -> Iterator[None]:
        if sync != self._sync:
            self.rows("RESET synchronous_commit" if sync else "SET synchronous_commit = off")
            self._sync = sync
        with self._translating(), self._db.transaction():
            yield

    def append(self, table: str, row: Row, last: str, data: memoryview) -> None:
        marks = "?, " * len(row)
        self.rows(
            f"INSERT INTO {table} VALUES ({next_number(table)}, {marks}?)", *row, data.cast("B")
        )

    def tidy(self) -> None:
        """The server vacuums by itself."""

    def close(self) -> None:
        self._db.close()

    def lead(self, lease_seconds: float) -> bool:
        """Tries to become the leader, after ending the session of one that has been silent."""
        silent = "state_change < now() - make_interval(secs => ?)"
        self.rows(f"SELECT pg_terminate_backend(pid) {_HOLDER} AND {silent}", lease_seconds)
        if not self.rows(f"SELECT pg_try_advisory_lock({_LOCK})")[0][0]:
            return False
        self._migrate()
        return True

    def leader(self) -> str:
        """The address of the replica that leads; empty if none does."""
        return next((name for (name,) in self.rows(f"SELECT application_name {_HOLDER}")), "")

    def _version(self) -> int:
        version: int = self.rows("SELECT coalesce(max(version), 0) FROM migrations")[0][0]
        require(version <= len(MIGRATIONS), f"the database's format {version} needs a newer fedxai")
        return version

    def _migrate(self) -> None:
        self.rows("CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)")
        for done in range(self._version(), len(MIGRATIONS)):
            script = re.sub("|".join(_TYPES), lambda kind: _TYPES[kind[0]], MIGRATIONS[done])
            with self.transaction():
                self.rows("INSERT INTO migrations VALUES (?)", done + 1)
                for statement in script.split(";"):
                    self.rows(statement)

    def copy_to(self, path: Path) -> None:
        """Writes the state at one moment into a new SQLite file, a row at a time."""
        with self.transaction():
            self.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            with closing(Database(path, MIGRATIONS[: self._version()])) as copy, copy:
                copy.execute("PRAGMA journal_mode = OFF")  # it is a draft until it is whole
                for (table,) in copy.execute(
                    "SELECT name FROM sqlite_master WHERE type = 'table'"
                ).fetchall():
                    for row in self._db.cursor(binary=True).stream(f"SELECT * FROM {table}"):
                        copy.execute(f"INSERT INTO {table} VALUES ({_marks(row)})", row)

    def replace_with(self, path: Path) -> None:
        """Takes the state of an SQLite file of today's format, in one transaction.

        The old state is kept in tables named `replaced_*`. Whoever leads is deposed, and the next
        leader waits for the tables' locks, so none goes on from what it remembers.
        """
        self._migrate()
        with self.transaction(), closing(sqlite3.connect(path)) as source:
            self.rows(f"LOCK TABLE {', '.join(TABLES)}")
            self.rows(f"SELECT pg_terminate_backend(pid) {_HOLDER}")
            for table in TABLES:
                self.rows(f"DROP TABLE IF EXISTS replaced_{table}")
                self.rows(f"CREATE TABLE replaced_{table} AS TABLE {table}")
                self.rows(f"DELETE FROM {table}")
                for row in source.execute(f"SELECT * FROM {table}"):
                    self.rows(f"INSERT INTO {table} VALUES ({_marks(row)})", *row)


def _marks(row: Row) -> str:
    return ", ".join("?" * len(row))
