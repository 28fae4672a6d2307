import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Checkpoint, Context, Sums, run_local
from fedxai_core.learning.job import learn
from fedxai_core.learning.methods import fedavg
from fedxai_core.queries.registry import decode_query
from fedxai_core.queries.train import Train
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec, NetworkOptions
from tests.security.privacy.asked import SCHEMAS, ordinary_rows

pytest.importorskip("torch")

SCHEMA = Schema(
    Column("y"), (Column("a"), Column("b"), Column("kind", ("p", "q")), Column("constant"))
)


def table(count, seed=0):
    rng = np.random.default_rng(seed)
    a, b, kind = rng.normal(size=count), rng.normal(size=count), rng.integers(3, size=count)
    y = 1e6 + 1e3 * (np.abs(a) + b * (kind == 1) + 0.05 * rng.normal(size=count))
    x = np.c_[1e-4 * a, 1e9 + 1e5 * b, kind, np.full(count, 7.0)]
    x[::100, 1] = np.nan
    return Rows(x, y)


def learner(clients=3, checkpoint=None, **options):
    network = NetworkOptions(**{"widths": (24,), "rounds": 40} | options)
    context = Context(clients=clients, checkpoint=checkpoint or Checkpoint())
    return fedavg.learn(JobSpec(SCHEMA, "fedavg", exact=True, network=network), context)


def unexplained(fit):
    test = table(1000, seed=1)
    return np.mean((fit.predictor.predict(test.x) - test.y) ** 2) / test.y.var()


def first_training_query(rows):
    running = learner()
    ask = next(running)
    while not isinstance(ask.query, Train):
        values = ask.query.total(rows)
        ask = running.send(Sums(values, [0.0] * len(values), 3))
    return decode_query(pack(ask.query))


def test_it_learns_in_any_units_with_categories_gaps_and_an_empty_client():
    rows = table(1500)
    fit = run_local(learner(4), [rows[:1000], rows[1000:1499], rows[1499:], rows[:0]])
    assert unexplained(fit) < 0.05
    assert len(fit.centres) > 1
    assert fit.centres.shape[1] == len(SCHEMA.inputs)


@pytest.mark.parametrize("outcome", ["binary", "classes", "amount"])
def test_it_learns_every_outcome_and_keeps_the_mean(outcome):
    schema, rng = SCHEMAS[outcome], np.random.default_rng(2)
    rows, fresh = ordinary_rows(schema, 3000, rng), ordinary_rows(schema, 3000, rng)
    spec = JobSpec(schema, "fedavg", exact=True, network=NetworkOptions((24,), 40))
    model = run_local(learn(spec, Context()), [rows])
    loss, scores = model.predictor.loss, model.predictor.scores
    assert model.headline.value < 0.75 * model.headline.baseline
    observed, expected = loss.observed(fresh), loss.expected(scores(fresh.x), fresh)
    assert expected.mean(axis=0) == pytest.approx(observed.mean(axis=0), rel=0.08)


def test_predictions_stay_near_the_target_however_wild_the_inputs():
    rows = table(600)
    predictor = run_local(learner(1, rounds=10), [rows]).predictor
    predictions = predictor.predict(np.array([[1e9, 1e30, 0, 7], [-1e9, 1e30, 1, 7]]))
    assert np.abs(predictions - rows.y.mean()).max() < 1.5 * np.ptp(rows.y)


def test_server_momentum_helps_unlike_clients():
    rows = table(1500)
    parts = [rows[part] for part in np.array_split(np.argsort(rows.y), 3)]
    plain = unexplained(run_local(learner(server_momentum=0.0), parts))
    assert unexplained(run_local(learner(), parts)) < min(plain / 2, 0.15)


def test_the_proximal_term_holds_a_client_near_the_global_weights():
    rows = table(300)
    query = replace(first_training_query(rows), steps=50)
    free, held = (replace(query, proximal=mu).total(rows)[0] for mu in (0.0, 2.0))
    assert 0 < np.linalg.norm(held) < np.linalg.norm(free) / 3


def test_updates_are_weighted_by_rows():
    rows = table(300)
    query = replace(first_training_query(rows), batch=1000.0)
    once, thrice = rows[:50], rows[np.tile(np.arange(50), 3)]
    whole = replace(query, rows=50.0).total(once)[0]
    assert np.abs(whole).max() > 0.01
    np.testing.assert_allclose(query.total(once)[0], whole * 50 / 300, atol=1e-6)
    np.testing.assert_allclose(query.total(thrice)[0], whole * 150 / 300, atol=1e-6)
    assert not query.total(rows[:0])[0].any()


def test_a_row_beyond_the_fence_is_not_trained_on():
    rows = table(300)
    query = replace(first_training_query(rows), batch=1000.0)
    answers = []
    for typo in (1e15, -1e15):
        rows.y[0] = typo
        answers.append(query.total(rows)[0])
    np.testing.assert_array_equal(*answers)


def test_a_constant_target_is_predicted():
    rows = Rows(table(60).x, np.full(60, 4.5))
    assert run_local(learner(1, rounds=2), [rows]).predictor.predict(rows.x) == pytest.approx(4.5)


@pytest.mark.parametrize("survived", [1, 4, 6])
def test_a_resumed_job_gives_the_same_weights(survived):
    states = []

    class Recording(Checkpoint):
        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if name == "rounds" and hasattr(self, "vectors"):
                states.append([vector.copy() for vector in self.vectors])

    rows = table(300)
    parts = [rows[:100], rows[100:]]
    whole = run_local(learner(2, Recording(), rounds=6), parts)
    saved = states[survived - 1]
    states.clear()
    resumed = run_local(learner(2, Recording(survived, saved), rounds=6), parts)
    assert pack(resumed.predictor) == pack(whole.predictor)
    assert len(states) == 6 - survived


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 0},
        {"steps": 10**9},
        {"learning_rate": float("nan")},
        {"weight_decay": -1.0},
        {"batch": 0.0},
        {"rows": float("inf")},
        {"seed": -1},
    ],
)
def test_a_hostile_query_is_refused(change):
    with pytest.raises(FedxaiError):
        replace(first_training_query(table(50)), **change)


def test_too_many_weights_are_refused_before_any_round():
    schema = Schema(Column("y"), tuple(Column(f"x{i}") for i in range(200)))
    spec = JobSpec(schema, "fedavg", network=NetworkOptions(widths=(4090, 4090)))
    with pytest.raises(FedxaiError, match="weights is over the limit"):
        next(fedavg.learn(spec, Context(noise=1.0)))
