"""One small round over real gRPC, with up to 256 clients."""

import asyncio
import time
from contextlib import AbstractContextManager
from itertools import pairwise
from statistics import median
from unittest.mock import patch

from benchmarks import bare_stream
from benchmarks.federations import federation_of
from benchmarks.harness import duration, show, table
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Ask, Learner
from fedxai_core.queries.count import Count
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.config import load
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.simulation.sites import sample_data


def _federation(clients: int) -> AbstractContextManager[LocalFederation]:
    return federation_of(list(sample_data(clients).values()))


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


def run(quick: bool = False) -> str:
    with _federation(5) as federation:
        bare = asyncio.run(bare_stream.fan_out(federation, 1000))
        ours, _ = asyncio.run(_small_rounds(federation, 1000))
    found = {}
    for clients in (3, 30) if quick else (3, 30, 256):
        with _federation(clients) as federation:
            found[clients] = asyncio.run(_small_rounds(federation, max(20, 2000 // clients)))
    rows = [
        (clients, duration(wall), f"{wall / found[30][0]:.2g}", duration(cpu / clients))
        for clients, (wall, cpu) in found.items()
    ]
    header = "Clients", "Round", "Against 30 clients", "Aggregator's CPU per client"
    return f"""## Rounds

A small exact round (a row count, masked, journalled and signed into the log) with five client
processes takes {duration(ours)}. A bare fan-out on the same mTLS streams takes {duration(bare)}, so
the round costs {ours / bare:.1f} times that. These are the medians with more clients, in five
processes:

{table(header, rows)}
"""


if __name__ == "__main__":
    show(run)
