"""Rows from the owner's own query, through SQLAlchemy. Nothing of a job reaches the database.

An error's text names only the kind of failure, since a server's message can quote a cell. The
message itself is the error's cause, for `fedxai doctor`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import sqlalchemy

from fedxai_core import limits
from fedxai_core.errors import FedxaiError
from fedxai_core.tables import ReadOptions, Table
from fedxai_core.tables.catalogue import Catalogue, places_of
from fedxai_core.tables.cells import Cells, joined
from fedxai_core.tables.files.layout import assemble
from fedxai_core.tables.load import Loaded, load_blocks
from fedxai_core.tables.options import DateOrder, Mark
from fedxai_services.config import Database

_BLOCK_ROWS = 2**14
# Whatever the database, the transaction is rolled back. These also refuse to write within it.
_READ_ONLY = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
}
_TYPED = {"bool", "int2", "int4", "int8", "float4", "float8", "numeric"}
# A link that dies in silence fails within about two minutes, and does not hang.
_LIBPQ = {"connect_timeout": "30", "keepalives_idle": "30", "keepalives_interval": "10"}


def _engine(database: Database) -> sqlalchemy.Engine:
    url = sqlalchemy.make_url(database.url)
    if database.password_file:
        url = url.set(password=database.password_file.read_text("utf-8").rstrip("\r\n"))
    if url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")
    if url.drivername == "postgresql+psycopg":
        url = url.set(query=_LIBPQ | dict(url.query))
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def _no_cell_fails(connection: sqlalchemy.Connection) -> None:
    """PostgreSQL has values, such as the date infinity, on which psycopg would raise. So all but
    numbers, truth values and durations arrive as text."""
    import psycopg
    from psycopg.types.datetime import IntervalLoader
    from psycopg.types.string import TextLoader

    class Durations(IntervalLoader):
        def load(self, data: Any) -> Any:
            with suppress(psycopg.DataError):
                return super().load(data)

    connection.exec_driver_sql("SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres")
    driver: Any = connection.connection.driver_connection
    for kind in driver.adapters.types:
        driver.adapters.register_loader(kind.array_oid, TextLoader)
        if kind.name not in _TYPED:
            driver.adapters.register_loader(kind.oid, TextLoader)
    driver.adapters.register_loader("interval", Durations)


@contextmanager
def _result(database: Database) -> Iterator[sqlalchemy.CursorResult[Any]]:
    try:
        with _engine(database).connect() as connection:
            if statement := _READ_ONLY.get(connection.dialect.name):
                connection.exec_driver_sql(statement)
            if connection.dialect.driver == "psycopg":
                _no_cell_fails(connection)
            elif connection.dialect.name == "sqlite":
                # SQLite stores any bytes as text.
                driver: Any = connection.connection.driver_connection
                driver.text_factory = lambda cell: cell.decode(errors="backslashreplace")
            options = {"no_parameters": True, "stream_results": True}
            with connection.exec_driver_sql(database.query, execution_options=options) as result:
                yield result
    except ImportError as error:
        raise FedxaiError(f"the database needs the driver {error.name}: install it") from error
    except OSError as error:
        raise FedxaiError(f"cannot read {error.filename}: {error.strerror}") from error
    except sqlalchemy.exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        raise FedxaiError(f"the database's query failed ({type(cause).__name__})") from cause


def _blocks(
    result: sqlalchemy.CursorResult[Any], places: Sequence[int], mark: Mark, dates: DateOrder | None
) -> Iterator[list[Cells]]:
    for rows in result.partitions(_BLOCK_ROWS):
        columns = list(zip(*rows, strict=True))
        yield [replace(Cells.of_values(columns[place], mark), dates=dates) for place in places]


def load_database(database: Database, catalogue: Catalogue) -> Loaded:
    with _result(database) as result:
        places, read = places_of(catalogue.sources, result.keys()), catalogue.read
        return load_blocks(catalogue, _blocks(result, places, read.decimal, read.dates))


def read_database(database: Database, options: ReadOptions) -> Table:
    """Every column of the result, for the owner to draft a catalogue from."""
    mark, rows = options.decimal or ".", 0
    with _result(database) as result:
        names = list(result.keys())
        blocks = [[Cells.of_values([])] * len(names)]
        for block in _blocks(result, range(len(names)), mark, None):
            limits.check(rows := rows + len(block[0]), limits.ROWS, "rows")
            blocks.append(block)
    columns = list(map(joined, zip(*blocks, strict=True)))
    return assemble(names, columns, "the query's result", {"decimal": mark}, options)
