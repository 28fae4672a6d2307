"""A federation of real processes that can be given faults, and what must hold after any."""

import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import yaml

from benchmarks.soak import uncharged_answers
from fedxai_core.codec import digest, unpack
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import decode_model
from fedxai_security.audit.verify.verify import verify
from fedxai_security.ledger.ledger import read_ledger
from fedxai_security.secure_sum.views import View
from fedxai_services.network.trust import load_roster
from fedxai_services.simulation.local import LocalFederation
from tests.security.harness import some_rows
from tests.services.federations import eventually, site_of

ANSWER = "fedxai_security.gate:Gate.answer"
PREPARE = "fedxai_security.gate:Gate._compute"
RELEASE = "fedxai_services.storage.store:Store.release"
POLICY = {"allowExact": True, "epsilon": 1000, "maxJobEpsilon": 10}

# Long enough for a loaded machine. No test waits this long unless it fails.
SECONDS = 240


class Launcher:
    def __init__(self, *imports):
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.faults.launcher", *imports],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._lock = threading.Lock()

    def launch(self, *request):
        with self._lock:
            line = json.dumps(request, default=str)
            print(line, file=self._process.stdin, flush=True)
            return Child(int(self._process.stdout.readline()))

    def close(self):
        self._process.communicate()


class Child:
    """As much of `Popen` as `LocalFederation` uses."""

    returncode = "unknown"

    def __init__(self, pid):
        self.pid, self.process = pid, None
        with suppress(psutil.NoSuchProcess):
            self.process = psutil.Process(pid)

    def poll(self):
        with suppress(psutil.NoSuchProcess):
            # Its locks and ports are free once its last thread has ended.
            if self.process and self.process.is_running():
                ended = self.process.status() == psutil.STATUS_ZOMBIE
                if not ended or self.process.num_threads() > 1:
                    return None
        return self.returncode

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            if self.process:
                self.process.kill()

    def communicate(self):
        eventually(self.poll, SECONDS)


def write_rows(path, rows):
    np.savetxt(path, np.c_[rows.x, rows.y], delimiter=",", header="a,b,y", comments="")


def error_of(data):
    """The part of the variance that a model file leaves unexplained."""
    test = some_rows(1000, 1000)
    return np.mean((decode_model(data).predictor.predict(test.x) - test.y) ** 2) / test.y.var()


class Rig(LocalFederation):
    """`faults[name]` go into that party's next process, and into no later one."""

    def __init__(self, launcher, folder, clients=3, rows=600, **aggregator):
        if isinstance(clients, int):
            sites = {f"c{n}": site_of(folder, f"c{n}", some_rows(rows, n)) for n in range(clients)}
            clients = {name: {"data": data, "policy": POLICY} for name, data in sites.items()}
        super().__init__(folder, clients, aggregator)
        self._launcher, self.faults, self.deaths = launcher, {}, []

    def configure(self, name, **settings):
        path = self.config(name)
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | settings))

    def start(self, *names):
        for name in names:
            role, faults = self.roles.get(name, "client"), self.faults.pop(name, [])
            if role == "client":
                faults = [("witness", self.folder / f"{name}.answers"), *faults]
            log = self.folder / f"{name}.log"
            self.processes[name] = self._launcher.launch(role, self.config(name), log, faults)

    def start_all(self):
        self.start("aggregator")
        eventually(lambda: "aggregator started" in self.log("aggregator"), SECONDS)
        self.start(*self.clients)
        self.wait_for_clients()

    def restart(self, name, *faults):
        if name in self.processes:
            self.kill(name)
        self.faults[name] = faults
        self.start(name)

    def settle(self):
        """Waits for the last job's close, which a client that was away hears when it returns."""
        self.wait_for_clients()
        for name in self.clients:
            eventually(lambda name=name: self.entries(name)[-1].kind == "close", SECONDS)

    def log(self, name):
        return super().log(name) if (self.folder / f"{name}.log").exists() else ""

    def logs(self, name, text, times=1):
        eventually(lambda: self.log(name).count(text) >= times, SECONDS)

    @contextmanager
    def supervised(self, faults=lambda name: ()):
        """Starts again whatever dies, as Kubernetes would."""
        done = threading.Event()

        def supervise():
            while not done.wait(0.02):
                for name in [name for name, child in self.processes.items() if child.poll()]:
                    self.deaths.append(name)
                    self.restart(name, *faults(name))

        thread = threading.Thread(target=supervise)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @contextmanager
    def held(self, party, spec, target=ANSWER, nth=4):
        """Submits "job", and keeps it waiting at that call of the party's during the block."""
        flag = self.folder / "held"
        self.kill(party)
        joined = self.log(party).count('"joined"')
        self.restart(party, ("hold", target, nth, flag))
        self.logs(party, '"joined"', joined + 1)
        self.submit(spec)
        eventually(flag.exists, SECONDS)
        try:
            yield
        finally:
            flag.unlink()

    def insist(self, call):
        """Calls the aggregator until it is up for long enough to answer."""
        found = []

        def attempt():
            try:
                with self.remote() as remote:
                    found.append(call(remote))
            except FedxaiError as error:
                if "cannot reach" not in str(error):
                    raise
            return found

        return eventually(attempt, SECONDS)[0]

    def submit(self, spec, name="job"):
        return self.insist(lambda remote: remote.submit(spec, name))

    def job(self, name="job"):
        return self.insist(lambda remote: remote.get(name))

    def ended(self, name="job"):
        return self.insist(lambda remote: list(remote.watch(name))[-1])

    def model(self, name="job"):
        job = self.ended(name)
        assert job.phase == "succeeded", job.error
        return self.insist(lambda remote: remote.model(name))

    def failure(self, name="job"):
        job = self.ended(name)
        assert job.phase == "failed"
        return job.error

    def train(self, spec, name="job"):
        self.submit(spec, name)
        return self.model(name)

    def entries(self, name):
        return [sealed.link.record for sealed in read_ledger(self.folder / "state" / name)]

    def stored(self, query, *values):
        with closing(sqlite3.connect(self.folder / "state/aggregator/aggregator.db")) as db, db:
            return db.execute(query, values).fetchall()

    def flip_a_bit(self, table, column):
        ((number, data),) = self.stored(f"SELECT rowid, {column} FROM {table} LIMIT 1")
        update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
        self.stored(update, data[:5] + bytes([data[5] ^ 1]) + data[6:], number)

    def audit(self):
        """An auditor must find nothing wrong with what a fault has left behind."""
        bundle = self.insist(lambda remote: remote.audit_bundle())
        return verify(bundle, [load_roster(self.folder / "roster.yaml")], {})

    def check_books(self):
        """No mask hid two answers, each noised answer was paid for, and no charge was undone."""
        assert uncharged_answers(self) == 0
        for name in self.clients:
            entries = self.entries(name)
            assert all(a.standing.spent <= b.standing.spent for a, b in pairwise(entries))
            for account in (entry.account for entry in entries):
                if account and account.limit:
                    assert account.used.epsilon(1e-6) <= account.limit.epsilon(1e-6)
            charged = {entry.charge.view for entry in entries if entry.charge}
            answers, path = {}, self.folder / f"{name}.answers"
            for line in path.read_text().splitlines() if path.exists() else ():
                key, view, words = map(bytes.fromhex, json.loads(line))
                assert answers.setdefault((key, view), words) == words
                assert not unpack(view, View, "a view").sensitivity or digest(view) in charged
