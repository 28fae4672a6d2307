"""How long `audit verify` and the report take, on the logs of real federations."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import show
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema
from fedxai_security.audit.verify.bundle import read_bundle
from fedxai_security.identity.roster import check_signature
from fedxai_services.report.evidence import leave_evidence
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.simulation.sites import sample_data


def _evidence(folder: Path, clients: int, jobs: int) -> Path:
    members = {name: {"data": data} for name, data in sample_data(clients).items()}
    with LocalFederation(folder, members) as federation:
        federation.start_all()
        with federation.remote() as remote:
            for _ in range(jobs):
                *_, job = remote.watch(remote.submit(JobSpec(sample_schema())).name)
                assert job.phase == "succeeded", job.error
        leave_evidence(federation, folder)
    return folder / "audit"


def _seconds(*words: object) -> float:
    """The CPU time of the whole command: the best of three."""

    def once() -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "fedxai_services", "audit", *map(str, words)]
        subprocess.run(command, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return min(once() for _ in range(3))


def _row(clients: int, jobs: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = _evidence(Path(scratch), clients, jobs)
        data = (folder / "log.bundle").read_bytes()
        given = folder / "log.bundle", "--roster", folder / "roster.yaml", "--head", folder
        verify, report = _seconds("verify", *given), _seconds("report", *given, "--out", "-")
    bundle, began = read_bundle(data), time.process_time()
    signatures = len(bundle.contents.log) + len(bundle.contents.receipts) + clients + 1
    for _ in range(1000):
        check_signature(bundle.seal, "head")
    floor = (time.process_time() - began) / 1000 * signatures
    return (
        f"| {clients} | {jobs} | {signatures:,} | {len(data) / 1e6:.1f} MB | {floor:.2f} s "
        f"| {verify:.2f} s | {report:.2f} s |"
    )


def run(quick: bool = False) -> str:
    return "\n".join(
        [
            "## Verifying the log, and the report",
            "",
            "Default private jobs on the sample, verified with every client's head. Times are the "
            "CPU time of the whole command, start-up included; the report verifies too. The floor "
            "is what checking the ECDSA signatures alone takes.",
            "",
            "| Clients | Jobs | Signatures | Bundle | Floor | `audit verify` | `audit report` |",
            "|---|---|---|---|---|---|---|",
            _row(5, 1),
            _row(10, 3) if quick else _row(30, 8),
        ]
    )


if __name__ == "__main__":
    show(run)
