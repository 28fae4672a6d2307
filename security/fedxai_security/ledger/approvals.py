"""Jobs that wait for the owner's approval, as files beside the ledger.

The client writes a request, and the owner's command writes a grant. An approval is named by the
digest of the job's terms and the site's catalogue, and each grant admits one job.
"""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import digest, pack, unpack
from fedxai_core.errors import require
from fedxai_security.durable.files import write_durably
from fedxai_security.secure_sum.views import Terms


def approval_name(terms: Terms, catalogue: bytes) -> str:
    """It leaves out the job's name, nonce and clients, so that a dry run can ask ahead."""
    return digest(pack([replace(terms, job="any", nonce=b"", clients=()), catalogue])).hex()[:32]


class Approvals:
    """`state` is the folder that holds the ledger."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "approvals"

    def _requests(self) -> list[Path]:
        return sorted(self._folder.glob("*.request"), key=lambda path: path.stat().st_mtime)

    def request(self, name: str, terms: Terms) -> None:
        if not (path := self._folder / f"{name}.request").exists():
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for old in self._requests()[: 1 - limits.QUEUED_JOBS]:
                old.unlink()
            write_durably(path, pack(terms))

    def waiting(self) -> dict[str, Terms]:
        """Oldest first."""
        return {p.stem: unpack(p.read_bytes(), Terms, str(p)) for p in self._requests()}

    def approve(self, name: str) -> None:
        request = self._folder / f"{name}.request"
        known = re.fullmatch("[0-9a-f]{32}", name) and request.exists()
        require(known, f"no job waits under {name!r}: `fedxai ledger pending` lists those that do")
        write_durably(request.with_suffix(".grant"), os.urandom(16))
        request.unlink()

    def grant(self, name: str) -> bytes | None:
        """A value that differs each time the owner approves."""
        path = self._folder / f"{name}.grant"
        return path.read_bytes() if path.exists() else None
