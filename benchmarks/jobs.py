"""Whole jobs over real gRPC."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from subprocess import Popen
from typing import Any
from unittest.mock import patch

import pandas as pd
import yaml

from benchmarks import datasets
from benchmarks.federations import (
    Timed,
    dealt,
    federation_of,
    job_time,
    memory,
    rest,
    rested_time,
)
from benchmarks.harness import duration, show, table
from benchmarks.privacy import dp_ebm
from fedxai_services.simulation.local import LocalFederation, free_address

ROUND_TRIP = 0.05
_BACK_TO_BACK = 8
_NO_DELAYS = """
import sys
from fedxai_security.privacy import timing
from fedxai_services.processes import main
timing.delay = lambda *_: 0.0
main(*sys.argv[1:])
"""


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


def _both(federation: LocalFederation, target: str, repeats: int) -> list[Timed]:
    return [rested_time(federation, repeats, target=target, exact=e) for e in (False, True)]


async def _far_away(sites: list[pd.DataFrame], target: str) -> list[Timed]:
    proxy = free_address()
    with federation_of(sites, aggregator=proxy) as federation:
        async with _slow_link(proxy, federation.address):
            await asyncio.to_thread(federation.start_all)
            return await asyncio.to_thread(_both, federation, target, 1)


def _without_delays(command: list[str], **options: Any) -> Popen[bytes]:
    arguments = command[command.index("fedxai_services.processes") + 1 :]
    return Popen([sys.executable, "-c", _NO_DELAYS, *arguments], **options)


def _without_the_defence(sites: list[pd.DataFrame], target: str, repeats: int) -> float:
    """With no spare slot and no release delay."""
    with federation_of(sites) as federation:
        for name, rows in zip(federation.clients, sites, strict=True):
            path = federation.folder / f"{name}.catalogue.yaml"
            path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"slots": len(rows)}))
        with patch("subprocess.Popen", _without_delays):
            federation.start_all()
        return rested_time(federation, repeats, target=target).seconds


def run(quick: bool = False) -> str:
    frame, repeats = pd.read_csv(datasets.path_of("california")), 3 if quick else 11
    sites, target = dealt(frame), frame.columns[-1]
    with federation_of(sites) as federation:
        federation.start_all()
        rest(federation)
        first = job_time(federation, target=target)
        private, exact = _both(federation, target, repeats)
        began = time.perf_counter()
        for _ in range(_BACK_TO_BACK):
            job_time(federation, target=target)
        running = (time.perf_counter() - began) / _BACK_TO_BACK
        idle = max(memory(federation, name, "VmRSS") for name in federation.clients)
    bare = _without_the_defence(sites, target, repeats)
    far = asyncio.run(_far_away(sites, target))
    ((_, ebm),) = dp_ebm(datasets.load("california")[1], 5, 3.0)
    jobs = {
        "Private, with noise drawn ahead": private,
        "Private, the first after the services start": first,
        f"Private, each of {_BACK_TO_BACK} back to back": Timed(running, private.rounds),
        "Exact": exact,
        "Private, at a round trip of 50 ms": far[0],
        "Exact, at a round trip of 50 ms": far[1],
    }
    rows = [(n, t.rounds, duration(t.seconds), f"{t.seconds / ebm:.2f}") for n, t in jobs.items()]
    return f"""## Whole jobs

A default `tsk` job on California, from submission to its end, with an aggregator and five clients
as processes on the same cores. Their catalogues are as `fedxai data check` drafts them. An idle
client draws the noise for another job like its last; the first row counts on that, and the next two
do not. The round trip comes from a proxy on loopback. DP-EBM (interpret-core) fits four fifths of
the pooled rows in {duration(ebm)}.

{table(("Job", "Rounds", "Time", "Over DP-EBM's"), rows)}

With no spare slots and no release delays, the first row takes {duration(bare)}. Each job draws
its own noise and rules, so medians differ by about a tenth between runs. After these jobs an
idle client holds {idle / 1e6:.0f} MB.
"""


if __name__ == "__main__":
    show(run)
