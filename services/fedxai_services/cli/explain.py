"""`fedxai explain`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli.options import Inference, ModelFile, reads_tables
from fedxai_services.cli.predict import inputs_of

if TYPE_CHECKING:
    from fedxai_core.model.file import Model
    from fedxai_core.tables import ReadOptions, Table


@reads_tables
def explain(
    model_file: ModelFile,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Rows to pick from.")] = None,
    row: Annotated[
        int | None,
        typer.Option(metavar="N", help="The row of FILE; 1 is the first below the header."),
    ] = None,
    shap: Annotated[bool, typer.Option("--shap", help="Add the row's SHAP values.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw it: a .png, .svg or .pdf.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    inference: Inference = None,
    *,
    read: "ReadOptions",
) -> None:
    """Show a model's rules, or explain one row's prediction."""
    from fedxai_core.errors import require
    from fedxai_core.explain.html import can_draw
    from fedxai_core.explain.predictions import with_inference
    from fedxai_core.model.file import load_model
    from fedxai_core.tables import read_table

    drawable = plot is None or plot.suffix.lower() in (".png", ".svg", ".pdf")
    require(drawable, "the file for --plot must end in .png, .svg or .pdf")
    require(plot is None or can_draw(), "--plot needs matplotlib, which is not installed here")
    model = with_inference(load_model(model_file), inference)
    if file is None:
        require(row is None and not shap, "--row and --shap explain a row: give a FILE")
        _explain_model(model, plot, as_json)
        return
    table = read_table(file, read)
    require(len(table), f"{file} has no rows")
    row = 1 if row is None and len(table) == 1 else row or 0
    require(1 <= row <= len(table), f"choose a row of {file} with --row, from 1 to {len(table)}")
    _explain_row(model, table, row, shap, plot, as_json)


def _explain_model(model: "Model", plot: Path | None, as_json: bool) -> None:
    from fedxai_core.codec import to_json
    from fedxai_core.explain.blocks import lines
    from fedxai_core.explain.effects import global_importance
    from fedxai_core.explain.narration import importance_section
    from fedxai_core.explain.rules import listing, overview
    from fedxai_core.explain.summary import summary

    if plot:
        from fedxai_core.explain import charts, plots

        charts.save(plots.model_charts(model), plot)
    if as_json:
        sys.stdout.buffer.write(to_json(overview(model)))
    else:
        importance = importance_section(model, global_importance(model))
        print(*lines([*listing(model), importance]), "", summary(model), sep="\n")


def _explain_row(
    model: "Model", table: "Table", row: int, shap: bool, plot: Path | None, as_json: bool
) -> None:
    from fedxai_core.codec import to_json
    from fedxai_core.explain.attribution import explain as explain_row
    from fedxai_core.explain.blocks import lines
    from fedxai_core.explain.narration import explanation_sections

    x = inputs_of(table, model, row - 1)[row - 1]
    explanation = explain_row(model, x, shap)
    if plot:
        from fedxai_core.explain import charts, plots

        charts.save(plots.explanation_charts(model, x, explanation), plot, across=1, widen=2)
    if as_json:
        sys.stdout.buffer.write(to_json(explanation))
    else:
        print(*lines(explanation_sections(model, x, explanation)), sep="\n")
