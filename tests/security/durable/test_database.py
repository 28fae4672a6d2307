from contextlib import closing

import pytest

from fedxai_security.durable.database import Database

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
