"""Rounds and whole jobs over real gRPC."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median
from unittest.mock import patch

import psutil

from benchmarks import bare_stream, datasets
from benchmarks.harness import duration, show, table
from benchmarks.privacy import dp_ebm
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Ask, Learner
from fedxai_core.queries.count import Count
from fedxai_core.spec import JobSpec
from fedxai_core.tables import draft_schema, read_table
from fedxai_core.tables.sample import sample_schema
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.config import load
from fedxai_services.simulation import sites
from fedxai_services.simulation.local import LocalFederation, free_address

POLICY = {"allowExact": True, "epsilon": 100}
ROUND_TRIP = 0.05


@contextmanager
def _federation(
    clients: int, file: Path | None = None, **settings: str
) -> Iterator[LocalFederation]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = sites.sample_data(clients)
        if file is not None:
            data = sites.table_data([read_table(file)], [file], clients, None, folder)
        members = {
            name: {"data": part, "policy": POLICY, **settings} for name, part in data.items()
        }
        with LocalFederation(folder, members) as federation:
            yield federation


def job_time(federation: LocalFederation, spec: JobSpec) -> tuple[float, int]:
    """Seconds from submission to the end, and rounds."""
    with federation.remote() as remote:
        *_, job = remote.watch(remote.submit(spec).name)
    assert job.phase == "succeeded", job.error
    return job.ended_at - job.submitted_at, job.rounds


async def _small_rounds(federation: LocalFederation, rounds: int) -> tuple[float, float]:
    """The median time of a row count, and the aggregator's CPU for one. It runs in this process."""
    marks = []

    def counting(*_: object) -> Learner[None]:
        for _ in range(rounds + 1):
            yield Ask(Count(), "count")
            marks.append((time.perf_counter(), time.process_time()))
        raise FedxaiError("enough rounds")

    aggregator = Aggregator(load(federation.config("aggregator"), AggregatorConfig))
    with patch("fedxai_core.learning.job.learn", counting):
        serving = asyncio.create_task(aggregator.run())
        for first in range(min(len(federation.clients), 5)):
            federation.start(*federation.clients[first::5])
        while len(aggregator.hub.sessions) < len(federation.clients):
            federation.check_alive()
            await asyncio.sleep(0.2)
        name = aggregator.jobs.submit("", JobSpec(sample_schema(), exact=True), "benchmark").name
        while not aggregator.jobs.get(name).ended_at:
            await asyncio.sleep(0.2)
        assert len(marks) > rounds, aggregator.jobs.get(name).error
        serving.cancel()
        await asyncio.wait([serving])
    wall = median(after[0] - before[0] for before, after in pairwise(marks))
    return wall, (marks[-1][1] - marks[0][1]) / rounds


@asynccontextmanager
async def _slow_link(listen: str, target: str) -> AsyncIterator[None]:
    """A loopback proxy that holds everything back for half a round trip."""
    loop = asyncio.get_running_loop()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(2**20):
            loop.call_later(ROUND_TRIP / 2, writer.write, data)
        loop.call_later(ROUND_TRIP, writer.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
            await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))
        except (OSError, asyncio.CancelledError):
            writer.close()

    server = await asyncio.start_server(connect, *listen.split(":"))
    yield
    server.close()


def _jobs(federation: LocalFederation, specs: Sequence[JobSpec]) -> list[tuple[float, int]]:
    federation.start_all()
    return [sorted(job_time(federation, spec) for _ in range(3))[1] for spec in specs]


async def _jobs_far_away(file: Path, specs: Sequence[JobSpec]) -> list[tuple[float, int]]:
    proxy = free_address()
    with _federation(5, file, aggregator=proxy) as federation:
        async with _slow_link(proxy, federation.address):
            return await asyncio.to_thread(_jobs, federation, specs)


def _whole_jobs() -> str:
    file = datasets.path_of("california")
    schema = draft_schema([read_table(file)]).schema
    specs = JobSpec(schema), JobSpec(schema, exact=True)
    with _federation(5, file) as federation:
        near = _jobs(federation, specs)
        idle = max(
            psutil.Process(federation.processes[c].pid).memory_info().rss
            for c in federation.clients
        )
    far = asyncio.run(_jobs_far_away(file, specs))
    ((_, ebm),) = dp_ebm(datasets.load("california")[1], 3, 3.0)
    rows = [
        (name, rounds, duration(seconds), duration(slow), required)
        for name, (seconds, rounds), (slow, _), required in zip(
            ("Private", "Exact"), near, far, ("under 3 s", ""), strict=True
        )
    ]
    return f"""A whole default job on California with five client processes, from submission
to its end (median of three). The delay comes from a proxy on loopback.

{table(("Job", "Rounds", "On loopback", "At a 50 ms round trip", "Required"), rows)}

DP-EBM fits four fifths of the pooled rows in {duration(ebm)}, so the private job takes
{near[0][0] / ebm:.2g} times as long. After these jobs an idle client holds
{idle / 1e6:.0f} MB (required: under 200)."""


def small_rounds(quick: bool) -> str:
    with _federation(5) as federation:
        bare = asyncio.run(bare_stream.fan_out(federation, 1000))
        ours, _ = asyncio.run(_small_rounds(federation, 1000))
    rows = []
    for clients in (3, 30) if quick else (3, 30, 256):
        with _federation(clients) as federation:
            wall, cpu = asyncio.run(_small_rounds(federation, max(10, 1000 // clients)))
        rows.append((clients, duration(wall), duration(cpu), duration(cpu / clients)))
    header = "Clients", "Round", "Aggregator's CPU", "Per client"
    return f"""A small exact round (a row count, masked, journalled and signed into the log)
with five client processes takes {duration(ours)}. A bare fan-out on the same mTLS streams takes
{duration(bare)}, so the round costs {ours / bare:.1f} times that (required: within 4).
With more clients, in five processes:

{table(header, rows)}"""


def run(quick: bool = False) -> str:
    return f"## Rounds and jobs\n\n{small_rounds(quick)}\n\n{_whole_jobs()}\n"


if __name__ == "__main__":
    show(run)
