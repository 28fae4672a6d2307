"""`fedxai doctor`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedxai_services.cli.job import AsJson
from fedxai_services.cli.run import ConfigFile


def doctor(
    config: ConfigFile,
    schema: Annotated[
        Path | None, typer.Option(help="Check the data against it. [default: the newest job's]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say why a client, operator or auditor cannot join. It spends nothing and sends no data."""
    from fedxai_core.formats import aligned
    from fedxai_services.doctor import examine

    findings = examine(config, schema)
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        rows = [(verdict, check, message) for check, verdict, message in findings]
        print(*aligned(rows, "<<<"), sep="\n")
    raise typer.Exit(any(finding.verdict == "FAIL" for finding in findings))
