"""`fedxai predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli.options import Inference, ModelFile, reads_tables

if TYPE_CHECKING:
    from fedxai_core.codec import Floats
    from fedxai_core.model.file import Model
    from fedxai_core.tables import ReadOptions, Table

_ROWS_AT_ONCE = 2**16


def inputs_of(table: "Table", model: "Model") -> "Floats":
    """Says on standard error what was left out or could not be read."""
    import numpy as np

    from fedxai_core.formats import plural, safe
    from fedxai_core.tables.review import inputs_to_predict

    x, doubtful = inputs_to_predict(table, model.schema)
    notes = list(table.notes)
    for seen in doubtful:
        outcome = '"other"' if seen.column.levels else "missing"
        notes.append(f"{seen.complaint}, and counts as {outcome} ({plural(seen.strange, 'row')})")
    if len(bare := np.flatnonzero(np.isnan(x).all(axis=1))):
        notes.append(
            f"row {bare[0] + 1} has no input at all, like a row of units, and is predicted from "
            f"the means ({plural(len(bare), 'row')})"
        )
    for note in notes:
        print(f"note: {safe(note)}", file=sys.stderr)
    return x


@reads_tables
def predict(
    model_file: ModelFile,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows: CSV, Excel or Parquet.")],
    inference: Inference = None,
    *,
    read: "ReadOptions",
) -> None:
    """Predict each row of FILE, as CSV: prediction, rule."""
    import msgspec

    from fedxai_core.explain.attribution import predict_with_rules, with_inference
    from fedxai_core.model.file import load_model
    from fedxai_core.tables import read_table

    model = with_inference(load_model(model_file), inference)
    x = inputs_of(read_table(file, read), model)
    out = sys.stdout.buffer
    out.write(b"prediction,rule\n")
    for start in range(0, len(x), _ROWS_AT_ONCE):
        pairs = zip(*predict_with_rules(model, x[start : start + _ROWS_AT_ONCE]), strict=True)
        # Lines of JSON pairs are CSV but for the brackets, and several times quicker to write.
        # They hold numbers only, so no cell can be a spreadsheet formula.
        out.write(msgspec.json.Encoder().encode_lines(pairs).translate(None, b"[]nul"))
    out.flush()
