"""Puts the commands together, and turns errors into messages."""

import os
import sys
from typing import Annotated

import typer

from fedxai_services.cli import (
    audit,
    backup,
    data,
    doctor,
    explain,
    export,
    job,
    join,
    kube,
    ledger,
    pki,
    predict,
    roster,
    run,
    serve,
    simulate,
)

app = typer.Typer(
    help="Train one readable model across organisations that cannot pool their rows.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # A traceback with local variables could show rows or keys.
    pretty_exceptions_enable=False,
)
app.command()(simulate.simulate)
app.command()(predict.predict)
app.command()(explain.explain)
app.command()(export.export)
app.command()(serve.serve)
app.command()(join.init)
app.command()(join.join)
app.command()(join.renew)
app.command()(run.aggregator)
app.command()(run.client)
app.command()(doctor.doctor)
app.command()(backup.backup)
app.command()(backup.restore)
app.add_typer(audit.app, name="audit")
app.add_typer(data.app, name="data")
app.add_typer(job.app, name="job")
app.add_typer(kube.app, name="kube")
app.add_typer(ledger.app, name="ledger")
app.add_typer(pki.app, name="pki")
app.add_typer(roster.app, name="roster")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fedxai {version('fedxai')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Names in arguments and files may have accents, which only UTF-8 mode can then take.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONUTF8": "1"})
    # The output may be a query or a table, in which no character may be replaced.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="fedxai")
    except (ValueError, OSError) as error:
        from fedxai_core.errors import FedxaiError
        from fedxai_core.formats import safe

        if not isinstance(error, FedxaiError | OSError):
            raise
        # A message may quote a file or an answer from another party.
        print("error:", "\n".join(map(safe, str(error).split("\n"))), file=sys.stderr)
        sys.exit(1)
