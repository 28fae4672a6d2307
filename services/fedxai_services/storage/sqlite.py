"""The aggregator's state in a file on its own disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedxai_security.durable.database import Database
from fedxai_services.storage.errors import Damaged, StorageError
from fedxai_services.storage.tables import MIGRATIONS, Row

FILE = "aggregator.db"


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StorageError(str(error)) from error
    except sqlite3.Error as error:
        raise Damaged(str(error)) from error


class Sqlite:
    """An `Engine`. A lock on a file in `folder` keeps other aggregators out."""

    def __init__(self, folder: Path) -> None:
        self._db = Database(folder / FILE, MIGRATIONS)

    def rows(self, query: str, *values: object) -> list[Row]:
        with _translating():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def transaction(self, *, sync: bool) -> Iterator[None]:
        # With a rollback journal, a power cut could corrupt what was written without a sync.
        self.rows(
            f"PRAGMA synchronous = {'FULL' if sync or not self._db.write_ahead else 'NORMAL'}"
        )
        with _translating(), self._db:
            yield

    def append(self, table: str, row: Row, last: str, data: memoryview) -> None:
        """It writes through a handle, so that SQLite makes no copies of `data`."""
        insert = f"INSERT INTO {table} VALUES (NULL, {'?, ' * len(row)}zeroblob(?))"
        with _translating():
            number = self._db.execute(insert, (*row, data.nbytes)).lastrowid or 0
            with self._db.blobopen(table, last, number) as blob:
                blob.write(data)

    def tidy(self) -> None:
        with suppress(StorageError):
            self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._db.close()
