"""One client with up to ten million rows."""

import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import duration, show, table
from benchmarks.rounds import POLICY, job_time
from fedxai_core.schema import Column, Schema
from fedxai_core.spec import JobSpec
from fedxai_services.simulation.local import LocalFederation

INPUTS = 20
SCHEMA = Schema(Column("y"), tuple(Column(f"x{number}") for number in range(INPUTS)))


def _write(path: Path, count: int) -> None:
    rng = np.random.default_rng(count)
    x = rng.normal(size=(INPUTS, count))
    y = 2 * np.abs(x[0]) + x[1] * (x[2] > 0) + x[3:].sum(axis=0) / 4 + rng.normal(0, 0.3, count)
    names = [column.name for column in (*SCHEMA.inputs, SCHEMA.target)]
    pq.write_table(pa.table([*x, y], names), path, use_dictionary=False)


def _peak(federation: LocalFederation, name: str) -> int:
    status = Path(f"/proc/{federation.processes[name].pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def _measure(count: int) -> tuple[object, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, sizes = Path(scratch), {"large": count, "small": 100, "tiny": 50}
        for name, size in sizes.items():
            _write(folder / f"{name}.parquet", size)
        members = {name: {"data": {"file": f"{name}.parquet"}, "policy": POLICY} for name in sizes}
        with LocalFederation(folder, members) as federation:
            began = time.perf_counter()
            federation.start_all()
            start = time.perf_counter() - began
            jobs = [
                job_time(federation, JobSpec(SCHEMA, exact=exact))[0] for exact in (False, True)
            ]
            extra = _peak(federation, "large") - _peak(federation, "small")
    ratio = f"{extra / (8 * count * (INPUTS + 1)):.2f}"
    return f"{count:,}", duration(start), *map(duration, jobs), f"{extra / 1e6:,.0f} MB", ratio


def run(quick: bool = False) -> str:
    counts = (100_000, 1_000_000) if quick else (100_000, 1_000_000, 10_000_000)
    header = "Rows", "Start-up", "Private job", "Exact job", "Peak memory", "Over the table"
    return f"""## Many rows

One client reads a Parquet file of {INPUTS} generated inputs, and takes part in two default jobs
with two small clients. Memory is its peak less that of a client with 100 rows; required is under 3
times the table as float64, and time that grows linearly.

{table(header, map(_measure, counts))}
"""


if __name__ == "__main__":
    show(run)
