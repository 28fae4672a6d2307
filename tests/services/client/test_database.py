"""A client's rows from a query, on a real PostgreSQL and on SQLite."""

import sqlite3
import threading
from contextlib import closing

import numpy as np
import psycopg
import pytest
import sqlalchemy
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from structlog.testing import CapturingLogger
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_core.tables.catalogue import Catalogue, CatalogueColumn
from fedxai_services.cli.main import app
from fedxai_services.client.source import TableSource, with_causes
from fedxai_services.config import Data, Database, load_catalogue
from tests.services.federations import eventually

NAN = np.nan


def catalogue(*columns, slots=100, **person):
    offered = tuple(CatalogueColumn(c, "number") if isinstance(c, str) else c for c in columns)
    person = person or {"each_row_is_a_person": True}
    return Catalogue(version=1, slots=slots, columns=offered, **person)


@pytest.fixture
def server(postgres, tmp_path):
    """A connection of the test's own, and a maker of sources."""
    url = sqlalchemy.make_url(whole := postgres.database())._replace(password=None)
    (tmp_path / "password").write_text(postgres.password + "\n")

    def source(query, offered):
        database = Database(
            url=str(url),
            password_file=tmp_path / "password",
            query=query,
            each_row_is_from_one_person=True,
            reload_seconds=1e-9,
        )
        return TableSource(Data(catalogue=offered, database=database))

    with psycopg.connect(whole, autocommit=True) as connection:
        yield connection, source


def test_types_keep_their_meaning_and_no_cell_fails_the_query(server):
    connection, source = server
    connection.execute("""
        CREATE TABLE t (id numeric, r real, n numeric, b boolean, d date, s timestamptz,
                        i interval, w text, unused date[]);
        INSERT INTO t VALUES
          (123456789012345678, 999.9, 999.90, true, '1970-01-03', '1970-01-02 13:00+01', '36 hours',
           '10%', '{infinity}'),
          (123456789012345679, 0.1, 'NaN', false, 'infinity', '0044-03-15 BC', '170000000 years',
           NULL, NULL)""")
    markers = [CatalogueColumn(name, "number", missing=("999.9",)) for name in "rn"]
    dates = [CatalogueColumn(name, "date") for name in "ds"]
    truth = CatalogueColumn("b", "category", ("false", "true"))
    offered = catalogue(*markers, truth, *dates, "i", "w", person_column="id", rows_per_person=1)
    slots = source("SELECT * FROM t WHERE coalesce(w, ':x') NOT LIKE '%z';", offered).current()
    rows = slots.values.T[:2]
    expected = [[0.1, NAN, 0, NAN, NAN, NAN, NAN], [NAN, NAN, 1, 2, 1.5, 1.5, 10]]
    assert_array_equal(rows[np.argsort(rows[:, 2])], expected)
    assert slots.persons[0] != slots.persons[1]


def test_a_million_rows(server):
    query = "SELECT n, n / 4.0::float8 AS quarter FROM generate_series(1, 1000000) AS n"
    slots = server[1](query, catalogue("n", "quarter", slots=1_250_000)).current()
    assert slots.filled.sum() == 1_000_000
    assert_allclose(np.nanmean(slots.values, axis=1), [500_000.5, 125_000.125])


def test_a_connection_dropped_amid_the_rows_keeps_the_rows_before(server, monkeypatch):
    connection, source = server
    monkeypatch.setattr("fedxai_services.client.source.log", log := CapturingLogger())
    connection.execute("CREATE TABLE t AS SELECT 1 AS x, 0 AS pause, 30000 AS size")
    query = """SELECT x, pg_sleep(CASE n WHEN 25000 THEN pause ELSE 0 END)
               FROM t, generate_series(1, size) AS n"""
    rows = source(query, catalogue("x", slots=40_000))
    before = rows.current()
    connection.execute("UPDATE t SET x = 2, pause = 60")
    drop = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
              WHERE wait_event = 'PgSleep' AND datname = current_database()"""
    reload = threading.Thread(target=rows.refresh)
    reload.start()
    eventually(lambda: connection.execute(drop).fetchone())
    reload.join()
    assert rows.current() is before and "rows before stay" in str(log.calls)
    connection.execute("UPDATE t SET pause = 0")
    rows.refresh()
    assert np.nansum(rows.current().values) == 60_000


def test_the_query_cannot_write(server):
    connection, source = server
    connection.execute("""
        CREATE TABLE t AS SELECT 1 AS x;
        CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM t RETURNING x' LANGUAGE sql""")
    with pytest.raises(FedxaiError, match="ReadOnlySqlTransaction"):
        source("SELECT wipe() AS x", catalogue("x"))
    assert connection.execute("SELECT count(*) FROM t").fetchone() == (1,)


def test_only_the_owners_commands_repeat_what_the_server_says(server):
    connection, source = server
    connection.execute("CREATE TABLE t AS SELECT 'Jane Doe' AS x")
    with pytest.raises(FedxaiError, match="InvalidTextRepresentation") as logged:
        source("SELECT x::int FROM t", catalogue("x"))
    assert "Jane" not in str(logged.value)
    with pytest.raises(FedxaiError, match="Jane Doe"), with_causes():
        source("SELECT x::int FROM t", catalogue("x"))


def test_the_owner_states_whose_rows_they_are_and_keeps_the_password_apart():
    with pytest.raises(FedxaiError, match="eachRowIsFromOnePerson"):
        Database(url="sqlite://", query="SELECT 1")
    url = "postgresql://me:hunter2@127.0.0.1/none"
    with pytest.raises(FedxaiError, match="give `passwordFile`") as refusal:
        Database(url=url, query="SELECT 1", each_row_is_from_one_person=True)
    assert "hunter2" not in str(refusal.value)


def test_a_catalogue_is_drafted_from_a_query(tmp_path):
    with closing(sqlite3.connect(tmp_path / "rows.db")) as connection, connection:
        connection.execute("CREATE TABLE t (patient, ward, seen, y)")
        rows = [(n // 2, "ab"[n % 2], f"2024-01-{n % 9 + 1:02}", n / 7) for n in range(100)]
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
    settings = {"url": f"sqlite:///{tmp_path}/rows.db", "query": "SELECT * FROM t"}
    data = {"database": settings | {"eachRowIsFromOnePerson": True}}
    (config := tmp_path / "client.yaml").write_text(yaml.safe_dump({"data": data}))
    out = tmp_path / "catalogue.yaml"
    for option in ("--catalogue-out", "--catalogue"):
        command = ["data", "check", "--config", str(config), option, str(out)]
        assert "100 rows" in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    drafted = load_catalogue(out)
    assert [column.kind for column in drafted.columns] == ["category", "date", "number"]
    assert drafted.person_column == "patient"


def test_text_in_sqlite_that_is_not_utf8_spoils_only_its_cell(tmp_path):
    with closing(sqlite3.connect(tmp_path / "rows.db")) as connection:
        connection.executescript(
            "CREATE TABLE t (x); INSERT INTO t VALUES (1), (CAST(x'ff' AS text)), ('3')"
        )
    url = f"sqlite:///{tmp_path / 'rows.db'}"
    database = Database(url=url, query="SELECT x FROM t", each_row_is_from_one_person=True)
    slots = TableSource(Data(catalogue=catalogue("x"), database=database)).current()
    assert_array_equal(slots.values[0, :3], [1, NAN, 3])
