import msgspec
import numpy as np
import pytest

from fedxai_core.explain.attribution import Firing, explain, shap_values
from fedxai_core.explain.effects import global_importance
from tests.handmade import random_model, ward_model


def total(attribution):
    return attribution.base + sum(attribution.parts.values())


def test_an_explanation_worked_by_hand():
    found = explain(ward_model(), np.array([55.0, 0.0]), with_shap=True)
    assert (found.prediction, found.rule, found.others) == (
        37.5,
        Firing(2, 0.75),
        (Firing(1, 0.25),),
    )
    assert (found.shares.base, found.shares.parts) == (27.75, {"age": 7.5, "ward": 2.25})
    # The worth of no input is (6 + 42) / 2, of age 36, of ward 25.5, and of both 37.5.
    assert found.shap.base == 24
    assert found.shap.parts == pytest.approx({"age": 12, "ward": 1.5})


@pytest.mark.parametrize("scale", [1, 1e12, 1e-12])
@pytest.mark.parametrize("kind", [{}, {"inference": "average"}, {"network": True}])
def test_shares_and_shap_values_each_add_up_to_the_prediction(kind, scale):
    model, x = random_model(1, scale=scale, **kind)
    assert np.isnan(x[:20]).any()
    for row, prediction in zip(x[:20], model.predictor.predict(x), strict=False):
        found, expected = explain(model, row, True), pytest.approx(prediction, abs=scale * 1e-9)
        assert found.prediction == expected and total(found.shap) == expected
        assert found.shares is None if "network" in kind else total(found.shares) == expected


def test_sampled_shap_values_repeat_and_leave_the_global_generator_alone():
    model, x = random_model(2, numbers=14)
    np.random.seed(5)
    first, drawn = shap_values(model, x[9]), np.random.random()
    assert shap_values(model, x[9]) == first and drawn == np.random.RandomState(5).random()
    assert total(first) == pytest.approx(model.predictor.predict(x)[9])


def test_importance_needs_only_one_centre_and_ranks_the_inputs():
    model = msgspec.structs.replace(ward_model(), centres=np.array([[30.0, 0.0]]))
    importance = global_importance(model)
    assert list(importance) == ["age", "ward"]
    assert importance["ward"] == pytest.approx(2 * 2 * 0.25 * 0.75)
    assert min(global_importance(random_model(0, network=True)[0]).values()) > 0
