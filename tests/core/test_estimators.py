import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from fedxai_core import TSKRegressor
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import decode_model, encode_model


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.uniform(20, 80, 600), "ward": rng.choice(list("cab"), 600)})
    stay = pd.Series(frame.age * frame.ward.map({"a": 1, "b": -1, "c": 0}), name="stay")
    return frame, stay


def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(TSKRegressor(max_rules=4), on_skip=None)


def test_text_columns_become_categories_with_sorted_levels(table):
    frame, stay = table
    fitted = TSKRegressor().fit(frame, stay)
    schema = fitted.model_.schema
    assert (schema.target.name, schema.inputs[1].levels) == ("stay", ("a", "b", "c"))
    assert fitted.n_rules_ == len(fitted.model_.predictor.rules) >= 3
    assert fitted.score(frame, stay) > 0.999
    assert decode_model(encode_model(fitted.model_)).schema == schema


def test_missing_cells_other_spellings_and_unseen_levels_predict(table):
    frame, stay = table
    fitted = TSKRegressor().fit(frame.mask(np.eye(600, 2, dtype=bool)), stay)
    asked = pd.DataFrame({"age": [50, 50, np.nan, 50, 50], "ward": ["a", " A", "b", "new", None]})
    predictions = fitted.predict(asked)
    assert predictions[:3] == pytest.approx([50, 50, -frame.age.mean()], abs=1)
    assert np.abs(predictions[3:]).max() < 80


def test_columns_in_another_order_are_refused(table):
    frame, stay = table
    with pytest.raises(ValueError, match="same order"):
        TSKRegressor(max_rules=1).fit(frame, stay).predict(frame[["ward", "age"]])


def test_fewer_rows_than_the_floor_still_fit():
    x = np.arange(4.0)[:, None]
    assert TSKRegressor().fit(x, 2 * x[:, 0]).predict([[5.0]]) == pytest.approx(10, abs=0.01)


def test_a_bad_parameter_is_named(table):
    with pytest.raises(FedxaiError, match="antecedents"):
        TSKRegressor(antecedents="forest").fit(*table)
