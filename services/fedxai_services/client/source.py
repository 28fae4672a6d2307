"""The client's rows, as the gate sees them: read ahead of any job, under the owner's catalogue."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from fedxai_core.errors import FedxaiError
from fedxai_core.offer import Slots
from fedxai_core.tables.catalogue import Catalogue
from fedxai_core.tables.findings import shortcomings
from fedxai_core.tables.load import Loaded, load_blocks, load_file
from fedxai_core.tables.sample import sample_catalogue, sample_table
from fedxai_services.config import Data, how_to_draft, load_catalogue
from fedxai_services.logs import log

_RETRY_SECONDS = 60


class UnusableData(Exception):
    """The file was changed, and cannot be read. It is no refusal: its text is for the owner."""


def catalogue_of(data: Data) -> Catalogue:
    if isinstance(data.catalogue, Catalogue):
        return data.catalogue
    if data.catalogue is not None:
        return load_catalogue(data.catalogue)
    if data.sample is not None:
        return sample_catalogue(data.sample.site, data.sample.sites)
    advice = how_to_draft(data.file)
    raise FedxaiError(f"the data needs a catalogue, which says what is on offer. {advice}")


def load_rows(data: Data, catalogue: Catalogue) -> Loaded:
    if data.database is not None:
        from fedxai_services.client.database import load_database

        return load_database(data.database, catalogue)
    if data.file is not None:
        return load_file(data.file, catalogue)
    assert data.sample is not None
    table = sample_table(data.sample.site, data.sample.sites)
    return load_blocks(catalogue, [[table[name] for name in catalogue.sources]])


@contextmanager
def with_causes() -> Iterator[None]:
    """Adds to an error what a database said. That can quote a cell, so it is never for a log."""
    try:
        yield
    except FedxaiError as error:
        if error.__cause__ is None or isinstance(error.__cause__, OSError):
            raise
        raise FedxaiError(f"{error}: {' '.join(str(error.__cause__).split())}") from None


class TableSource:
    """Only start-up and `refresh` read, so no request can cause or time a read.

    A client whose data cannot be read does not start. Later, a file that cannot be read keeps it
    away until that is mended, since its owner has replaced the rows before. A query that fails
    leaves the rows before it in place. The catalogue is read once.
    """

    def __init__(self, data: Data) -> None:
        self._data = data
        self.catalogue = catalogue = catalogue_of(data)
        self.offer, self.digest = catalogue.offer, catalogue.digest
        self.person_column = catalogue.person_column
        self._loaded_stamp = self._seen_stamp = self._stamp()
        self._state: Slots | str = self._load()
        self._due = time.monotonic() + (data.database.reload_seconds if data.database else 0)

    def current(self) -> Slots:
        """The newest rows, at once. Raises `UnusableData` while there are none."""
        if isinstance(state := self._state, str):
            raise UnusableData(state)
        return state

    def refresh(self) -> None:
        """Call it every second or so, from one thread. It takes as long as the read, if any."""
        if self._data.database is None:
            self._follow_file()
        elif time.monotonic() >= self._due:
            pause = self._data.database.reload_seconds
            try:
                self._state = self._load()
                log.info("data reloaded")
            except FedxaiError as error:
                log.warning("the data was not reloaded, so the rows before stay", why=str(error))
                pause = min(pause, _RETRY_SECONDS)
            self._due = time.monotonic() + pause

    def _follow_file(self) -> None:
        """Reads a changed file once it has stayed the same between two calls, so that one which
        is still being written is not served. Until then the rows before it stay."""
        before, stamp = self._seen_stamp, self._stamp()
        self._seen_stamp = stamp
        if stamp != before or stamp == self._loaded_stamp:
            return
        state: Slots | str
        try:
            state = self._load()
        except FedxaiError as error:
            state = f"the new data cannot be used: {error}"
            # A failure of the disk can pass with no change to the file.
            if getattr(error.__cause__, "errno", None):
                self._state, self._loaded_stamp = state, ()
                return
        if self._stamp() == stamp:
            self._state, self._loaded_stamp = state, stamp
            if not isinstance(state, str):
                log.info("data reloaded")

    def _stamp(self) -> tuple[int, ...] | None:
        if self._data.file is None:
            return ()
        try:
            stat = self._data.file.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _load(self) -> Slots:
        loaded = load_rows(self._data, self.catalogue)
        if shortcomings(self.catalogue, loaded)[0]:
            log.warning("the data has no rows, or a column that no row fits: see `doctor`")
        if loaded.nearly_full and self._data.sample is None:
            log.warning("the slots are nearly full: raise `slots` in the catalogue")
        if loaded.unparsed or loaded.anonymous:
            log.warning("lines that do not parse or have no person are left out: see `doctor`")
        return loaded.slots
