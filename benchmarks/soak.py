"""Many jobs between real processes, with a kill -9 at a random moment of each."""

import random
import sqlite3
import sys
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import yaml

from benchmarks.harness import duration, show, table
from fedxai_core.codec import digest, unpack
from fedxai_core.model.file import decode_model
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.log import Record, Released, read_record
from fedxai_security.ledger.ledger import read_ledger
from fedxai_security.secure_sum.views import View
from fedxai_services import backup
from fedxai_services.config import read_yaml
from fedxai_services.simulation.local import LocalFederation, Settings, free_address

JOBS, SECONDS, SITES = 200, 3600, 3
SPECS = (JobSpec(sample_schema(), exact=True), JobSpec(sample_schema()))


@dataclass
class Outcome:
    """`growth` is in bytes of resident memory over the last third of the jobs."""

    finished: int = 0
    kills: int = 0
    wrong: int = 0
    uncharged: int = 0
    failures: list[str] = field(default_factory=list)
    growth: dict[str, int] = field(default_factory=dict)


def sample_clients(count: int) -> dict[str, Settings]:
    policy = {"allowExact": True, "epsilon": 1000}
    return {
        f"c{site}": {"data": {"sample": {"site": site, "sites": count}}, "policy": policy}
        for site in range(count)
    }


def add_replica(federation: LocalFederation, name: str) -> None:
    """Configures a further aggregator with the same certificate, on an address of its own."""
    settings = read_yaml(federation.config("aggregator"))
    own = {"listen": free_address(), "monitor": None}
    federation.config(name).write_text(yaml.safe_dump(settings | own))
    federation.roles[name] = "aggregator"


def records(federation: LocalFederation) -> list[Record]:
    """The aggregator's log, whichever database holds it."""
    with TemporaryDirectory() as folder:
        backup.take(federation.config("aggregator"), copy := Path(folder, "copy"))
        with closing(sqlite3.connect(copy)) as db:
            rows = db.execute("SELECT data FROM log").fetchall()
    return [read_record(data).link.record for (data,) in rows]


def uncharged_answers(federation: LocalFederation) -> int:
    """Terms of the sums in the aggregator's log for which their client's ledger has no entry."""
    paid = set()
    for name in federation.clients:
        for sealed in read_ledger(federation.folder / "state" / name):
            entry = sealed.link.record
            if entry.account and entry.account.exact:
                paid.add((name, entry.account.terms))
            elif entry.charge:
                paid.add((name, entry.charge.view))
            # A client whose steps have run out takes part in training with zeros, which is free.
            if entry.account and (sgd := entry.account.left.sgd) and not sgd.steps:
                paid.add((name, entry.account.terms))
    uncharged = 0
    for record in records(federation):
        if isinstance(record, Released):
            view = unpack(record.view, View, "the log")
            # What names a noised sum, an exact job and a round of DP-SGD in a ledger.
            names = [digest(record.view)] if view.sensitivity else [view.terms, view.query]
            clients = set(record.cohort) & set(federation.clients)
            uncharged += sum(all((c, n) not in paid for n in names) for c in clients)
    return uncharged


def _is_useless(data: bytes) -> bool:
    """A private model differs each time, so it is held against predicting the mean."""
    rows, _ = sample_table(0, 1).rows(sample_schema())
    return bool(
        np.mean((decode_model(data).predictor.predict(rows.x) - rows.y) ** 2) > rows.y.var()
    )


def _job(
    federation: LocalFederation, spec: JobSpec, victim: str | None = None, delay: float = 0
) -> tuple[bytes, str, bool]:
    """The job's model or its error, and whether the kill came while it ran."""
    with federation.remote() as remote:
        name, hit = remote.submit(spec).name, False
        if victim:
            time.sleep(delay)
            hit = not remote.get(name).HasField("ended_at")
            federation.kill(victim)
            federation.start(victim)
            federation.wait_for_clients(victim if victim in federation.clients else "c0")
    with federation.remote() as remote:
        *_, job = remote.watch(name)
        return (remote.model(name) if job.phase == "succeeded" else b""), job.error, hit


def soak(federation: LocalFederation, jobs: int, seconds: float, seed: int) -> Outcome:
    """The last client is never killed, nor is the aggregator in the last third of the jobs, so
    that their memory has time to grow."""
    chance, outcome, deadline = random.Random(seed), Outcome(), time.monotonic() + seconds
    *mortal, spared = federation.clients
    right, *_ = _job(federation, SPECS[0])
    lengths = []
    for spec in SPECS:
        began = time.monotonic()
        _job(federation, spec)
        lengths.append(time.monotonic() - began)

    def memory() -> dict[str, int]:
        pids = {name: federation.processes[name].pid for name in ("aggregator", spared)}
        return {name: psutil.Process(pid).memory_info().rss for name, pid in pids.items()}

    before = {}
    for number in range(jobs):
        if time.monotonic() > deadline:
            break
        late, kind = 3 * number >= 2 * jobs, chance.randrange(len(SPECS))
        victim = chance.choice(mortal if late else [*mortal, "aggregator", "aggregator"])
        model, error, hit = _job(federation, SPECS[kind], victim, chance.random() * lengths[kind])
        outcome.kills += hit
        if model:
            outcome.finished += 1
            outcome.wrong += model != right if SPECS[kind].exact else _is_useless(model)
        else:
            outcome.failures.append(error)
        if late:
            before = before or memory()
            outcome.growth = {name: size - before[name] for name, size in memory().items()}
    outcome.uncharged = uncharged_answers(federation)
    return outcome


def run(quick: bool = False) -> str:
    jobs, began = 6 if quick else JOBS, time.monotonic()
    clients = sample_clients(SITES)
    with TemporaryDirectory() as folder, LocalFederation(Path(folder), clients) as federation:
        federation.start_all()
        outcome = soak(federation, jobs, SECONDS, seed=0)
    rows = [
        ("Jobs finished", jobs, outcome.finished),
        ("Kills that came before the job had ended", "", outcome.kills),
        ("Wrong models", 0, outcome.wrong),
        ("Uncharged answers", 0, outcome.uncharged),
        *(
            (f"Memory growth of {name}, last third", "", f"{size / 2**20:+.1f} MiB")
            for name, size in outcome.growth.items()
        ),
        ("Time", f"at most {SECONDS} s", duration(time.monotonic() - began)),
    ]
    section = f"""## Soak

`make soak` runs {jobs} `tsk` jobs, exact or private at random, among {SITES} clients, and kills the
aggregator or a client at a random moment of each. An exact model is wrong unless it has the bytes
of an undisturbed job's, and a private one if it is worse than predicting the mean.

{table(("", "Required", "Measured"), rows)}"""
    if outcome.finished < jobs or outcome.wrong or outcome.uncharged:
        sys.exit("\n".join([section, *outcome.failures, "the soak failed"]))
    return section


if __name__ == "__main__":
    show(run)
