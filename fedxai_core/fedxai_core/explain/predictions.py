"""Predictions as the columns that `predict` writes and `serve` answers with."""

import io
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Floats, Ints
from fedxai_core.errors import require
from fedxai_core.formats import inert, write_csv
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase
from fedxai_core.parallel import over_spans

# Numbers, with NaN for no value, or the names of classes.
Columns = dict[str, NDArray[Any]]


def probability_column(level: str) -> str:
    return f"P({level})"


class Predictions(NamedTuple):
    """`means` has the shape (rows, outputs). `rules` count from 1, and 0 is none."""

    model: Model
    means: Floats
    rules: Ints

    def columns(self, exposure: Floats | None = None, interval: bool = False) -> Columns:
        """`prediction`, any probabilities, `rule`, with an `exposure` the amount `expected`, and
        with `interval` its ends `low` and `high`."""
        levels, mean = self.model.schema.target.levels, self.means[:, 0]
        found: Columns = {"prediction": mean}
        if self.model.schema.kind == "classes":
            found["prediction"] = np.array(levels, object)[self.means.argmax(axis=1)]
            found |= zip(map(probability_column, levels), self.means.T, strict=True)
        found["rule"] = np.where(self.rules > 0, self.rules, np.nan)
        if exposure is not None:
            found["expected"] = np.where(exposure >= 0, mean * exposure, np.nan)
        if interval:
            found["low"], found["high"] = self.model.interval_around(mean).T
        return found


def predict(model: Model, x: Floats) -> Predictions:
    """Of rows laid out like `Rows.x`. A rule that does not hold for a row is not given as its."""
    predictor = model.predictor
    with np.errstate(all="ignore"):
        if isinstance(predictor, RuleBase):
            means, winners = predictor.infer(x)
            rules = np.where(predictor.uncovered(x), 0, winners + 1)
        else:
            means, rules = predictor.predict(x), np.zeros(len(x), np.int64)
    return Predictions(model, means.reshape(len(x), predictor.loss.outputs), rules)


def _csv_lines(columns: Columns) -> memoryview:
    """Without a header. Arrow's writer is ten times as fast as Python's."""
    import pyarrow as pa
    import pyarrow.csv

    def arrow(values: NDArray[Any]) -> Any:
        """From buffers, since `pa.array` would import pandas."""
        if values.dtype != object:
            known = np.packbits(np.isfinite(values), bitorder="little")
            kind, buffers = pa.float64(), [known, np.ascontiguousarray(values)]
            return pa.Array.from_buffers(kind, len(values), list(map(pa.py_buffer, buffers)))
        texts = list(map(cache(lambda text: inert(text).encode()), values))
        ends = pa.py_buffer(np.cumsum([0, *map(len, texts)]))
        return pa.LargeStringArray.from_buffers(len(texts), ends, pa.py_buffer(b"".join(texts)))

    table = pa.Table.from_arrays(list(map(arrow, columns.values())), list(columns))
    out = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, out, pyarrow.csv.WriteOptions(include_header=False))
    return memoryview(out.getvalue())


def as_csv(
    model: Model, x: Floats, exposure: Floats | None = None, interval: bool = False
) -> Iterator[bytes | memoryview]:
    """The pieces of a UTF-8 file with the `Predictions.columns` of the rows `x`."""

    def columns(span: slice) -> Columns:
        return predict(model, x[span]).columns(
            None if exposure is None else exposure[span], interval
        )

    write_csv(header := io.StringIO(), [columns(slice(0))])
    yield header.getvalue().encode()
    yield from over_spans(lambda span: _csv_lines(columns(span)), len(x))


def with_inference(model: Model, inference: str | None) -> Model:
    """The same model under the other way of combining its rules."""
    if inference is None:
        return model
    require(
        isinstance(model.predictor, RuleBase),
        f"only tsk and merge have a choice of inference, and this model is {model.method}",
    )
    predictor = msgspec.structs.replace(model.predictor, inference=inference)
    return msgspec.structs.replace(model, predictor=predictor)
