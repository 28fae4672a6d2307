import math
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy import linalg, stats

from fedxai_core.errors import FedxaiError
from fedxai_core.model.features import Features
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.queries.sgd import GRADIENT_NORM
from fedxai_core.queries.train import Train
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_security.audit.rehearsal import in_slots, rehearse
from fedxai_security.privacy import neural
from fedxai_security.privacy.accounting import Cost, Filter, Sgd, cost_of

torch = pytest.importorskip("torch")
opacus = pytest.importorskip("opacus")
ghost = pytest.importorskip("fedxai_security.privacy.dpsgd")

SCHEMA = Schema(Column("y"), (Column("a"), Column("b"), Column("c")))
EVERY_ROW = Sgd(rate=1.0, noise_multiplier=1.0, steps=1000)


def query_for(widths=(8, 8), weights=None, **settings):
    count = weight_count(layer_shapes(3, widths))
    if weights is None:
        weights = np.random.default_rng(0).normal(size=count) / 2
    network = Network(Features((0, 0, 0), np.zeros(3)), np.zeros(4), np.ones(4), widths, weights)
    return replace(Train(1, network, 1.0, 0.0, 0.0, batch=10.0, rows=100.0, seed=0), **settings)


def table(count, seed=1):
    values = np.random.default_rng(seed).normal(size=(count, 4))
    return Rows(values[:, :3], values[:, 3])


def train(query, rows, sgd):
    return neural.train(query, in_slots(rows), max(1, len(rows)), sgd, 1e-12)


@pytest.fixture
def silent(monkeypatch):
    monkeypatch.setattr(ghost.SecretRandom, "normal", lambda _, count: torch.zeros(count))


def clipped_sums(query, rows, sgd=EVERY_ROW):
    """What each step is about to add its noise to."""
    sums, add_noise = [], ghost._Optimizer.add_noise

    def record(optimizer):
        sums.append(np.concatenate([p.summed_grad.numpy().ravel() for p in optimizer.params]))
        add_noise(optimizer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ghost._Optimizer, "add_noise", record)
        train(query, rows, sgd)
    return np.array(sums)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_steps_equal_those_of_opacus_with_whole_per_row_gradients(silent, monkeypatch):
    from fedxai_core.queries.replica import Replica

    monkeypatch.setattr(ghost, "_CHUNK_ROWS", 50)
    query = query_for(steps=3, learning_rate=0.02, weight_decay=0.1, proximal=2.0)
    rows = table(130)
    replica = Replica(query, torch.float64)
    module = opacus.GradSampleModule(replica.module, loss_reduction="sum")
    optimizer = opacus.optimizers.DPOptimizer(
        replica.optimizer, noise_multiplier=0, max_grad_norm=GRADIENT_NORM, expected_batch_size=10
    )
    for _ in range(3):
        x, y = replica.tensors(rows)
        replica.loss(module(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert np.abs(replica.update()).max() > 0.01
    np.testing.assert_allclose(train(query, rows, EVERY_ROW)[0], replica.update(), atol=1e-6)


@pytest.mark.parametrize("count", [0, 5])
def test_steps_without_rows_carry_the_full_noise(count):
    query = query_for((100, 100), steps=4, learning_rate=0.5)
    update = train(query, table(count), Sgd(1e-12, 3.0, 4))[0].ravel()
    deviation = 0.5 * 3.0 * GRADIENT_NORM * math.sqrt(4) / 10
    assert update.std() == pytest.approx(deviation, rel=0.05)
    assert stats.kstest(update / deviation, "norm").pvalue > 1e-7


def test_no_seed_repeats_the_noise_or_the_batches():
    def run():
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        noise = train(query_for(), table(0), EVERY_ROW)[0]
        return noise, clipped_sums(query_for(), table(100), Sgd(0.5, 1.0, 1))

    for first, second in zip(run(), run(), strict=True):
        assert not np.allclose(first, second)


@pytest.mark.parametrize("count", [40, 41, 400])
def test_rate_and_step_count_do_not_follow_the_row_count(count):
    # Each row's clipped gradient is 1 on the bias and 0 elsewhere, so a step's sum counts its rows.
    rows = Rows(np.zeros((count, 3)), np.full(count, -10.0))
    query = query_for((), np.zeros(4), steps=400, learning_rate=0.0)
    drawn = clipped_sums(query, rows, Sgd(0.25, 1.0, 400))[:, -1]
    assert len(drawn) == 400
    assert stats.binomtest(round(drawn.sum()), 400 * count, 0.25).pvalue > 1e-7
    assert 0.6 < drawn.var() / (count * 0.25 * 0.75) < 1.6


@pytest.mark.parametrize("count", [0, 1, 2, 1025])
def test_the_normaliser_does_not_follow_the_row_count(silent, count):
    rows = Rows(np.zeros((count, 3)), np.full(count, -10.0))
    query = query_for((), np.zeros(4), steps=3, learning_rate=0.01)
    bias = train(query, rows, EVERY_ROW)[0].ravel()[-1]
    assert bias == pytest.approx(-0.01 * 3 * count / 10, rel=1e-5)


def test_a_person_gives_one_row_to_each_step_and_another_in_the_next_round():
    x, persons = np.zeros((30, 3)), np.arange(30, dtype=np.uint64) % 10
    rows = Rows(x, np.repeat([-10.0, -10.0, 10.0], 10), persons=persons)
    queries = [query_for((), np.zeros(4), learning_rate=0.0, seed=seed) for seed in range(3)]
    assert sum(clipped_sums(query, rows)[0, -1] for query in queries) == pytest.approx(10, abs=1e-3)
    alike = Rows(x, np.full(30, -10.0), persons=persons)
    assert clipped_sums(queries[0], alike)[0, -1] == pytest.approx(10, abs=1e-3)


def test_every_batch_has_one_size_whatever_was_drawn(monkeypatch):
    sizes, clip = [], ghost._clip
    monkeypatch.setattr(ghost, "_clip", lambda *a: (sizes.append(len(a[2])), clip(*a)))
    for count in (0, 1, 900):
        neural.train(query_for(steps=5), in_slots(table(count)), 1000, Sgd(0.1, 1.0, 5), 1e-12)
    assert sizes == [ghost.batch_size(1000, 0.1, 1e-12 / 5)] * 15


@pytest.mark.parametrize(("slots", "rate"), [(100, 0.01), (5000, 0.05), (10**7, 1e-4), (900, 0.9)])
def test_a_batch_overflows_less_often_than_is_paid_for(slots, rate):
    size = ghost.batch_size(slots, rate, 1e-13)
    assert size == slots or stats.binom.sf(size - 1, slots, rate) <= 1e-13


MAGNITUDES = st.sampled_from([0.0, 1e-300, 1e-160, 1e-20, 1.0, 1e3, 1e20, 1e154, 1e300])
CELLS = st.floats() | st.sampled_from([math.nan, math.inf, 1e308, 0.0])


@given(
    st.lists(MAGNITUDES, min_size=6, max_size=6),
    MAGNITUDES,
    st.lists(CELLS, min_size=4, max_size=4),
    st.integers(0, 50),
)
def test_no_row_and_no_weights_break_the_clip(magnitudes, spread, cells, count):
    query = query_for()
    sizes = [part.size for layer in query.network.layers() for part in layer]
    weights = query.network.weights * np.repeat(magnitudes, sizes)
    network = replace(query.network, weights=weights, spread=np.full(4, spread))
    query, rows = replace(query, network=network), table(count + 1)
    rows.x[0], rows.y[0] = cells[:3], cells[3]
    moved = clipped_sums(query, rows) - clipped_sums(query, rows[1:])
    assert np.linalg.norm(moved) <= GRADIENT_NORM * (1 + 1e-9)


def rounding_magnifier():
    """The second layer is zero but for rounding, so rounding alone decides which units are on."""
    rng = np.random.default_rng(0)
    first, biases = rng.normal(size=(67, 3)), 100 + rng.normal(size=67)
    second = linalg.null_space(np.c_[first, biases].T).T[:5]
    parts = [first.ravel(), biases, second.ravel(), np.zeros(5), rng.normal(size=6)]
    return query_for((67, 5), np.concatenate(parts))


def test_weights_that_magnify_rounding_do_not_let_one_row_move_the_others():
    query, rows = rounding_magnifier(), table(160)
    sums = [clipped_sums(query, rows[start:])[0] for start in range(161)]
    assert np.linalg.norm(np.diff(sums, axis=0), axis=1).max() <= GRADIENT_NORM * (1 + 1e-9)


def test_nor_do_they_let_one_row_move_the_predictions_that_are_evaluated():
    network, x = rounding_magnifier().network, table(600).x
    network = replace(network, weights=np.append(network.weights[:-1], 0))
    together = network.predict(x)
    assert together.any()
    for start in (1, 2, 3, 90, 599):
        np.testing.assert_array_equal(network.predict(x[start:]), together[start:])


def test_a_row_whose_gradient_overflows_adds_nothing():
    weights = np.array([1e308, 0, 0, 0, 1e-30, 0])
    query, rows = query_for((1,), weights), Rows(np.array([[5.0, 0, 0], [-1, 0, 0]]), np.ones(2))
    np.testing.assert_array_equal(clipped_sums(query, rows), clipped_sums(query, rows[1:]))
    assert clipped_sums(query, rows).any()


@pytest.mark.parametrize("count", [0, 20])
def test_a_network_for_other_columns_fails_whatever_the_rows(count):
    with pytest.raises(FedxaiError, match="expected inputs"):
        train(query_for(), Rows(np.ones((count, 2)), np.ones(count)), Sgd(1e-9, 1.0, 1))


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(("epsilon", "rate"), [(3.0, 0.05), (1.0, 0.01), (8.0, 1.0)])
def test_the_charge_agrees_with_the_accountant_of_opacus(epsilon, rate):
    from opacus.accountants import RDPAccountant
    from opacus.accountants.analysis.rdp import compute_rdp

    spec = JobSpec(SCHEMA, "fedavg", epsilon=epsilon, network=NetworkOptions(sampling_rate=rate))
    cost, accountant = cost_of(spec), RDPAccountant()
    sgd, orders = cost.sgd, list(range(2, 64))
    for _ in range(spec.network.rounds * spec.network.local_steps):
        accountant.step(noise_multiplier=sgd.noise_multiplier, sample_rate=rate)
    theirs = accountant.get_epsilon(spec.delta, alphas=orders)
    assert Cost(sgd=sgd).epsilon(spec.delta) == pytest.approx(theirs, rel=1e-9)

    order = Filter.of(10.0, 1e-6).order
    renyi = compute_rdp(
        q=rate, noise_multiplier=sgd.noise_multiplier, steps=sgd.steps, orders=[order]
    )
    assert Cost(sgd=sgd).renyi(order) == pytest.approx(renyi[0], rel=1e-9)

    # The job's sums together are one Gaussian mechanism on all rows.
    accountant.step(noise_multiplier=1 / math.sqrt(2 * cost.rho), sample_rate=1.0)
    assert 0.99 * epsilon < accountant.get_epsilon(0.9 * spec.delta, alphas=orders) <= epsilon


def test_a_private_job_learns_what_no_linear_model_can():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    rows = Rows(50 + 10 * x, 1000 + 100 * np.abs(x[:, 0]) + 10 * rng.normal(size=6000))
    options = NetworkOptions(widths=(32,), rounds=40)
    model = rehearse(JobSpec(SCHEMA, "fedavg", holdout=0, network=options), rows[:5000], clients=3)
    test = rows[5000:]
    assert np.mean((model.predictor.predict(test.x) - test.y) ** 2) < 0.25 * test.y.var()


def test_without_torch_the_gate_still_loads_and_names_the_install_command():
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from fedxai_security import gate\n"
        "gate.neural.require_torch()"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'FedxaiError: fedavg needs torch and Opacus: run pip install ".[neural]"' in error
    neural.require_torch()
