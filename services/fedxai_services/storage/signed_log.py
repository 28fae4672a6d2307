"""The aggregator's signed log. A change of state and its records are one transaction."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedxai_security.audit.log import Ended, Handled, Record, read_record
from fedxai_security.identity.chain import Sealed, seal
from fedxai_security.identity.roster import Credentials
from fedxai_services.storage.tables import Engine


class SignedLog:
    def __init__(self, db: Engine, credentials: Callable[[], Credentials]) -> None:
        self._db, self._credentials = db, credentials
        newest = db.rows("SELECT data FROM log ORDER BY sequence DESC LIMIT 1")
        self.head: Sealed[Record] | None = read_record(newest[0][0]) if newest else None

    @contextmanager
    def writing(self, *records: Record, sync: bool = True) -> Iterator[None]:
        """A transaction that ends by appending `records`. `sync` is that of `Engine`."""
        head = self.head
        with self._db.transaction(sync=sync):
            yield
            for record in records:
                head = seal(record, head, self._credentials(), "log", time.time())
                row = head.link.sequence, record.job, head.data
                self._db.rows("INSERT INTO log VALUES (?, ?, ?)", *row)
        self.head = head

    def entries(self, job: str | None = None) -> list[bytes]:
        where, values = ("", ()) if job is None else ("WHERE job = ?", (job,))
        rows = self._db.rows(f"SELECT data FROM log {where} ORDER BY sequence", *values)
        return [data for (data,) in rows]

    def model_digest(self, job: str) -> bytes:
        """Empty unless the job has succeeded."""
        query = "SELECT data FROM log WHERE job = ? ORDER BY sequence DESC LIMIT 1"
        records = [read_record(data).link.record for (data,) in self._db.rows(query, job)]
        return next((r.model for r in records if isinstance(r, Ended | Handled)), b"")
