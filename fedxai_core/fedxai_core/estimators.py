"""The `tsk` learner on one table, without noise, as a scikit-learn estimator."""

from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from fedxai_core import limits
from fedxai_core.codec import Floats, from_json, to_json
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.model.rules import Inference, RuleBase
from fedxai_core.schema import Column, Rows, Schema, fold
from fedxai_core.spec import JobSpec, RuleOptions

_AS_NUMBERS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class TSKRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fuzzy rules with linear consequents: what an exact federated job learns from the same rows.

    NaN is a missing input, and a DataFrame's text columns are categories. The parameters are those
    of `RuleOptions`, and `row_floor` is the fewest rows behind a rule. After `fit`, `model_` is the
    `Model` and `n_rules_` its number of rules.
    """

    def __init__(
        self,
        *,
        antecedents: Literal["auto", "clustered", "grown"] = "auto",
        max_rules: int = 30,
        sets: Literal[3, 5, 7, 9] | None = None,
        inference: Inference = "strongest",
        row_floor: int = ROW_FLOOR,
        seed: int = 0,
    ) -> None:
        self.antecedents = antecedents
        self.max_rules = max_rules
        self.sets = sets
        self.inference = inference
        self.row_floor = row_floor
        self.seed = seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        options = {name: value for name, value in self.get_params().items() if name != "row_floor"}
        rules = from_json(to_json(RuleOptions(**options)), RuleOptions, "a parameter")
        levels = _levels(X)
        x, target = check_X_y(_coded(X, levels), y, y_numeric=True, estimator=self, **_AS_NUMBERS)
        validate_data(self, X, skip_check_array=True)
        limits.check(len(x), limits.ROWS, "rows")

        names = list(getattr(self, "feature_names_in_", [f"x{i}" for i in range(x.shape[1])]))
        inputs = tuple(Column(name, levels.get(i, ())) for i, name in enumerate(names))
        label = str(getattr(y, "name", None) or "y")
        while fold(label) in map(fold, names):
            label += "'"
        floor = min(self.row_floor, len(x))
        schema = Schema(Column(label), inputs)
        spec = JobSpec(schema, exact=True, holdout=0, row_floor=floor, rules=rules)
        self.model_ = run_local(learn(spec, Context()), [Rows(x, np.asarray(target, np.float64))])
        self.n_rules_ = len(cast(RuleBase, self.model_.predictor).rules)
        return self

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        inputs = self.model_.schema.inputs
        levels = {index: column.levels for index, column in enumerate(inputs) if column.levels}
        if levels:
            # Categories are found by position, so check the columns before coding them.
            validate_data(self, X, reset=False, skip_check_array=True)
            x = check_array(_coded(pd.DataFrame(X), levels), estimator=self, **_AS_NUMBERS)
        else:
            x = validate_data(self, X, reset=False, **_AS_NUMBERS)
        return self.model_.predictor.predict(x)


def _levels(table: Any) -> dict[int, tuple[str, ...]]:
    """The sorted levels of each text column, by its position."""
    if not isinstance(table, pd.DataFrame):
        return {}
    levels = {}
    for index, (_, cells) in enumerate(table.items()):
        if cells.dtype.kind == "O" and cells.infer_objects().dtype.kind == "O":
            spellings = sorted({str(cell).strip() for cell in cells.dropna().unique()} - {""})
            levels[index] = tuple(sorted({fold(text): text for text in spellings[::-1]}.values()))
    return levels


def _coded(table: Any, levels: dict[int, tuple[str, ...]]) -> Any:
    """With each category as its level's index, as in `Rows.x`."""
    if not levels:
        return table
    table = table.copy()
    for index, names in levels.items():
        codes = {fold(name): float(code) for code, name in enumerate(names)} | {"": np.nan}
        which, cells = pd.factorize(table.iloc[:, index])
        coded = [codes.get(fold(str(cell)), len(names)) for cell in cells]
        table.isetitem(index, np.array([*coded, np.nan])[which])
    return table
