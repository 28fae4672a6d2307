import tracemalloc
from contextlib import closing

import pytest

from fedxai_security.durable import database
from fedxai_security.durable.database import Database, consistent_copy

FULL = 2


@pytest.fixture
def db(tmp_path):
    with closing(Database(tmp_path / "state/some.db", ["CREATE TABLE sums (data BLOB)"])) as db:
        yield db


def test_only_its_owner_can_read_it(db, tmp_path):
    for path in (tmp_path / "state", *tmp_path.glob("state/some.db*")):
        assert path.stat().st_mode & 0o077 == 0


def test_a_commit_waits_for_the_disk(db):
    assert db.execute("PRAGMA synchronous").fetchone() == (FULL,)


def test_what_is_deleted_leaves_the_file(db, tmp_path):
    def stored():
        db.commit()
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return b"an exact sum" in (tmp_path / "state/some.db").read_bytes()

    db.execute("INSERT INTO sums VALUES (?)", (b"an exact sum" * 2000,))
    assert stored()
    db.execute("DELETE FROM sums")
    assert not stored()


@pytest.mark.parametrize(
    ("kind", "mode"), [("ext4", "wal"), ("nfs4", "truncate"), ("new", "truncate")]
)
def test_only_a_known_local_disk_gets_a_write_ahead_log(tmp_path, monkeypatch, kind, mode):
    mounts, path = tmp_path / "mounts", tmp_path.resolve() / "a share/some.db"
    monkeypatch.setattr(database, "_MOUNTS", mounts)
    mounts.write_text("disk / xfs rw 0 0\n")
    Database(path, []).close()  # as it was made before it was moved
    point = str(path.parent).replace(" ", "\\040")
    mounts.write_text(f"disk / xfs rw 0 0\nserver {point} {kind} rw 0 0\n")
    with closing(Database(path, [])) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == (mode,)


def test_a_copy_takes_little_memory(db, tmp_path):
    with db:
        db.executemany("INSERT INTO sums VALUES (zeroblob(?))", [(2**20,)] * 20)
    tracemalloc.start()
    consistent_copy(tmp_path / "state/some.db", tmp_path / "copy")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20 < (tmp_path / "copy").stat().st_size / 20
