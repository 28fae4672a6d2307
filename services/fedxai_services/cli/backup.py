"""`fedxai backup` and `fedxai restore`."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from fedxai_services.cli.run import ConfigFile

_STREAM = Path("-")


def backup(
    file: Annotated[Path, typer.Argument(help="Where to write it; - for standard output.")],
    config: ConfigFile,
    keep: Annotated[
        int | None,
        typer.Option(min=1, help="FILE is a folder: add a dated backup, and keep this many."),
    ] = None,
) -> None:
    """Copy the aggregator's state or a client's ledger, also while it runs."""
    from fedxai_core.errors import require
    from fedxai_services.backup import take, take_in_turn

    if file == _STREAM:
        require(not keep, "--keep needs a folder")
        require(not sys.stdout.isatty(), "a backup is binary: redirect it to a file")
        with TemporaryDirectory() as folder:
            take(config, copy := Path(folder, "backup"))
            with copy.open("rb") as source:
                shutil.copyfileobj(source, sys.stdout.buffer)
    elif keep:
        print(f"Wrote {take_in_turn(config, file, keep)}")
    else:
        require(not file.exists(), f"{file} exists, and a backup is never overwritten")
        require(file.parent.is_dir(), f"there is no folder {file.parent}")
        take(config, file)
        print(f"Wrote {file}")


def restore(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A backup; - for standard input.")],
    config: ConfigFile,
) -> None:
    """Put a backup in place of the aggregator's state or a client's ledger."""
    from fedxai_services import backup

    print(*backup.restore(config, file), sep="\n")
