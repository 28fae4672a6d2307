"""SQLite databases that one process owns."""

import fcntl
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from fedxai_core.errors import FedxaiError, require
from fedxai_security.durable.files import write_durably


def consistent_copy(path: Path) -> bytes:
    """A consistent copy of a database, which its owner may be writing to meanwhile."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            db.execute("BEGIN")
            _check(db)
            return db.serialize()
    except (sqlite3.Error, FedxaiError) as error:
        raise FedxaiError(f"cannot copy {path}: {error}") from None


def stage(path: Path, data: bytes) -> None:
    """`data` takes the database's place when that is next opened."""
    write_durably(path.with_suffix(".restore"), data)


def _take_staged(path: Path) -> None:
    """The old database is kept beside it. After a crash, this goes on where it was."""
    if (staged := path.with_suffix(".restore")).exists():
        replaced = path.with_suffix(".replaced")
        Path(f"{path}-shm").unlink(missing_ok=True)
        if path.exists():
            Path(f"{replaced}-wal").unlink(missing_ok=True)
            path.replace(replaced)
        with suppress(FileNotFoundError):
            Path(f"{path}-wal").replace(f"{replaced}-wal")
        staged.replace(path)


def _check(db: sqlite3.Connection) -> None:
    try:
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        verdict = str(error)
    require(
        verdict == "ok", f"it is damaged ({' '.join(verdict.split())}); restore it from a backup"
    )


class InUse(FedxaiError):
    pass


class Database(sqlite3.Connection):
    """`migrations[v]` is the SQL that takes format version v to v + 1."""

    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = path.with_suffix(".lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InUse(f"another process is using {path}") from None
        _take_staged(path)
        path.touch(0o600)
        super().__init__(path, check_same_thread=False)
        try:
            self._prepare(migrations)
        except (sqlite3.DatabaseError, FedxaiError) as error:
            self.close()
            raise FedxaiError(f"cannot open {path}: {error}") from None

    def _prepare(self, migrations: Sequence[str]) -> None:
        _check(self)
        self.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        )
        (version,) = self.execute("PRAGMA user_version").fetchone()
        require(version <= len(migrations), f"its format version {version} needs a newer fedxai")
        for number, script in enumerate(migrations[version:], version + 1):
            self.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")

    def close(self) -> None:
        super().close()
        self._lock.close()
