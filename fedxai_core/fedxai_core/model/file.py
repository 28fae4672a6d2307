"""The model file: versioned JSON in the data's own units that needs nothing else to predict."""

from os import PathLike
from pathlib import Path
from typing import Literal

import msgspec

from fedxai_core.codec import Array, Floats, Value, from_json, to_json
from fedxai_core.errors import require
from fedxai_core.model.network import Network
from fedxai_core.model.rules import RuleBase
from fedxai_core.schema import Schema

VERSION = 1

Method = Literal["tsk", "merge", "fedavg"]
Predictor = RuleBase | Network


class Privacy(Value, frozen=True):
    """The guarantee. `epsilon` and `delta` are None after an exact job, which has none."""

    epsilon: float | None
    delta: float | None
    unit: Literal["row", "person"]
    colluders: int
    smallest_cohort: int


class Quality(Value, frozen=True):
    """Mean squared errors on the holdout rows: the model's, and that of predicting the mean.

    `margin` is the half-width of the 95% interval that the noise alone puts around `mse`.
    With noise, no error counts as more than `cap`. Without, `left_out` wild rows do not count.
    """

    rows: float
    mse: float
    baseline_mse: float
    margin: float
    cap: float | None = None
    left_out: int = 0


class Estimate(Value, frozen=True):
    """A measurement with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Leakage(Value, frozen=True):
    """How well a threshold on the error tells training rows from holdout rows.

    `tpr` is at 1% false positives, and None where the holdout is too small to show so few. `roc`
    has a row of (false, true) positive rates per threshold.
    """

    auc: Estimate
    tpr: Estimate | None
    roc: Array


class Model(Value, frozen=True, kw_only=True):
    """`centres` are the released FCM centres, laid out like `Rows.x`. None is "not measured"."""

    format: Literal["fedxai-model"] = "fedxai-model"
    version: int = VERSION
    method: Method
    schema: Schema
    rows: float
    privacy: Privacy | None = None
    quality: Quality | None = None
    leakage: Leakage | None = None
    notes: tuple[str, ...] = ()
    predictor: Predictor
    centres: Array

    def __post_init__(self) -> None:
        require(self.predictor.features.levels == self.schema.levels, "it does not fit its schema")
        require(self.centres.shape[1:] == (len(self.schema.inputs),), "centres do not fit inputs")

    def predict(self, data: object) -> Floats:
        """From a data frame, a `Table`, a dict of columns or a list of records, matched by name;
        or from an array whose columns are the schema's inputs, in order."""
        from fedxai_core.tables.memory import as_table
        from fedxai_core.tables.review import inputs_to_predict

        x, _ = inputs_to_predict(as_table(data, self.schema), self.schema)
        return self.predictor.predict(x)


class _Header(msgspec.Struct):
    format: Literal["fedxai-model"]
    version: int


def encode_model(model: Model) -> bytes:
    return to_json(model)


def decode_model(data: bytes, what: str = "the model") -> Model:
    version = from_json(data, _Header, what).version
    require(
        version == VERSION,
        f"{what} has format version {version}, and this fedxai reads {VERSION}: upgrade fedxai",
    )
    return from_json(data, Model, what)


def load_model(path: str | PathLike[str]) -> Model:
    return decode_model(Path(path).read_bytes(), f"the model file {path}")
