"""`fedxai simulate`: a whole federation on this machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedxai
from fedxai_services.cli.job import print_model
from fedxai_services.cli.options import reads_tables
from fedxai_services.cli.spec import EachRow, describes_job

if TYPE_CHECKING:
    from fedxai_core.tables import ReadOptions
    from fedxai_services.job_options import JobOptions


@reads_tables
@describes_job
def simulate(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="One file to deal out, or one per client. [default: a sample]"),
    ] = None,
    clients: Annotated[int | None, typer.Option(help="How many clients. [default: 5]")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("out"),
    person_column: Annotated[
        str | None, typer.Option(help="Whose each row is. [default: a repeated person id, if any]")
    ] = None,
    each_row_is_a_person: EachRow = False,
    *,
    job: "JobOptions",
    read: "ReadOptions",
) -> None:
    """Run a whole federation on this machine.

    It uses the real aggregator and clients, as processes that talk over mTLS on loopback.
    """
    model = fedxai.simulate(
        files,
        clients=clients,
        person_column=person_column,
        each_row_is_a_person=each_row_is_a_person,
        read=read,
        out=out,
        **job,
    )
    print()
    print_model(model)
