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
    from fedxai_core.explain.attribution import with_inference
    from fedxai_core.model.file import load_model
    from fedxai_core.tables import read_table

    drawable = plot is None or plot.suffix.lower() in (".png", ".svg", ".pdf")
    require(drawable, "the file for --plot must end in .png, .svg or .pdf")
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
    from fedxai_core.explain import narration, rules
    from fedxai_core.explain.attribution import global_importance
    from fedxai_core.explain.summary import summary

    importance = global_importance(model)
    if plot:
        from fedxai_services.report.plots import importance_figure

        importance_figure(model, importance).savefig(plot)
    if as_json:
        sys.stdout.buffer.write(to_json(narration.overview(model) | {"importance": importance}))
        return
    parts = (rules.rule_lines(model), narration.importance_lines(model, importance))
    print(*("\n".join(lines) for lines in parts if lines), summary(model), sep="\n\n")


def _explain_row(
    model: "Model", table: "Table", row: int, shap: bool, plot: Path | None, as_json: bool
) -> None:
    from fedxai_core.codec import to_json
    from fedxai_core.explain import narration
    from fedxai_core.explain.attribution import explain as explain_row

    x = inputs_of(table, model)[row - 1]
    explanation = explain_row(model, x, shap)
    if plot:
        from fedxai_services.report.plots import explanation_figure

        explanation_figure(model, x, explanation).savefig(plot)
    if as_json:
        sys.stdout.buffer.write(to_json(explanation))
    else:
        print(*narration.explanation_lines(model, x, explanation), sep="\n")
