"""`fedxai backup` and `fedxai restore`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedxai_services.cli.run import ConfigFile

_STREAM = Path("-")


def backup(
    file: Annotated[Path, typer.Argument(help="Where to write it; - for standard output.")],
    config: ConfigFile,
) -> None:
    """Copy the aggregator's state or a client's ledger, also while it runs."""
    from fedxai_core.errors import require
    from fedxai_security.durable.files import write_durably
    from fedxai_services.backup import take

    if file == _STREAM:
        require(not sys.stdout.isatty(), "a backup is binary: redirect it to a file")
        sys.stdout.buffer.write(take(config))
    else:
        require(not file.exists(), f"{file} exists, and a backup is never overwritten")
        require(file.parent.is_dir(), f"there is no folder {file.parent}")
        write_durably(file, take(config))
        print(f"Wrote {file}")


def restore(
    file: Annotated[Path, typer.Argument(help="A backup; - for standard input.")],
    config: ConfigFile,
) -> None:
    """Put a backup in place of the aggregator's state or a client's ledger."""
    from fedxai_services import backup

    data = sys.stdin.buffer.read() if file == _STREAM else file.read_bytes()
    print(*backup.restore(config, data), sep="\n")
