import base64
import json
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.model.features import Features
from fedxai_core.model.file import Model, decode_model, encode_model
from fedxai_core.model.network import REACH, Network
from fedxai_core.schema import Column, Schema
from fedxai_core.spec import NetworkOptions

# 100 + 10 * (|z| + 3 * is red + 1), where z is (size - 5) / 2.
ABSOLUTE = Network(
    features=Features((0, 1), np.array([7.0, 0.5])),
    centre=np.array([5.0, 0.0, 100.0]),
    spread=np.array([2.0, 1.0, 10.0]),
    widths=(3,),
    weights=np.array([1.0, 0, -1, 0, 0, 1, 0, 0, 0, 1, 1, 3, 1]),
)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([9, 0], 160),
        ([1, 1], 130),
        ([np.nan, np.nan], 135),
        ([1e308, 1], 110 + 10 * REACH),
    ],
)
def test_it_predicts_in_the_data_units(row, expected):
    assert ABSOLUTE.predict(np.array([row], float)) == pytest.approx([expected])


def test_many_rows_and_none():
    x = np.c_[np.linspace(0, 10, 400_000), np.ones(400_000)]
    np.testing.assert_allclose(ABSOLUTE.predict(x), 110 + 5 * np.abs(x[:, 0] - 5))
    assert ABSOLUTE.predict(x[:0]).shape == (0,)


def test_an_input_with_no_spread_is_ignored():
    network = replace(ABSOLUTE, spread=np.array([0.0, 1.0, 10.0]))
    assert network.predict(np.array([[1e9, 1.0]])) == pytest.approx([110])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"widths": (4,)}, "need 17 weights"),
        ({"widths": (0,)}, "at least one unit"),
        ({"widths": (1,) * 9}, "hidden layers is over the limit"),
        ({"widths": (5000,)}, "units in a layer is over the limit"),
        ({"widths": (4096, 4096)}, "weights is over the limit"),
        ({"centre": np.zeros(2)}, "scaling does not fit"),
        ({"spread": -np.ones(3)}, "negative"),
    ],
)
def test_a_network_that_does_not_add_up_is_refused(change, message):
    with pytest.raises(FedxaiError, match=message):
        replace(ABSOLUTE, **change)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"widths": (64, -1)}, "at least one unit"),
        ({"rounds": 0}, "at least 1"),
        ({"rounds": 9001}, "training rounds"),
        ({"local_steps": 10_000}, "training steps"),
        ({"sampling_rate": 0.0}, "samplingRate"),
        ({"learning_rate": float("nan")}, "learningRate"),
        ({"proximal": -1.0}, "proximal"),
        ({"server_momentum": 1.0}, "serverMomentum"),
    ],
)
def test_bad_options_are_refused_by_name(option, message):
    with pytest.raises(FedxaiError, match=message):
        NetworkOptions(**option)


def file_of(network):
    schema = Schema(Column("price"), (Column("size"), Column("colour", ("red",))))
    model = Model(
        method="fedavg", schema=schema, rows=1, predictor=network, centres=np.ones((1, 2))
    )
    return encode_model(model)


def large(dtype):
    weights = np.random.default_rng(0).normal(size=91_501).astype(dtype)
    return replace(ABSOLUTE, widths=(300, 300), weights=weights.astype(np.float64))


def test_a_prediction_does_not_depend_on_the_other_rows_to_the_last_digit():
    network, x = large(np.float64), np.c_[np.linspace(0, 9, 67), np.zeros(67)]
    assert list(network.predict(x)) == [network.predict(row[None]).item() for row in x]


@pytest.mark.parametrize(("dtype", "form"), [(np.float32, dict), (np.float64, list)])
def test_many_weights_are_packed_unless_that_would_change_one(dtype, form):
    data = file_of(large(dtype))
    assert isinstance(json.loads(data)["predictor"]["weights"], form)
    assert np.array_equal(decode_model(data).predictor.weights, large(dtype).weights)


@pytest.mark.parametrize(
    "packed",
    [7, "?", "AAA=", "AAAAAA==", base64.b64encode(b"\xff" * 4 * 91_501).decode()],
    ids=["number", "not base64", "half a weight", "too few", "NaN"],
)
def test_damaged_packed_weights_are_refused(packed):
    content = json.loads(file_of(large(np.float32)))
    content["predictor"]["weights"]["float32"] = packed
    with pytest.raises(FedxaiError, match="the model is not valid.*weights"):
        decode_model(json.dumps(content).encode())


def test_the_model_file_and_the_aggregator_need_no_torch(tmp_path):
    (tmp_path / "model.json").write_bytes(file_of(ABSOLUTE))
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "import numpy, fedxai_core.learning.methods.fedavg, fedxai_core.queries.registry\n"
        "print(fedxai_core.load_model('model.json').predictor.predict(numpy.array([[9.0, 0]])))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"[160.]\n"
