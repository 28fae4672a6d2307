"""The model file: versioned JSON in the data's own units that needs nothing else to predict."""

import math
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedxai_core.codec import Array, Floats, Value, from_json, to_json
from fedxai_core.errors import FedxaiError, require
from fedxai_core.filters import Comparison
from fedxai_core.model.additive import Additive
from fedxai_core.model.intervals import Intervals
from fedxai_core.model.network import Network
from fedxai_core.model.quality import Measure, Quality
from fedxai_core.model.rules import RuleBase
from fedxai_core.schema import Schema

VERSION = 2

Method = Literal["tsk", "additive", "merge", "fedavg"]
Predictor = RuleBase | Additive | Network


class Privacy(Value, frozen=True):
    """The guarantee. `epsilon` and `delta` are None after an exact job, which has none."""

    epsilon: float | None
    delta: float | None
    unit: Literal["row", "person"]
    colluders: int
    smallest_cohort: int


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
    """`centres` are made-up rows, laid out like `Rows.x`, that attributions are measured against.
    `holdout` is the part of the rows that it was not trained on, and `filter` is what its rows
    passed. None is "not measured"."""

    format: Literal["fedxai-model"] = "fedxai-model"
    version: int = VERSION
    method: Method
    schema: Schema
    rows: float
    privacy: Privacy | None = None
    quality: Quality | None = None
    leakage: Leakage | None = None
    intervals: Intervals | None = None
    holdout: float = 0.0
    filter: tuple[Comparison, ...] = ()
    notes: tuple[str, ...] = ()
    predictor: Predictor
    centres: Array

    def __post_init__(self) -> None:
        require(
            self.predictor.features.levels == self.schema.levels,
            "it does not fit its schema",
        )
        require(self.centres.shape[1:] == (len(self.schema.inputs),), "centres do not fit inputs")

    def __repr__(self) -> str:
        schema = self.schema
        return f"<{self.method} model of {schema.target.name!r} from {len(schema.inputs)} inputs>"

    def _repr_html_(self) -> str:
        """What a notebook shows. Explanations are built on models, so they load only here."""
        return str(import_module("fedxai_core.explain.html").model_html(self))

    @property
    def headline(self) -> Measure | None:
        """The error on fresh rows, of which less is better: RMSE, log loss or deviance."""
        return self.quality.headline if self.quality else None

    def predict(self, data: object) -> NDArray[Any]:
        """For each row: the number, the amount per unit of exposure, the probability of a binary
        target's later level, or the name of the likeliest class.

        `data` is a data frame, a `Table`, a dict of columns or a list of records, matched by name;
        or an array whose columns are the schema's inputs, in order.
        """
        predictions = self.predictor.predict(self._inputs(data))
        if self.schema.kind != "classes":
            return predictions
        names: NDArray[Any] = np.array(self.schema.target.levels, object)[predictions.argmax(1)]
        return names

    def probabilities(self, data: object) -> Floats:
        """Of shape (rows, levels of the target). `data` is as for `predict`."""
        target = self.schema.target
        require(target.levels, f"{target.name!r} is a number, so it has no probabilities")
        shares = self.predictor.predict(self._inputs(data))
        return shares if shares.ndim == 2 else np.column_stack([1 - shares, shares])

    def interval(self, data: object) -> Floats:
        """Of shape (rows, 2): the ends of each row's 90% prediction interval. `data` is as for
        `predict`."""
        return self.interval_around(self.predictor.predict(self._inputs(data)))

    def interval_around(self, predictions: Floats) -> Floats:
        """`interval`, for predictions that are at hand."""
        if self.intervals is None:
            raise FedxaiError(
                "the model has no prediction intervals: a job measures them for the outcome "
                "number, if it has a holdout and enough rows"
            )
        return self.intervals.around(predictions).clip(*self.predictor.loss.bounds)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the file that `load_model` reads."""
        Path(path).write_bytes(encode_model(self))

    def _inputs(self, data: object) -> Floats:
        from fedxai_core.tables.findings import inputs_to_predict
        from fedxai_core.tables.memory import as_table

        return inputs_to_predict(as_table(data, self.schema), self.schema)[0]


class _Header(msgspec.Struct):
    format: Literal["fedxai-model"]
    version: int


def encode_model(model: Model) -> bytes:
    return to_json(model)


class _Quality1(Value, frozen=True):
    """Version 1 held mean squared errors, with a margin for the noise alone."""

    rows: float
    mse: float
    baseline_mse: float
    margin: float
    cap: float | None = None
    left_out: int = 0

    def upgraded(self) -> Quality:
        rmse, baseline = (math.sqrt(max(mse, 0)) for mse in (self.mse, self.baseline_mse))
        measure = Measure("rmse", rmse, self.margin / (2 * rmse) if rmse else 0.0, baseline)
        return Quality(self.rows, (measure,), cap=self.cap, left_out=self.left_out)


class _Model1(Model, frozen=True, kw_only=True):
    """All else that version 2 added has a default under which a model predicts as it did."""

    quality: _Quality1 | None = None  # type: ignore[assignment]

    def upgraded(self) -> Model:
        changes: dict[str, Any] = {
            "version": VERSION,
            "quality": self.quality and self.quality.upgraded(),
        }
        return Model(**(msgspec.structs.asdict(self) | changes))


def decode_model(data: bytes, what: str = "the model") -> Model:
    """Reads a file of any version so far. `what` names it in errors."""
    version = from_json(data, _Header, what).version
    require(
        1 <= version <= VERSION,
        f"{what} has format version {version}, and this fedxai reads up to {VERSION}: "
        "upgrade fedxai",
    )
    if version == 1:
        return from_json(data, _Model1, what).upgraded()
    return from_json(data, Model, what)


def load_model(path: str | PathLike[str]) -> Model:
    return decode_model(Path(path).read_bytes(), f"the model file {path}")
