"""The client's table, as the gate sees it."""

import numpy as np

from fedxai_core.errors import FedxaiError, require
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.tables import Table, read_table
from fedxai_core.tables.sample import sample_table
from fedxai_security.privacy.job_rows import Persons
from fedxai_services.config import Data
from fedxai_services.logs import log


class UnusableData(Exception):
    """The file was changed, and cannot be read. It is no refusal: its text is for the owner."""


class TableSource:
    """Reads the file at start-up, and again before a job if it has changed.

    A client whose file cannot be read does not start or, later, stays away until it is mended.
    It never falls back on rows that their owner has replaced.
    """

    def __init__(self, data: Data, person_column: str | None) -> None:
        self._data, self._person_column = data, person_column
        self._version = self._stamp()
        self._loaded: tuple[Table, Persons | None] | None = self._load()
        self.problem = ""

    def _stamp(self) -> tuple[int, ...]:
        if self._data.file is None:
            return ()
        stat = self._data.file.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _load(self) -> tuple[Table, Persons | None]:
        data, column = self._data, self._person_column
        if data.sample is not None:
            table = sample_table(data.sample.site, data.sample.sites)
        else:
            assert data.file is not None
            table = read_table(data.file, data.read)
        if column is None:
            return table, None
        table.require_for_owner([column])
        # Such a row could be anyone's, so no cap on a person's rows would hold.
        require(not table[column].blank.any(), f"some rows have no person in column {column!r}")
        return table, table.labels(column)

    def current(self) -> tuple[Table, Persons | None]:
        try:
            if (version := self._stamp()) != self._version:
                self._version, self._loaded = version, None
                self._loaded, self.problem = self._load(), ""
                log.info("data reloaded")
        except (FedxaiError, OSError) as error:
            self._loaded, self.problem = None, f"the new data cannot be used: {error}"
        if self._loaded is None:
            raise UnusableData(self.problem)
        return self._loaded

    def check(self, schema: Schema) -> None:
        self.current()[0].check(schema)

    def read(self, schema: Schema) -> tuple[Rows, Persons | None]:
        """The rows that `check` has just passed."""
        table, persons = self._loaded or self.current()
        # Without the job's missing markers, by which an aggregator could have any value counted.
        target = schema.target.name
        if lacking := int(np.isnan(table[target].read(Column(target))).sum()):
            log.warning("rows without a number as their target are left out", rows=lacking)
        rows, kept = table.rows(schema)
        return rows, None if persons is None else persons[kept]
