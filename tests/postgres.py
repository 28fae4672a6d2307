"""A real PostgreSQL server on loopback, in a folder that goes with it."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


class Server:
    def __init__(self, tool):
        # Debian keeps the server's programs off the path.
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        self._bin = Path(debian[-1] if debian else tool("pg_ctl")).parent
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self.password = secrets.token_hex(8)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        (self._folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(self._folder, self._user)
        options = "--username=fedxai --pwfile=password --auth=scram-sha-256 --encoding=UTF8"
        self._run("initdb", *options.split(), "--no-sync", "data")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._bin / program, *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, capture_output=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "-D", "data", "-m", "immediate")

    def url(self, name, user="fedxai"):
        return f"postgresql://{user}:{self.password}@127.0.0.1:{self.port}/{name}"

    def database(self, superuser=True):
        """A new database's URL. Managed servers give no `superuser`, only the database's owner."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE USER {name} PASSWORD '{self.password}'")
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        return self.url(name, "fedxai" if superuser else name)
