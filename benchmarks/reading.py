"""How fast a client reads its rows from each kind of source, beside pandas."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import sqlalchemy
from msgspec.structs import replace

from benchmarks.harness import duration, show, table, timed
from fedxai_core.tables.catalogue import Dialect
from fedxai_services.client.source import load_rows
from fedxai_services.config import Data, Database, load_catalogue
from tests.postgres import Server

NUMBERS = 8
Clock = Callable[[], float]


def generated(count: int) -> pa.Table:
    rng = np.random.default_rng(count)
    columns = {f"x{n}": rng.normal(50, 20, count).round(2) for n in range(NUMBERS)}
    columns["x0"][rng.random(count) < 0.05] = np.nan
    columns["ward"] = rng.choice(["east", "north", "west"], count)
    columns["admitted"] = np.datetime64("2020-01-01") + rng.integers(0, 1500, count)
    columns["patient"] = rng.integers(0, count // 3, count)
    return pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})


def _draft(*source: object, out: Path) -> None:
    out.unlink(missing_ok=True)
    command = ["data", "check", *source, "--catalogue-out", out, "--person-column", "patient"]
    fedxai = [sys.executable, "-m", "fedxai_services"]
    subprocess.run([*fedxai, *map(str, command)], check=True, stdout=subprocess.DEVNULL)


def _measure(count: int, folder: Path, server: Server, clock: Clock) -> Iterator[tuple[str, ...]]:
    def line(name: str, data: Data, pandas: Callable[[], object], draft: str) -> tuple[str, ...]:
        repeats = 1 if data.database and count > 10_000 else 3
        ours, theirs = (timed(f, repeats, clock) for f in (lambda: load_rows(data, offer), pandas))
        return name, f"{count:,}", duration(ours), duration(theirs), draft

    rows, out = generated(count), folder / "catalogue.yaml"
    formats = {
        "CSV": (pyarrow.csv.write_csv, pd.read_csv),
        "Parquet": (pyarrow.parquet.write_table, pd.read_parquet),
    }
    for name, (write, read) in formats.items():
        write(rows, file := folder / name)
        drafting = duration(timed(partial(_draft, file, out=out), 1))
        offer = load_catalogue(out)
        yield line(name, Data(file), partial(read, file), drafting)

    url, offer = server.database(), replace(offer, read=Dialect())
    with psycopg.connect(url) as connection:
        numbers = "".join(f"x{n} float8, " for n in range(NUMBERS))
        connection.execute(f"CREATE TABLE stays ({numbers}ward text, admitted date, patient int)")
        with connection.cursor().copy("COPY stays FROM STDIN CSV HEADER") as copy:
            copy.write((folder / "CSV").read_bytes())
    (folder / "password").write_text(server.password)
    database = Database(
        url=url.replace(f":{server.password}", ""),
        password_file=folder / "password",
        query="SELECT * FROM stays",
        each_row_is_from_one_person=True,
    )
    engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg", 1))
    query = partial(pd.read_sql, database.query, engine)
    yield line("PostgreSQL", Data(database=database), query, "")


def run(quick: bool = False, clock: Clock = time.perf_counter) -> str:
    with tempfile.TemporaryDirectory() as scratch, Server(shutil.which) as server:
        counts = 10_000, 100_000 if quick else 1_000_000
        lines = [row for count in counts for row in _measure(count, Path(scratch), server, clock)]
    return f"""## Reading rows

The table has {NUMBERS} numbers, a category, a date and a person's id. A client types every cell
under its catalogue, hashes the ids and puts each person's rows together. pandas only reads the
table (`read_csv`, `read_parquet`, `read_sql`), and leaves the dates in a CSV file as text.
"Drafting" is the whole command `fedxai data check FILE --catalogue-out`.

{table(("Source", "Rows", "A client", "pandas", "Drafting"), lines)}
"""


if __name__ == "__main__":
    show(run)
