"""Real federations for benchmarks: a process for each party, and catalogues as they are drafted."""

import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

from fedxai import Federation
from fedxai_core.tables import read_table
from fedxai_core.tables.drafting.catalogue import catalogue_for_file
from fedxai_services.config import catalogue_yaml
from fedxai_services.simulation.local import LocalFederation

POLICY = {"allowExact": True, "epsilon": 1000}


def site(folder: Path, name: str, frame: pd.DataFrame) -> dict[str, str]:
    """Writes the rows and their drafted catalogue, and returns a client's `data`."""
    data = {"file": f"{name}.parquet", "catalogue": f"{name}.catalogue.yaml"}
    frame.to_parquet(folder / data["file"], index=False, use_dictionary=False)
    catalogue, _ = catalogue_for_file(read_table(folder / data["file"]), None)
    (folder / data["catalogue"]).write_bytes(catalogue_yaml(catalogue))
    return data


def dealt(frame: pd.DataFrame, clients: int = 5) -> list[pd.DataFrame]:
    order = np.random.default_rng(0).permutation(len(frame))
    return [frame.iloc[order[first::clients]] for first in range(clients)]


@contextmanager
def federation_of(
    sites: Sequence[pd.DataFrame | Mapping[str, Any]], **settings: str
) -> Iterator[LocalFederation]:
    """Clients c000, c001, ... for these rows, or these `data` settings. Nothing is started yet."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, members = Path(scratch), {}
        for number, rows in enumerate(sites):
            name = f"c{number:03}"
            data = site(folder, name, rows) if isinstance(rows, pd.DataFrame) else rows
            members[name] = {"data": data, "policy": POLICY, **settings}
        del sites
        with LocalFederation(folder, members) as federation:
            yield federation


def operator(federation: LocalFederation) -> Federation:
    return Federation(federation.config("operator"), progress=False)


class Timed(NamedTuple):
    seconds: float
    rounds: int


def job_time(federation: LocalFederation, **options: Any) -> Timed:
    """From submission to the end, for a job with these options of `Federation.submit`."""
    caller = operator(federation)
    job = caller.wait(caller.submit(**options).name)
    return Timed(job.ended_at - job.submitted_at, job.rounds)


def rest(federation: LocalFederation) -> None:
    """Waits until the clients have drawn their noise ahead, and are idle."""
    processes = [psutil.Process(process.pid) for process in federation.processes.values()]

    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = -1.0
    while (now := used()) > before + 0.02:
        before = now
        time.sleep(0.25)


def rested_time(federation: LocalFederation, repeats: int = 5, **options: Any) -> Timed:
    """The median of jobs that each begin with idle clients, after one that is not counted."""
    times = []
    for _ in range(repeats + 1):
        times.append(job_time(federation, **options))
        rest(federation)
    return sorted(times[1:])[repeats // 2]


def memory(federation: LocalFederation, name: str, field: str = "VmHWM") -> int:
    """In bytes. The default is the kernel's high-water mark."""
    status = Path(f"/proc/{federation.processes[name].pid}/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])
