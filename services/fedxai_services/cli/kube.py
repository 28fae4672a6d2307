"""`fedxai kube`: the commands that the Helm chart's pods run."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedxai_services.cli.pki import Days, Federation, Hosts
from fedxai_services.cli.run import ConfigFile

app = typer.Typer(help="What the Helm chart's pods run.", no_args_is_help=True)


@app.command()
def certificates(
    members: Annotated[list[str], typer.Argument(metavar="SECRET=ROLE/NAME...")],
    release: Annotated[str, typer.Option(help="The CA is kept in the Secret RELEASE-ca.")],
    federation: Federation,
    hosts: Hosts = None,
    days: Days = 90,
) -> None:
    """Make the CA if there is none, and each certificate that is missing or expires soon."""
    from fedxai_security.identity.roster import Identity
    from fedxai_services.config import convert
    from fedxai_services.kube.api import Namespace
    from fedxai_services.kube.certificates import renew

    identities = {}
    for member in members:
        secret, _, who = member.partition("=")
        identities[secret] = convert([federation, *who.split("/")], Identity, Path(member))
    renew(Namespace.of_pod(), release, identities, hosts or (), days)


@app.command()
def submit(name: str, spec: Annotated[str, typer.Argument(help="Its spec, as JSON.")]) -> None:
    """Create a TrainingJob, unless there is one of this name."""
    from fedxai_core.codec import from_json
    from fedxai_services.kube.api import Namespace

    Namespace.of_pod().create_training_job(name, from_json(spec.encode(), dict, "the spec"))


@app.command()
def follow(
    config: ConfigFile,
    out: Path,
    name: Annotated[str, typer.Option("--as", help="The name it is served under.")] = "default",
) -> None:
    """Keep the file OUT equal to the promoted model."""
    from fedxai_services.config import CallerConfig, load
    from fedxai_services.kube import follow

    # A container's first process ignores the signals for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    follow.follow(load(config, CallerConfig), name, out)
