"""`fedxai job promote`, `withdraw` and `prune`: which models are served, and which are kept."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli.run import ConfigFile

if TYPE_CHECKING:
    from fedxai_proto.v1 import fedxai_pb2 as pb
    from fedxai_services.network.remote import Remote

app = typer.Typer()


def _connect(config: Path) -> "Remote":
    from fedxai_services.config import CallerConfig, load
    from fedxai_services.network.remote import Remote

    return Remote(load(config, CallerConfig))


def _print_served(served: "pb.Served") -> None:
    model = f"The model of {served.job}" if served.job else "No model"
    print(f"{model} is now served as {served.model_name}.")


@app.command()
def promote(
    config: ConfigFile,
    job: Annotated[str, typer.Argument(help="A job that has succeeded.")],
    name: Annotated[
        str, typer.Option("--as", help="The name to serve it under. [default: the job's own]")
    ] = "",
) -> None:
    """Serve a job's model in place of the present one."""
    with _connect(config) as remote:
        _print_served(remote.promote(job, name))


@app.command()
def withdraw(
    config: ConfigFile,
    job: Annotated[
        str, typer.Argument(help="Refuse unless it is this job's model that is served.")
    ] = "",
    name: Annotated[str, typer.Option("--as", help="The name it is served under.")] = "default",
) -> None:
    """Stop serving the present model, and go back to the one before it."""
    with _connect(config) as remote:
        _print_served(remote.withdraw(job, name))


@app.command()
def prune(
    config: ConfigFile,
    keep: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the newest stay.")],
) -> None:
    """Delete old model files. Each served model stays, and so does the one before it."""
    with _connect(config) as remote:
        pruned = remote.prune(keep)
    print(f"Deleted the models of {', '.join(pruned)}." if pruned else "No model was deleted.")
