"""A running federation of 0.1.0 is upgraded by the steps in CHANGELOG.md, and loses nothing."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from fedxai import Federation, FedxaiError, Unreachable, load_model
from fedxai_core.spec import JobSpec
from fedxai_core.studies import Study
from fedxai_security.ledger.ledger import read_ledger
from tests.services.federations import eventually
from tests.services.membership.parties import fedxai

RELEASE = "508c210"
FOLDERS = "fedxai_core", "proto", "security", "services"
CLIENTS = "north", "south", "west"
SCHEMA = {
    "target": {"name": "stay"},
    "inputs": [
        {"name": "age", "missing": ["999"]},
        {"name": "ward", "levels": ["east", "main"]},
        {"name": "frail"},
    ],
}
SET_UP = """
from pathlib import Path
from fedxai_services.local import LocalFederation
LocalFederation(Path(), {}, dict(monitor=None))
"""


@pytest.fixture
def old_release(tmp_path_factory, tool):
    """The environment in which Python runs 0.1.0."""
    command = [tool("git"), "archive", RELEASE, *FOLDERS]
    archive = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the git history lacks 0.1.0 ({RELEASE}); tests/formats covers what it stored")
    source = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (path := source / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.extractfile(member).read())
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(source / name) for name in FOLDERS)}


def write_files(unit):
    """Writes the rows and the job, and returns each client's settings as 0.1.0 has them."""
    random, persons, clients = np.random.default_rng(0), unit == "person", {}
    for name in CLIENTS:
        age, ward = random.uniform(20, 90, 3000).round(1), random.choice(["east", "main"], 3000)
        # A catalogue offers 0 and 1 as levels, and the job's schema takes them as a number.
        frail = random.integers(2, size=3000)
        stay = (age / 10 + 2 * (ward == "east") + 4 * frail + random.normal(0, 0.3, 3000)).round(2)
        age[::50] = 999
        rows = pd.DataFrame({"age": age, "ward": ward, "frail": frail, "stay": stay})
        data, policy = {"file": f"{name}.csv"}, {"epsilon": 8 if name == "north" else 10}
        if persons:
            rows["patient"] = np.arange(3000) // 2
            policy |= {"personColumn": "patient", "maxRowsPerPerson": 2}
        if name == "south":
            data["read"] = {"separator": ";", "decimal": ","}
        dialect = {"sep": ";", "decimal": ","} if name == "south" else {}
        encoding = "utf-16" if name == "west" else "utf-8"
        rows.to_csv(data["file"], index=False, encoding=encoding, **dialect)
        clients[name] = {"data": data, "policy": policy}
    job = {"schema": SCHEMA} | ({"rowsPerPerson": 2} if persons else {})
    Path("job.yaml").write_text(yaml.safe_dump(job))
    return clients


class Services(ExitStack):
    """The parties' processes, each of either release."""

    def __init__(self):
        super().__init__()
        self.running = {}

    def start(self, name, environment=None):
        role = "aggregator" if name == "aggregator" else "client"
        command = [sys.executable, "-m", "fedxai_services", role, "--config", f"{name}.yaml"]
        log = self.enter_context(Path(f"{name}.log").open("ab"))  # noqa: SIM115
        process = subprocess.Popen(command, env=environment, stderr=log)
        self.running[name] = self.enter_context(process)
        self.callback(process.kill)

    def stop(self, name):
        self.running[name].terminate()
        assert self.running.pop(name).wait(60) == 0

    def await_clients(self, *names):
        def joined():
            for name, process in self.running.items():
                assert process.poll() is None, Path(f"{name}.log").read_text()
            try:
                return {c.name for c in Federation("operator.yaml").clients() if c.connected}
            except Unreachable:
                return None

        eventually(lambda: joined() == set(names))


def give_catalogue(name):
    """The client does not start without one, and its error has the command that drafts it."""
    config = yaml.safe_load((path := Path(f"{name}.yaml")).read_text())
    if name == "west":
        fedxai("data", "convert", "west.csv", "--out", "rows.csv")
        config["data"]["file"] = "rows.csv"
        path.write_text(yaml.safe_dump(config))
    with pytest.raises(FedxaiError, match="catalogue") as refusal:
        fedxai("client", "--config", f"{name}.yaml")
    command = re.search("`fedxai (data check .*?)`", str(refusal.value))[1]
    fedxai(*shlex.split(command), *["--each-row-is-a-person"] * ("--person-column" not in command))
    Path("catalogue.yaml").rename(f"{name}.catalogue.yaml")
    config["data"] = {"file": config["data"]["file"], "catalogue": f"{name}.catalogue.yaml"}
    for key in ("personColumn", "maxRowsPerPerson"):
        config["policy"].pop(key, None)
    path.write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("unit", ["row", "person"])
def test_budgets_jobs_models_and_log_outlast_the_upgrade(tmp_path, monkeypatch, old_release, unit):
    def old(words, check=True):
        command = [sys.executable, "-m", "fedxai_services", *words.split()]
        done = subprocess.run(command, env=old_release, capture_output=True, text=True)
        assert (done.returncode == 0) == check, done.stderr
        return done.stdout

    def new(words):
        return fedxai(*words.split())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDXAI_CONFIG", "operator.yaml")
    old_release |= {"FEDXAI_CONFIG": "operator.yaml"}
    subprocess.run(
        [sys.executable, "-c", SET_UP.format(write_files(unit))], env=old_release, check=True
    )
    parties, federation = ["aggregator", *CLIENTS], Federation("operator.yaml", progress=False)

    with Services() as services:
        for name in parties:
            services.start(name, old_release)
        services.await_clients(*CLIENTS)
        old("job submit job.yaml --name first --wait")
        old("job submit job.yaml --name refused --exact --wait", check=False)
        old("job submit job.yaml --name second --epsilon 2 --wait")
        old("job model first --out first.json")
        Path("before.csv").write_text(old("predict first.json north.csv"))
        jobs, clients = (json.loads(old(f"job {what} --json")) for what in ("list", "clients"))
        bundle = federation.audit_bundle()
        receipts = {name: [e.data for e in read_ledger(Path("state", name))] for name in CLIENTS}

        # Back up, and upgrade the aggregator, which turns the old clients away.
        for name in ("aggregator", "west"):
            old(f"backup {name}.backup --config {name}.yaml")
        services.stop("aggregator")
        services.start("aggregator")
        eventually(lambda: "protocol" in Path("north.log").read_text())
        services.await_clients()
        # Then each client.
        for name in CLIENTS:
            services.stop(name)
            give_catalogue(name)
            services.start(name)
        services.await_clients(*CLIENTS)

        assert [job["phase"] for job in jobs] == ["succeeded", "failed", "succeeded"]
        for before, now in zip(jobs, json.loads(new("job list --json")), strict=True):
            assert now["unit"] == before.pop("unit") or now["phase"] == "failed"
            assert now.get("holdoutRmse") == pytest.approx(before.pop("holdoutRmse", None))
            assert now.items() >= before.items()
        for before, now in zip(clients, federation.clients(), strict=True):
            budget = before["budget"]
            assert (now.budget.epsilon, now.budget.unit) == (budget["epsilon"], unit)
            assert now.budget.epsilon_spent == pytest.approx(budget["epsilonSpent"])
            # A tenth of delta is now set aside, which makes the budget a little smaller.
            assert 0.1 < budget["shareUsed"] <= now.budget.share_used < 1.02 * budget["shareUsed"]
        assert federation.result("first") == Path("first.json").read_bytes()
        assert federation.served().job == "second"
        predicted = load_model("first.json").predict(pd.read_csv("north.csv"))
        assert predicted == pytest.approx(pd.read_csv("before.csv")["prediction"], rel=1e-4)

        # The command refuses to evaluate an old model, and so does the aggregator.
        with pytest.raises(FedxaiError, match="or is of fedxai"):
            federation.evaluate("first")
        with pytest.raises(FedxaiError, match="holdout: it is of fedxai"):
            federation.run(JobSpec(load_model("first.json").schema, study=Study(("first",))))

        # An old job's name still spends nothing, and its file still runs.
        spent = federation.clients()
        new("job submit job.yaml --name first --wait")
        assert federation.clients() == spent
        new("job submit job.yaml --name third --wait")
        assert federation.served().job == "second"
        new("job promote third")
        assert federation.served().job == "third"
        assert federation.model("third").headline.value < 1.5
        for before, now in zip(spent, federation.clients(), strict=True):
            assert now.budget.share_used > before.budget.share_used + 0.05

        for name in CLIENTS:
            entries = [entry.data for entry in read_ledger(Path("state", name))]
            assert entries[: len(receipts[name])] == receipts[name]
            new(f"ledger export --config {name}.yaml --out {name}.head")
        new("audit export --out log.bundle")
        verify = "audit verify --roster roster.yaml --json --model first.json"
        answer = json.loads(new(f"{verify} log.bundle --head ."))
        assert (answer["fault"], answer["modelOf"]) == (None, "first")
        names = [job["name"] for job in answer["verdict"]["jobs"]]
        assert names == ["first", "refused", "second", "third"]
        Path("old.bundle").write_bytes(bundle)
        assert json.loads(new(f"{verify} old.bundle"))["fault"] is None

        # The backups of 0.1.0 still restore, and the anchor keeps the later charges.
        used = federation.clients()[-1].budget.share_used
        for name in ("west", "aggregator"):
            services.stop(name)
            new(f"restore {name}.backup --config {name}.yaml")
        services.start("aggregator")
        services.start("west")
        services.await_clients(*CLIENTS)
        assert [job.name for job in federation.jobs()] == names[:3]
        assert json.loads(new("ledger show --json --config west.yaml"))["shareUsed"] == used
