"""Many jobs between real processes, with a kill -9 at a random moment of each."""

import random
import shutil
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import yaml

from benchmarks.harness import show, table
from fedxai_core.codec import digest, unpack
from fedxai_core.model.file import decode_model
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.log import Record, Released, read_record
from fedxai_security.audit.verify.verify import verify
from fedxai_security.ledger.ledger import read_ledger
from fedxai_security.secure_sum.views import View
from fedxai_services import backup
from fedxai_services.config import read_yaml
from fedxai_services.network.trust import load_roster
from fedxai_services.simulation.local import LocalFederation, Settings, free_address
from tests.postgres import Server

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


@contextmanager
def on_postgres(federation: LocalFederation) -> Iterator[None]:
    """Configures the aggregator and a replica "other" on a new server. Nothing is started yet."""
    with Server(shutil.which) as server:
        (federation.folder / "url").write_text(server.database(superuser=False))
        path = federation.config("aggregator")
        settings = read_yaml(path) | {"state": None, "database": {"urlFile": "url"}}
        path.write_text(yaml.safe_dump(settings))
        add_replica(federation, "other")
        yield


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
    """The last client is never killed, nor is an aggregator in the last third of the jobs, so
    that their memory has time to grow."""
    chance, outcome, deadline = random.Random(seed), Outcome(), time.monotonic() + seconds
    *mortal, spared = federation.clients
    replicas = [name for name, role in federation.roles.items() if role == "aggregator"]
    right, *_ = _job(federation, SPECS[0])
    lengths = []
    for spec in SPECS:
        began = time.monotonic()
        _job(federation, spec)
        lengths.append(time.monotonic() - began)

    def memory() -> dict[str, int]:
        def resident(name: str) -> int:
            return psutil.Process(federation.processes[name].pid).memory_info().rss

        return {"the aggregators": sum(map(resident, replicas)), "a client": resident(spared)}

    before = {}
    for number in range(jobs):
        if time.monotonic() > deadline:
            break
        late, kind = 3 * number >= 2 * jobs, chance.randrange(len(SPECS))
        victim = chance.choice(mortal if late else [*mortal, replicas[0], replicas[-1]])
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


def _soaked(jobs: int, postgres: bool) -> Outcome:
    with TemporaryDirectory() as folder:
        federation = LocalFederation(Path(folder), sample_clients(SITES))
        with on_postgres(federation) if postgres else nullcontext(), federation:
            if postgres:
                federation.start("other")
            federation.start_all()
            outcome = soak(federation, jobs, SECONDS, seed=0)
            with federation.remote() as remote:
                verify(remote.audit_bundle(), [load_roster(federation.folder / "roster.yaml")], {})
            return outcome


def run(quick: bool = False) -> str:
    jobs = 6 if quick else JOBS
    found = {"SQLite": _soaked(jobs, False), "PostgreSQL": _soaked(jobs, True)}
    outcomes = found.values()
    rows = [
        ("Jobs finished", *(o.finished for o in outcomes)),
        ("Kills that came before the job had ended", *(o.kills for o in outcomes)),
        ("Wrong models", *(o.wrong for o in outcomes)),
        ("Uncharged answers", *(o.uncharged for o in outcomes)),
        *(
            (f"Memory growth of {name}", *(f"{o.growth[name] / 2**20:+.1f} MiB" for o in outcomes))
            for name in found["SQLite"].growth
        ),
    ]
    section = f"""## Soak

`make soak` runs {jobs} `tsk` jobs on each database, exact or private at random, among {SITES}
clients. It kills an aggregator or a client at a random moment of each, and then verifies the log.
PostgreSQL has two aggregators. An exact model is wrong unless it has the bytes of an undisturbed
job's, and a private one if it is worse than predicting the mean. Memory is compared over the last
third of the jobs.

{table(("", *found), rows)}"""
    if any(o.finished < jobs or o.wrong or o.uncharged for o in outcomes):
        sys.exit(
            "\n".join([section, *(f for o in outcomes for f in o.failures), "the soak failed"])
        )
    return section


if __name__ == "__main__":
    show(run)
