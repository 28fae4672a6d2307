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

Interval = Annotated[
    bool, typer.Option("--interval", help="Add low and high: a number's 90% prediction interval.")
]


def inputs_of(table: "Table", model: "Model", row: int | None = None) -> "Floats":
    """Says on standard error what was left out, and which rows deserve doubt. With a `row`,
    counted from 0, it names only that row's unreadable cells, and a filter that it fails."""
    import numpy as np

    from fedxai_core.explain.concerns import Concern, concerns, excluded, unreadable
    from fedxai_core.explain.wording import filter_text
    from fedxai_core.formats import safe
    from fedxai_core.tables.findings import inputs_to_predict

    x, notes = inputs_to_predict(table, model.schema)[0], list(table.notes)
    for text, rows in unreadable(model, table):
        if row is None or row in rows:
            notes.append(str(Concern(f"{text}, and counts as missing", rows)))
    if row is None:
        notes += map(str, concerns(model, x, table))
        for index in np.flatnonzero(np.isnan(x).all(axis=0) & (len(x) > 1)):
            notes.append(f"{model.schema.inputs[index].name} is missing in every row")
    else:
        notes += [text for text, rows in excluded(model, table) if row in rows]
    if unchecked := filter_text(test for test in model.filter if test.column not in table):
        notes.append(f"the model was trained only where {unchecked}, which this file does not show")
    for note in notes:
        print(f"note: {safe(note)}", file=sys.stderr)
    return x


@reads_tables
def predict(
    model_file: ModelFile,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows: CSV, Excel or Parquet.")],
    interval: Interval = False,
    inference: Inference = None,
    *,
    read: "ReadOptions",
) -> None:
    """Predict each row of FILE, as CSV: prediction, any probabilities, rule."""
    from fedxai_core.explain import predictions
    from fedxai_core.model.file import load_model
    from fedxai_core.tables import read_table

    model = predictions.with_inference(load_model(model_file), inference)
    table = read_table(file, read)
    x, exposure = inputs_of(table, model), table.exposure(model.schema)
    sys.stdout.buffer.writelines(predictions.as_csv(model, x, exposure, interval))
    sys.stdout.flush()
