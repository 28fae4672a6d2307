"""Where a ledger's newest entry is kept, so that an old copy of the ledger gives itself away."""

import fcntl
from pathlib import Path
from typing import Protocol

from fedxai_core.errors import require
from fedxai_security.durable.files import write_durably


class Anchor(Protocol):
    """A place outside the ledger's volume that holds its newest entry.

    `write` raises if someone else has written since the last `read` or `write`. Otherwise two
    live copies of a ledger could each answer, with only one of the charges remembered.
    """

    def read(self) -> bytes | None: ...

    def write(self, entry: bytes) -> None: ...


class FileAnchor:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = path
        self._seen: bytes | None = None

    def read(self) -> bytes | None:
        self._seen = self._path.read_bytes() if self._path.exists() else None
        return self._seen

    def write(self, entry: bytes) -> None:
        with Path(f"{self._path}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            require(self._seen == self.read(), "another copy of this ledger is in use")
            write_durably(self._path, entry)
            self._seen = entry
