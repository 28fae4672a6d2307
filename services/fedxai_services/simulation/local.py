"""A whole federation on this machine: the real services, over mTLS on loopback."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import yaml

from fedxai_core.errors import FedxaiError
from fedxai_security.durable.files import write_durably
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Identity, Role
from fedxai_services.config import CallerConfig, load
from fedxai_services.network.remote import Remote

FEDERATION = "local"
_MOST_PROCESSES = 12
_START_SECONDS = 300

Settings = Mapping[str, Any]


def free_address() -> str:
    """A closed connection is left on the port, so for a minute the kernel gives it to nobody else.
    A server that names the port can still have it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        with socket.create_connection((host, port)):
            listener.accept()[0].close()
    return f"{host}:{port}"


class LocalFederation:
    """Writes a throwaway CA and each party's `NAME.yaml` into `folder`.

    `clients` and `aggregator` hold settings that go into those files. There is also an
    "operator" and an "auditor". Leaving the `with` block ends every process.
    """

    def __init__(
        self, folder: Path, clients: Mapping[str, Settings], aggregator: Settings | None = None
    ) -> None:
        self.folder, self.clients = folder, list(clients)
        self.address, self.monitor = free_address(), free_address()
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.ca = pki.new_ca()
        (folder / "ca.crt").write_bytes(self.ca.public)
        self.roles: dict[str, Role] = {"aggregator": "aggregator"}
        self.roles |= {"operator": "operator", "auditor": "auditor"}
        self.roles |= dict.fromkeys(clients, "client")
        self.write_roster()
        own = {"listen": self.address, "monitor": self.monitor, "state": "state/aggregator"}
        self._add("aggregator", own | dict(aggregator or {}))
        for name in ("operator", "auditor"):
            self._add(name, {"aggregator": self.address})
        for name, settings in clients.items():
            places = {"state": f"state/{name}", "anchor": {"file": f"anchors/{name}"}}
            self._add(name, {"aggregator": self.address, "monitor": None, **places, **settings})

    def write_roster(self) -> None:
        members = [{"name": n, "role": role, "ca": "ca.crt"} for n, role in self.roles.items()]
        roster = yaml.safe_dump({"federation": FEDERATION, "members": members})
        write_durably(self.folder / "roster.yaml", roster.encode())

    def issue(self, name: str, days: float = pki.CERTIFICATE_DAYS) -> None:
        role = self.roles[name]
        hosts = ["localhost", "127.0.0.1"] if role == "aggregator" else []
        pair = pki.issue(self.ca, Identity(FEDERATION, role, name), hosts, days)
        (self.folder / f"{name}.key").write_bytes(pair.key)
        (self.folder / f"{name}.crt").write_bytes(pair.public)

    def _add(self, name: str, settings: Settings) -> None:
        self.issue(name)
        files = {"certificate": f"{name}.crt", "key": f"{name}.key", "roster": "roster.yaml"}
        self.config(name).write_text(yaml.safe_dump(files | dict(settings)))

    def config(self, name: str) -> Path:
        return self.folder / f"{name}.yaml"

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def start(self, *names: str) -> None:
        """Starts one process, for the aggregator or for one or more clients."""
        module = [sys.executable, "-P", "-m", "fedxai_services.processes"]
        # The processes already fill the cores.
        settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with (self.folder / f"{names[0]}.log").open("ab") as log:
            self.processes[names[0]] = subprocess.Popen(
                [*module, self.roles[names[0]], *(self.config(name) for name in names)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | settings,
                start_new_session=True,
            )

    def start_all(self, processes: int = _MOST_PROCESSES) -> None:
        """Returns once every client has joined. They share at most that many `processes`."""
        self.start("aggregator")
        processes = min(processes, len(self.clients), _MOST_PROCESSES)
        for first in range(processes):
            self.start(*self.clients[first::processes])
        self.wait_for_clients()

    def wait_for_clients(self, *names: str) -> None:
        deadline, problem = time.monotonic() + _START_SECONDS, ""
        while time.monotonic() < deadline:
            self.check_alive()
            try:
                with self.remote() as remote:
                    joined = {c.name for c in remote.describe().clients if c.connected}
                if not (missing := set(names or self.clients) - joined):
                    return
                problem = f"{', '.join(sorted(missing))} did not join"
            except FedxaiError as error:
                problem = str(error)
            time.sleep(0.05)
        raise FedxaiError(f"the federation did not start within {_START_SECONDS} s: {problem}")

    def check_alive(self) -> None:
        for name, process in list(self.processes.items()):
            if process.poll() is not None:
                last = "\n".join(self.log(name).splitlines()[-3:])
                raise FedxaiError(f"{name} ended with status {process.returncode}:\n{last}")

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        with suppress(BrokenPipeError):
            process.communicate()

    def remote(self, name: str = "operator") -> Remote:
        return Remote(load(self.config(name), CallerConfig))

    def metrics(self, address: str | None = None) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address or self.monitor}/metrics", timeout=30) as page:
            text: str = page.read().decode()
        return text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.kill()
        for name in list(self.processes):
            self.kill(name)
