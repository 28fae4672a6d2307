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
    from fedxai_core.formats import safe
    from fedxai_services.doctor import examine

    findings = examine(config, schema)
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        for check, verdict, message in findings:
            print(f"{verdict:<5} {check:<13} {safe(message)}")
    raise typer.Exit(any(finding.verdict == "FAIL" for finding in findings))
