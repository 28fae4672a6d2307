"""The options of every command that reads a table."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Command = Callable[..., None]

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
Inference = Annotated[
    Literal["strongest", "average"] | None,
    typer.Option(help="Use the strongest rule, or average all by strength. [default: as trained]"),
]


def _read_options(
    separator: Annotated[
        str | None, typer.Option(metavar="CHAR", help="What separates cells, or tab or space.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The text encoding, such as cp1250.")
    ] = None,
    header: Annotated[
        int | None, typer.Option(metavar="LINE", help="The line of the column names; 0 for none.")
    ] = None,
    footer: Annotated[
        int | None, typer.Option(metavar="ROWS", help="How many rows to leave out at the end.")
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")
    ] = None,
    skip_ragged: Annotated[
        bool, typer.Option("--skip-ragged", help="Leave out lines with too few or too many cells.")
    ] = False,
    dates: Annotated[
        Literal["day-first", "month-first"] | None, typer.Option(help="How to read 01/02/2024.")
    ] = None,
) -> Any:
    from fedxai_core.tables import ReadOptions

    return ReadOptions(separator, decimal, encoding, header, footer, sheet, skip_ragged, dates)


def expands(name: str, collect: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replaces a command's keyword parameter `name` by the options that `collect` makes it from."""
    added = inspect.signature(collect).parameters

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *added.values())]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            value = collect(**{option: given.pop(option) for option in added})
            command(**given, **{name: value})

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return decorate


reads_tables = expands("read", _read_options)
