"""`fedxai export`."""

import sys
from typing import Annotated, Literal

import typer

from fedxai_services.cli.options import Inference, ModelFile
from fedxai_services.cli.predict import Interval


def export(
    model_file: ModelFile,
    sql: Annotated[Literal["sqlite", "postgresql"], typer.Option(help="The database.")],
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to pass through, such as an id. Repeatable."),
    ] = None,
    interval: Interval = False,
    inference: Inference = None,
) -> None:
    """Print a model as one SELECT over a table named rows, which gives what predict gives."""
    from fedxai_core.explain.predictions import with_inference
    from fedxai_core.explain.sql import export_sql
    from fedxai_core.model.file import load_model

    model = with_inference(load_model(model_file), inference)
    sys.stdout.buffer.write(f"{export_sql(model, sql, keep or (), interval)}\n".encode())
