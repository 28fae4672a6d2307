"""SQLite databases that one process owns."""

import fcntl
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from fedxai_core.errors import FedxaiError, require
from fedxai_security.durable.files import drafting

# A write-ahead log is indexed in shared memory, which only processes on one host have in common
# (https://sqlite.org/wal.html, section 1). Any other file system gets a rollback journal.
_LOCAL = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_MOUNTS = Path("/proc/self/mounts")
_JOURNALS = "-wal", "-journal"


class InUse(FedxaiError):
    pass


class NeedsOwner(FedxaiError):
    """A party's state cannot be used until its owner has done what the message says."""


def _is_local(path: Path) -> bool:
    """Whether the kernel says that the file is on a disk of this host."""
    lines = _MOUNTS.read_bytes().splitlines() if _MOUNTS.exists() else []
    kinds = {
        Path(os.fsdecode(point.decode("unicode_escape").encode("latin-1"))): kind.decode()
        for _, point, kind, *_ in map(bytes.split, lines)
    }
    return next((kinds[at] for at in path.resolve().parents if at in kinds), "") in _LOCAL


def consistent_copy(path: Path, target: Path) -> None:
    """Copies a database, which its owner may be writing to meanwhile, a page at a time."""
    target.touch(0o600)
    try:
        with (
            closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db,
            closing(sqlite3.connect(target)) as copy,
        ):
            db.backup(copy)
            _check(copy)
    except (sqlite3.Error, FedxaiError) as error:
        raise FedxaiError(f"cannot copy {path}: {error}") from None


def stage(path: Path, source: Path) -> None:
    """The database `source` takes the place of `path` when that is next opened."""
    with drafting(path.with_suffix(".restore")) as draft:
        consistent_copy(source, draft)


def _take_staged(path: Path) -> None:
    """The old database is kept beside it. After a crash, this goes on where it was."""
    if (staged := path.with_suffix(".restore")).exists():
        replaced = path.with_suffix(".replaced")
        Path(f"{path}-shm").unlink(missing_ok=True)
        if path.exists():
            for journal in _JOURNALS:
                Path(f"{replaced}{journal}").unlink(missing_ok=True)
            path.replace(replaced)
        for journal in _JOURNALS:
            with suppress(FileNotFoundError):
                Path(f"{path}{journal}").replace(f"{replaced}{journal}")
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


class Database(sqlite3.Connection):
    """`migrations[v]` is the SQL that takes format version v to v + 1.

    `write_ahead` tells whether it has a write-ahead log, with which a commit is one `fsync`.
    """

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
        self.write_ahead = _is_local(path)
        super().__init__(path, check_same_thread=False)
        try:
            self._prepare(migrations)
        except (sqlite3.DatabaseError, FedxaiError) as error:
            self.close()
            raise NeedsOwner(f"cannot open {path}: {error}") from None

    def _prepare(self, migrations: Sequence[str]) -> None:
        _check(self)
        mode = "WAL" if self.write_ahead else "TRUNCATE"
        self.executescript(
            f"PRAGMA journal_mode = {mode}; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        )
        (version,) = self.execute("PRAGMA user_version").fetchone()
        require(version <= len(migrations), f"its format version {version} needs a newer fedxai")
        for number, script in enumerate(migrations[version:], version + 1):
            self.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")

    def close(self) -> None:
        super().close()
        self._lock.close()
