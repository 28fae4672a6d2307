"""`fedxai serve`."""

from typing import Annotated

import typer

from fedxai_services.cli.options import ModelFile


def serve(
    model_file: ModelFile,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
) -> None:
    """Answer predictions over HTTP and on a page. It follows MODEL when the file is replaced."""
    from fedxai_services.serving.app import run

    run(model_file, host, port)
