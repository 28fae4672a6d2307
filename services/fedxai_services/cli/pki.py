"""`fedxai pki`: a CA, keys, requests and certificates, as PEM files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

app = typer.Typer(help="Make a CA, keys and certificates.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The member's name on the roster.")]
Federation = Annotated[str, typer.Option(help="The federation's name.")]
Role = Annotated[
    Literal["aggregator", "client", "operator", "auditor"], typer.Option(help="The member's role.")
]
Hosts = Annotated[
    list[str] | None,
    typer.Option("--host", help="A name or address at which the aggregator is dialled."),
]
CaFolder = Annotated[Path, typer.Option("--ca", help="The folder with ca.crt and ca.key.")]
Folder = Annotated[Path, typer.Option("--out", help="The folder to write to.")]
Days = Annotated[float, typer.Option(help="How long it is valid.")]


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    from fedxai_core.errors import require
    from fedxai_security.durable.files import write_durably

    for name in files:
        taken = name.endswith(".key") and (folder / name).exists()
        require(not taken, f"{folder / name} exists, and a key is never overwritten")
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        write_durably(folder / name, data, 0o600 if name.endswith(".key") else 0o644)
        print(f"Wrote {folder / name}")


@app.command()
def ca(out: Folder = Path(), days: Days = 3650) -> None:
    """Make a CA: ca.crt for rosters, and ca.key to keep away from the aggregator."""
    from fedxai_security.identity import pki

    pair = pki.new_ca(days)
    _write(out, {"ca.key": pair.key, "ca.crt": pair.public})


@app.command()
def request(
    name: Name,
    federation: Federation,
    role: Role = "client",
    hosts: Hosts = None,
    out: Folder = Path(),
) -> None:
    """Make NAME.key, which stays here, and NAME.csr for the CA to sign."""
    from fedxai_security.identity import pki
    from fedxai_security.identity.roster import Identity

    pair = pki.new_request(Identity(federation, role, name), hosts or ())
    _write(out, {f"{name}.key": pair.key, f"{name}.csr": pair.public})


@app.command()
def sign(
    name: Name,
    federation: Federation,
    csr: Annotated[Path | None, typer.Option(help="The request. [default: NAME.csr]")] = None,
    role: Role = "client",
    hosts: Hosts = None,
    ca: CaFolder = Path(),
    out: Folder = Path(),
    days: Days = 90,
) -> None:
    """Sign a request as NAME.crt, if it is for this name and role. Sign it again to renew."""
    from fedxai_security.identity import pki
    from fedxai_security.identity.roster import Identity

    issuer = pki.Pair((ca / "ca.crt").read_bytes(), (ca / "ca.key").read_bytes())
    pem = (csr or Path(f"{name}.csr")).read_bytes()
    identity = Identity(federation, role, name)
    _write(out, {f"{name}.crt": pki.sign_request(issuer, pem, identity, hosts or (), days)})


@app.command()
def issue(
    name: Name,
    federation: Federation,
    role: Role = "client",
    hosts: Hosts = None,
    ca: CaFolder = Path(),
    out: Folder = Path(),
    days: Days = 90,
) -> None:
    """`request` and `sign` in one step, for whoever holds the CA's key too."""
    request(name, federation, role, hosts, out)
    sign(name, federation, out / f"{name}.csr", role, hosts, ca, out, days)


@app.command()
def show(certificate: Path) -> None:
    """Say whom a certificate is for, and until when."""
    from cryptography import x509

    from fedxai_core.errors import FedxaiError
    from fedxai_core.formats import safe

    try:
        chain = x509.load_pem_x509_certificates(certificate.read_bytes())
    except ValueError:
        raise FedxaiError(f"{certificate} is not a PEM certificate") from None
    for link in chain:
        lists = [
            e.value for e in link.extensions if isinstance(e.value, x509.SubjectAlternativeName)
        ]
        names = [str(name.value) for names in lists for name in names]
        print(safe(f"For      {', '.join(names) or link.subject.rfc4514_string()}"))
        print(safe(f"From     {link.issuer.rfc4514_string()}"))
        print(f"Expires  {link.not_valid_after_utc:%F %R} UTC")
