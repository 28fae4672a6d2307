import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from fedxai_core import (
    AdditiveClassifier,
    AdditiveRegressor,
    TSKClassifier,
    TSKRegressor,
    load_model,
)
from fedxai_core.errors import FedxaiError

REGRESSORS = pytest.mark.parametrize("kind", [TSKRegressor, AdditiveRegressor])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.uniform(20, 80, 600), "ward": rng.choice(list("cab"), 600)})
    stay = pd.Series(frame.age * frame.ward.map({"a": 1, "b": -1, "c": 0}), name="stay")
    return frame, stay


@pytest.mark.parametrize(
    "estimator",
    [TSKRegressor(), TSKClassifier(), AdditiveRegressor(), AdditiveClassifier()],
    ids=repr,
)
def test_it_passes_the_checks_of_scikit_learn(estimator):
    check_estimator(estimator, on_skip=None)


def test_text_columns_become_categories_with_sorted_levels(table, tmp_path):
    frame, stay = table
    fitted = TSKRegressor().fit(frame, stay)
    schema = fitted.model_.schema
    assert (schema.target.name, schema.inputs[1].levels) == ("stay", ("a", "b", "c"))
    assert fitted.n_rules_ == len(fitted.model_.predictor.rules) >= 3
    assert fitted.score(frame, stay) > 0.999
    fitted.model_.save(tmp_path / "model.json")
    assert np.array_equal(load_model(tmp_path / "model.json").predict(frame), fitted.predict(frame))


@REGRESSORS
def test_missing_cells_other_spellings_and_unseen_levels_predict(table, kind):
    frame, stay = table
    fitted = kind().fit(frame, stay)
    asked = pd.DataFrame({"age": [50, 50, np.nan, 50, 50], "ward": ["a", " A", "b", "new", None]})
    predictions = fitted.predict(asked)
    assert predictions[:2] == pytest.approx([50, 50], abs=1)
    assert predictions[2] == pytest.approx(-frame.age.mean(), abs=8)
    assert np.abs(predictions[3:]).max() < 80


@REGRESSORS
def test_a_category_of_integers_is_found_among_floats(kind):
    ward = np.random.default_rng(1).integers(1, 5, 400)
    fitted = kind().fit(pd.DataFrame({"ward": pd.Categorical(ward)}), np.r_[0, 5, 12, 4, 9][ward])
    asked = pd.DataFrame({"ward": [1.0, 2.0, 3.0, 4.0]})
    assert fitted.predict(asked) == pytest.approx([5, 12, 4, 9], abs=0.05)


@pytest.mark.parametrize(
    "written",
    [
        lambda hp: hp.astype(str).mask(hp > 198, "?"),
        lambda hp: hp.astype("Int64").mask(hp > 198),
        lambda hp: hp.astype("int64[pyarrow]"),
        lambda hp: pd.Timestamp("2024-01-01") + pd.to_timedelta(hp, "D"),
    ],
    ids=["text", "nullable", "arrow", "dates"],
)
def test_numbers_are_numbers_however_pandas_holds_them(written):
    hp = pd.Series(np.random.default_rng(2).integers(50, 200, 400))
    fitted = TSKRegressor().fit(pd.DataFrame({"hp": written(hp)}), 50 - hp / 5)
    asked = pd.DataFrame({"hp": written(pd.Series([60, 141]))})
    assert fitted.predict(asked) == pytest.approx([38, 21.8], abs=0.3)


@pytest.mark.parametrize("kind", [TSKClassifier, AdditiveClassifier])
def test_a_classifier_and_its_model_name_the_same_classes(table, kind):
    frame, stay = table
    length = pd.cut(stay, [-99, -1, 1, 99], labels=["short", "usual", "long"]).astype(str)
    fitted = kind().fit(frame, length)
    assert fitted.score(frame, length) == 1
    assert fitted.model_.predict(frame).tolist() == fitted.predict(frame).tolist()


@REGRESSORS
def test_an_amount_is_predicted_per_unit_of_exposure(kind):
    rng = np.random.default_rng(3)
    x, years = rng.uniform(-1, 1, (3000, 1)), rng.integers(0, 9, 3000)
    fitted = kind(outcome="amount").fit(x, rng.poisson(years * np.exp(x[:, 0])), exposure=years)
    assert fitted.predict([[0.0], [0.7]]) == pytest.approx(np.exp([0, 0.7]), rel=0.07)
    with pytest.raises(FedxaiError, match="negative"):
        kind(outcome="amount").fit(x, x[:, 0])


def test_a_trend_is_named_by_its_column(table):
    frame, _ = table
    fitted = AdditiveRegressor(rising="age").fit(frame, np.sin(frame.age / 8) + frame.age / 30)
    asked = pd.DataFrame({"age": np.arange(20, 80), "ward": "a"})
    assert np.diff(fitted.predict(asked)).min() > -1e-12 and np.ptp(fitted.predict(asked)) > 1


def test_columns_in_another_order_are_refused(table):
    frame, stay = table
    with pytest.raises(ValueError, match="same order"):
        TSKRegressor(max_rules=1).fit(frame, stay).predict(frame[["ward", "age"]])


def test_fewer_rows_than_the_floor_still_fit():
    x = np.arange(4.0)[:, None]
    assert TSKRegressor().fit(x, 2 * x[:, 0]).predict([[2.5]]) == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (TSKRegressor(antecedents="forest"), "antecedents"),
        (TSKRegressor(outcome="binary"), "outcome"),
        (AdditiveRegressor(rising=["agee"]), "agee"),
    ],
)
def test_a_bad_parameter_is_named(table, estimator, name):
    with pytest.raises(FedxaiError, match=name):
        estimator.fit(*table)
