"""Copies of the aggregator's state or a client's ledger, and the way back from one.

A backup is an SQLite file, whichever database it came from. It never passes through memory whole.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from fedxai_core.errors import FedxaiError, require
from fedxai_security.durable.database import InUse, consistent_copy, stage
from fedxai_security.durable.files import drafting
from fedxai_security.identity.roster import Signed, identity_of, load_certificate
from fedxai_security.ledger import ledger
from fedxai_security.ledger.entries import read_entry
from fedxai_services.aggregator.config import AggregatorConfig, DatabaseConfig
from fedxai_services.client.service import anchor_of, open_ledger
from fedxai_services.config import ClientConfig, convert, read_yaml
from fedxai_services.network.trust import Trust
from fedxai_services.storage import sqlite
from fedxai_services.storage.errors import Damaged, StorageError
from fedxai_services.storage.postgres import Postgres
from fedxai_services.storage.store import Store

_RESTORED = "the aggregator was restored from a backup; submit the job again under a new name"
_RESTART = "The service is running. Restart it now: the backup takes effect when it next starts."


def _config(path: Path) -> AggregatorConfig | ClientConfig:
    document = read_yaml(path)
    if isinstance(document, dict) and "aggregator" in document:
        return convert(document, ClientConfig, path)
    return convert(document, AggregatorConfig, path)


@contextmanager
def _naming_failures() -> Iterator[None]:
    try:
        yield
    except (StorageError, Damaged, sqlite3.Error) as error:
        raise FedxaiError(f"cannot use the database: {error}") from None


@_naming_failures()
def take(path: Path, target: Path) -> None:
    """Writes to `target` the database of the party that `path` configures, which may be running."""
    config = _config(path)
    with drafting(target) as draft:
        if isinstance(config, ClientConfig):
            consistent_copy(config.state / ledger.FILE, draft)
        elif isinstance(place := config.place, Path):
            consistent_copy(place / sqlite.FILE, draft)
        else:
            with closing(Postgres(place.url_file)) as db:
                db.copy_to(draft)


def take_in_turn(path: Path, folder: Path, keep: int) -> Path:
    """Adds a dated backup to `folder`, and only then deletes all but its `keep` newest."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    target = folder / f"backup-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.db"
    take(path, target)
    others = set(folder.glob("backup-????????T??????Z.db")) - {target}
    for old in sorted(others, reverse=True)[keep - 1 :]:
        old.unlink()
    return target


@_naming_failures()
def restore(path: Path, backup: BinaryIO) -> list[str]:
    """Checks a backup, puts it in place, and returns what its owner should know."""
    config = _config(path)
    notes: list[str] = []
    try:
        if isinstance(config, ClientConfig):
            _restore_ledger(config, backup, notes)
        else:
            _restore_state(config, backup, notes)
    except InUse:
        notes.append(_RESTART)
    return notes


@contextmanager
def _unpacked(backup: BinaryIO, state: Path | None, name: str, table: str) -> Iterator[Path]:
    """Yields a trial copy, on the volume of `state` if there is one."""
    if state:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=state, prefix=".") as folder:
        copy = Path(folder, name)
        with copy.open("wb") as file:
            shutil.copyfileobj(backup, file)
        try:
            with closing(sqlite3.connect(copy)) as db:
                db.execute(f"SELECT count(*) FROM {table}")
        except sqlite3.Error as error:
            raise FedxaiError(f"this is not a whole backup of {name} ({error})") from None
        yield copy


def _check_owner(signed: Signed, trust: Trust) -> None:
    owner, own = identity_of(load_certificate(signed.certificate)), trust.credentials.identity
    require(owner == own, f"the backup is that of {owner}, not {own}")


def _restore_state(config: AggregatorConfig, backup: BinaryIO, notes: list[str]) -> None:
    """Jobs that the backup shows unfinished may have run since, and must not be paid for again."""
    trust, place = Trust(config, "aggregator"), config.place
    with _unpacked(backup, config.state, sqlite.FILE, "log") as copy:
        with closing(Store(copy.parent, lambda: trust.credentials)) as state:
            if state.head:
                _check_owner(state.head.signed, trust)
            for job in state.unfinished():
                state.end(job.name, "failed", _RESTORED)
                notes.append(
                    f"The job {job.name} was {job.phase} in the backup, and is now failed."
                )
            count = len(state.jobs())
        if isinstance(place, DatabaseConfig):
            with closing(Postgres(place.url_file)) as db:
                db.replace_with(copy)
        else:
            stage(place / sqlite.FILE, copy)
            sqlite.Sqlite(place).close()
    notes.append(f"Restored {count} jobs.")


def _restore_ledger(config: ClientConfig, backup: BinaryIO, notes: list[str]) -> None:
    trust, anchored = Trust(config, "client"), anchor_of(config).read()
    with _unpacked(backup, config.state, ledger.FILE, "entries") as copy:
        head = ledger.read_ledger(copy.parent)[-1]
        _check_owner(head.signed, trust)
        if anchored:
            same = read_entry(anchored).link.chain == head.link.chain
            require(same, "the backup is of another ledger than the one that the anchor records")
        else:
            notes.append("The anchor has gone too, so charges since the backup are not counted.")
        stage(config.state / ledger.FILE, copy)
    with closing(open_ledger(config, trust)) as restored:
        notes.append(f"Restored the ledger: {restored.standing}.")
