"""The rule learners on one table, without noise, as scikit-learn estimators.

Each learns what an exact federated job learns from the same rows. NaN is a missing input, and a
data frame's columns are read as a file's are: text and categories become levels, dates days.
After `fit`, `model_` is the `Model`. On very few rows, `row_floor` is lowered to a quarter of them.
"""

from collections.abc import Sequence
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from fedxai_core import limits
from fedxai_core.codec import Floats, from_json, to_json
from fedxai_core.errors import require
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.model.rules import Inference, RuleBase
from fedxai_core.schema import Column, Rows, Schema, fold
from fedxai_core.spec import JobSpec, RuleOptions
from fedxai_core.tables.drafting.schema import column_for
from fedxai_core.tables.findings import inputs_to_predict
from fedxai_core.tables.memory import table_of
from fedxai_core.tables.table import Table

_AS_NUMBERS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    row_floor: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _spec(self, schema: Schema, **settings: Any) -> JobSpec:
        raise NotImplementedError

    def _read(self, X: Any, y: Any) -> tuple[tuple[Column, ...], Floats, NDArray[Any]]:
        """The inputs, and the rows' values of them and of the target."""
        inputs, x = None, X
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, skip_check_array=True)
            table = self._table(X)
            inputs = tuple(column_for(name, table[name]) for name in table.columns)
            x = np.column_stack([table.read(column) for column in inputs])
        x, y = check_X_y(
            x, y, y_numeric=isinstance(self, RegressorMixin), estimator=self, **_AS_NUMBERS
        )
        validate_data(self, X, skip_check_array=True)
        limits.check(len(x), limits.ROWS, "rows")
        return inputs or tuple(map(Column, self._names())), x, y

    def _learn(
        self,
        inputs: tuple[Column, ...],
        rows: Rows,
        y: Any,
        levels: tuple[str, ...] = (),
        **kind: Any,
    ) -> None:
        """`y` gives the target its name. `kind` has further fields of the schema."""
        name = str(getattr(y, "name", None) or "y")
        while fold(name) in map(fold, self._names()):
            name += "'"
        schema, floor = (
            Schema(Column(name, levels), inputs, **kind),
            min(self.row_floor, len(rows) // 4),
        )
        spec = self._spec(schema, exact=True, holdout=0, row_floor=floor)
        self.model_ = run_local(learn(spec, Context()), [rows])

    def _names(self) -> list[str]:
        numbered = [f"x{index}" for index in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _table(self, frame: pd.DataFrame) -> Table:
        """Its columns count by position, as everywhere in scikit-learn."""
        return table_of(frame.set_axis(self._names(), axis="columns"))

    def _predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        schema = self.model_.schema
        if isinstance(X, pd.DataFrame) or any(
            column.levels or column.missing for column in schema.inputs
        ):
            validate_data(self, X, reset=False, skip_check_array=True)
            x = inputs_to_predict(self._table(pd.DataFrame(X)), schema)[0]
        else:
            x = validate_data(self, X, reset=False, **_AS_NUMBERS)
        return self.model_.predictor.predict(x)


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    outcome: Literal["number", "amount"]

    def fit(self, X: Any, y: Any, exposure: Any = None) -> Self:
        """With the outcome "amount", `exposure` is each row's time or size. Predictions are then
        per unit of it, and a row without any weighs nothing."""
        inputs, x, target = self._read(X, y)
        require(self.outcome in ("number", "amount"), 'outcome must be "number" or "amount"')
        require(self.outcome == "number" or (target >= 0).all(), "an amount cannot be negative")
        rows, unit = Rows(x, np.asarray(target, np.float64)), None
        if exposure is not None:
            sizes = check_X_y(x, exposure, y_numeric=True, **_AS_NUMBERS)[1].astype(np.float64)
            require((sizes >= 0).all(), "an exposure cannot be negative")
            rows = Rows(x, rows.y, exposure=sizes)[sizes > 0]
            unit = Column(str(getattr(exposure, "name", None) or "exposure"))
        self._learn(inputs, rows, y, outcome=self.outcome, exposure=unit)
        return self

    def predict(self, X: Any) -> Floats:
        return self._predict(X)


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any) -> Self:
        inputs, x, target = self._read(X, y)
        check_classification_targets(target)
        self.classes_, codes = np.unique(target, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs at least two")
        self._learn(inputs, Rows(x, codes.astype(np.float64)), y, tuple(map(str, self.classes_)))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`."""
        shares = self._predict(X)
        return shares if shares.ndim == 2 else np.column_stack([1 - shares, shares])

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return cast(NDArray[Any], self.classes_[likeliest])


class _Tsk(_Estimator):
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

    @property
    def n_rules_(self) -> int:
        return len(cast(RuleBase, self.model_.predictor).rules)

    def _spec(self, schema: Schema, **settings: Any) -> JobSpec:
        options = {name: getattr(self, name) for name in RuleOptions.__struct_fields__}
        rules = from_json(to_json(RuleOptions(**options)), RuleOptions, "a parameter")
        return JobSpec(schema, rules=rules, **settings)


class _Additive(_Estimator):
    def __init__(
        self, *, rising: Sequence[str] = (), falling: Sequence[str] = (), row_floor: int = ROW_FLOOR
    ) -> None:
        self.rising = rising
        self.falling = falling
        self.row_floor = row_floor

    def _spec(self, schema: Schema, **settings: Any) -> JobSpec:
        rising, falling = (
            [one] if isinstance(one, str) else one for one in (self.rising, self.falling)
        )
        return JobSpec(schema.adjusted(rising=rising, falling=falling), "additive", **settings)


class TSKRegressor(_Regressor, _Tsk):
    """Fuzzy rules with linear consequents, for a number or an amount.

    The parameters are those of `RuleOptions`, and `row_floor` is the fewest rows behind a figure.
    After `fit`, `n_rules_` is the number of rules.
    """

    def __init__(
        self,
        *,
        outcome: Literal["number", "amount"] = "number",
        antecedents: Literal["auto", "clustered", "grown"] = "auto",
        max_rules: int = 30,
        sets: Literal[3, 5, 7, 9] | None = None,
        inference: Inference = "strongest",
        row_floor: int = ROW_FLOOR,
        seed: int = 0,
    ) -> None:
        super().__init__(
            antecedents=antecedents,
            max_rules=max_rules,
            sets=sets,
            inference=inference,
            row_floor=row_floor,
            seed=seed,
        )
        self.outcome = outcome


class TSKClassifier(_Classifier, _Tsk):
    """Fuzzy rules for up to 20 classes, with the parameters of `TSKRegressor` but `outcome`."""


class AdditiveRegressor(_Regressor, _Additive):
    """A curve per input and tables for a few pairs, for a number or an amount.

    `rising` and `falling` name the inputs that the prediction may only rise, or only fall, with. An
    array's columns are named x0, x1 and so on. `row_floor` is the fewest rows behind a figure.
    """

    def __init__(
        self,
        *,
        outcome: Literal["number", "amount"] = "number",
        rising: Sequence[str] = (),
        falling: Sequence[str] = (),
        row_floor: int = ROW_FLOOR,
    ) -> None:
        super().__init__(rising=rising, falling=falling, row_floor=row_floor)
        self.outcome = outcome


class AdditiveClassifier(_Classifier, _Additive):
    """`AdditiveRegressor`'s curves and tables for up to 20 classes. With two, `rising` and
    `falling` speak of the probability of the later one."""
