"""Gathers what an auditor is handed: a client's head, or all of a simulation's evidence."""

import shlex
import time
from pathlib import Path

from fedxai_security.audit.verify.bundle import make_head
from fedxai_security.audit.verify.verify import verify
from fedxai_security.durable.files import write_durably
from fedxai_security.identity.roster import Credentials
from fedxai_security.ledger.ledger import read_ledger
from fedxai_services.config import ClientConfig, load
from fedxai_services.network.trust import load_roster
from fedxai_services.report.page import render_report
from fedxai_services.simulation.local import LocalFederation


def signed_head(config: Path) -> bytes:
    settings = load(config, ClientConfig)
    credentials = Credentials(settings.certificate.read_bytes(), settings.key.read_bytes())
    # Dated before it is read, so that it vouches for no moment that it has not seen.
    now = time.time()
    return make_head([entry.data for entry in read_ledger(settings.state)], credentials, now)


def leave_evidence(federation: LocalFederation, out: Path) -> str:
    """Writes `out/audit` and `out/report.html`. Returns the command that verifies the log."""
    # Should anything below fail, an earlier simulation's page must not pass for this one's.
    (out / "report.html").unlink(missing_ok=True)
    heads = {f"{name}.head": signed_head(federation.config(name)) for name in federation.clients}
    with federation.remote("auditor") as remote:
        bundle = remote.audit_bundle()
    public = {name: (federation.folder / name).read_bytes() for name in ("roster.yaml", "ca.crt")}
    folder = out / "audit"
    folder.mkdir(exist_ok=True)
    # An earlier simulation's heads would pass for forgeries, since its CA is gone.
    for stale in folder.glob("*.head"):
        stale.unlink()
    for name, content in {"log.bundle": bundle, **public, **heads}.items():
        (folder / name).write_bytes(content)
    verdict = verify(bundle, [load_roster(folder / "roster.yaml")], heads)
    write_durably(out / "report.html", render_report(bundle, verdict).encode(), 0o644)
    paths = folder / "log.bundle", "--roster", folder / "roster.yaml", "--head", folder
    return f"fedxai audit verify {shlex.join(map(str, paths))}"
