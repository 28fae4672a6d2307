"""The aggregator's state on PostgreSQL against SQLite, and how long a failover takes."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from statistics import median

from benchmarks.federations import federation_of, operator, rested_time
from benchmarks.harness import duration, show, table
from benchmarks.soak import on_postgres
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.simulation.sites import sample_data

_CLIENTS = 3


@contextmanager
def _federation(postgres: bool) -> Iterator[LocalFederation]:
    with (
        federation_of(list(sample_data(_CLIENTS).values())) as federation,
        on_postgres(federation) if postgres else nullcontext(),
    ):
        federation.start_all()
        yield federation


def _times(federation: LocalFederation, repeats: int) -> list[str]:
    """Of a private job, of an exact one, and of a question about one."""
    jobs = [
        rested_time(federation, repeats, schema=sample_schema(), exact=exact).seconds
        for exact in (False, True)
    ]
    name, calls = operator(federation).jobs()[-1].name, []
    with federation.remote() as remote:
        for _ in range(200):
            began = time.perf_counter()
            remote.get(name)
            calls.append(time.perf_counter() - began)
    return [duration(seconds) for seconds in (*jobs, median(calls))]


def _failover(federation: LocalFederation, fault: signal.Signals) -> float:
    """From the leader's fault to the end of the job that it was running. Everyone dials the
    standby, as a balancer would have them do, and the default lease applies."""

    def await_log(name: str, text: str, times: int) -> None:
        while federation.log(name).count(text) <= times:
            time.sleep(0.05)

    stood_by = {name: federation.log(name).count("standing by") for name in ("aggregator", "other")}
    federation.start("other")
    await_log("other", "standing by", stood_by["other"])
    led = federation.log("other").count("aggregator started")
    federation.kill("aggregator")
    await_log("other", "aggregator started", led)
    federation.start("aggregator")
    await_log("aggregator", "standing by", stood_by["aggregator"])
    federation.wait_for_clients()
    with federation.remote() as remote:
        name, began = remote.submit(JobSpec(sample_schema())).name, 0.0
        for job in remote.watch(name):
            if job.rounds and not began:
                federation.processes["other"].send_signal(fault)
                began = time.time()
    assert job.phase == "succeeded" and job.ended_at > began, job.error
    federation.kill("other")
    return float(job.ended_at - began)


def run(quick: bool = False) -> str:
    repeats = 1 if quick else 3
    with _federation(False) as federation:
        rows = [("SQLite", *_times(federation, repeats))]
    with _federation(True) as federation:
        rows.append(("PostgreSQL", *_times(federation, repeats)))
        (federation.folder / "other.log").touch()
        killed, frozen = (_failover(federation, s) for s in (signal.SIGKILL, signal.SIGSTOP))
    return f"""## The aggregator's database

These are medians for `tsk` jobs on the sample with {_CLIENTS} clients, which have drawn their noise
ahead. PostgreSQL runs on the same machine.

{table(("State in", "Private job", "Exact job", "Reading a job's status"), rows)}

When the leading aggregator is killed in the midst of a private job, its standby ends that job
{duration(killed)} later. When the leader is frozen, that takes {duration(frozen)},
most of which is the lease.
"""


if __name__ == "__main__":
    show(run)
