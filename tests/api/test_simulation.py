"""`fedxai.simulate` on data frames."""

import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fedxai


def frame(seed, rows=400):
    random = np.random.default_rng(seed)
    dose, ward = random.uniform(0, 10, rows), random.choice(["east", "main"], rows)
    stay = 2 * dose + 5 * (ward == "east") + random.normal(0, 0.1, rows)
    return pd.DataFrame({"stay": stay, "dose": dose, "ward": pd.Categorical(ward)})


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    handler = signal.getsignal(signal.SIGTERM)
    yield
    assert not list(tmp_path.iterdir()) and signal.getsignal(signal.SIGTERM) == handler


def test_named_frames_are_the_clients():
    sites, states = {name: frame(n) for n, name in enumerate(["St Mary", "north", "west"])}, []
    model = fedxai.simulate(sites, target="stay", exact=True, progress=states.append)
    assert states[-1].clients == ("north", "st-mary", "west")
    assert model.predict(frame(9)) == pytest.approx(frame(9)["stay"], abs=0.6)
    assert sites["west"].equals(frame(2))


def test_one_frame_is_dealt_out_quietly_and_privately_from_any_thread(capfd):
    with ThreadPoolExecutor() as pool:
        job = pool.submit(fedxai.simulate, frame(0, 5000), target="stay", clients=3, progress=False)
    privacy = job.result().privacy
    assert (privacy.epsilon, privacy.smallest_cohort) == (3, 3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([], TypeError, "empty"),
        ({}, fedxai.FedxaiError, "the frame"),
        (np.zeros((9, 2)), TypeError, "the frame must be a data frame"),
        ([frame(0), None], TypeError, "frame 2 must be"),
        ([frame(0), frame(1).drop(columns="stay")], fedxai.FedxaiError, "frame 2"),
        ({"a": frame(0), "b": frame(1)[:0]}, fedxai.FedxaiError, "the frame 'b'"),
        (frame(0)[["stay", "dose", "dose"]], fedxai.FedxaiError, "twice"),
    ],
)
def test_bad_data_is_named(data, error, message):
    with pytest.raises(error, match=message):
        fedxai.simulate(data, target="stay", progress=False)
