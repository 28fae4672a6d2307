"""Networks under masks: exact sums, flaky clients, checkpoints, and the largest sum."""

import time
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks import memory, soak
from fedxai_core import limits
from fedxai_core.codec import from_json, to_json
from fedxai_core.errors import FedxaiError
from fedxai_core.model.features import Features
from fedxai_core.model.file import decode_model
from fedxai_core.model.network import Network
from fedxai_core.queries.train import Train
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_security.audit.log import Released
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_services.simulation.local import free_address
from tests.faults.rig import SECONDS, Launcher, Rig, error_of
from tests.security.harness import SCHEMA, Group, some_rows
from tests.services.federations import eventually

pytest.importorskip("torch")

NETWORK = NetworkOptions(widths=(16,), rounds=12)
EXACT = JobSpec(SCHEMA, "fedavg", exact=True, holdout=0, network=NETWORK)
PRIVATE = replace(EXACT, exact=False)
SAVE = "fedxai_services.storage.store:Store.save_checkpoint"
TRAIN = "fedxai_core.queries.train:Train.total"


@pytest.fixture(scope="module")
def launcher():
    with closing(Launcher("fedxai_security.privacy.dpsgd", "torch._dynamo")) as launcher:
        yield launcher


def train_query(learning_rate, rows):
    weights = np.random.default_rng(0).normal(0, 0.3, 33)
    network = Network(Features((0, 0), np.zeros(2)), np.zeros(3), np.ones(3), (8,), weights)
    return Train(4, network, learning_rate, 0.0, 0.0, batch=32.0, rows=float(rows), seed=1)


def training_rounds(rig, job):
    sums = [record for record in soak.records(rig) if isinstance(record, Released)]
    return [record for record in sums if (record.job, record.query) == (job, "train")]


@pytest.mark.parametrize("learning_rate", [0.1, 0.0])
def test_a_masked_round_is_the_plain_weighted_mean(tmp_path, learning_rate):
    from fedxai_core.queries.replica import plain_sgd

    sizes = [40, 900, 0, 3000]
    parts = [some_rows(size, size) for size in sizes]
    query = train_query(learning_rate, sum(sizes))
    plain = np.average([plain_sgd(query, part) for part in parts], axis=0, weights=sizes)
    with closing(Group(tmp_path, parts)) as group:
        group.open(EXACT)
        (step,) = Layout(query, group.show(query), len(parts)).steps
        (masked,) = group.sum(query).values
    assert step < 1e-7 and plain.any() == masked.any() == bool(learning_rate)
    assert np.abs(masked - plain).max() <= len(parts) * step / 2


def test_an_update_out_of_range_fails_the_job_by_name(rig):
    rig.submit(replace(EXACT, network=replace(NETWORK, learning_rate=100.0)))
    assert "clients had a value out of range" in rig.failure()
    assert "between -8 and 8" in "".join(map(rig.log, rig.clients))


def test_a_network_has_no_state_that_the_sum_leaves_out():
    import torch

    from fedxai_core.queries.replica import Replica

    query = train_query(0.1, 100)
    state = Replica(query, torch.float32).module.state_dict()
    assert sum(part.numel() for part in state.values()) == query.blocks()[0].size
    with pytest.raises(FedxaiError, match="unknown field `batchNorm`"):
        from_json(to_json(NETWORK).replace(b"{", b'{"batchNorm": true,'), NetworkOptions, "it")


def test_a_killed_aggregator_resumes_from_its_checkpoint(rig):
    right = rig.train(EXACT, "undisturbed")
    for when in ("before", "after"):
        rig.restart("aggregator", ("die", SAVE, when, 7))
        with rig.supervised():
            assert rig.train(EXACT, when) == right
        assert len(training_rounds(rig, when)) == NETWORK.rounds + (when == "before")
    rig.restart("c1", ("die", TRAIN, "after", 5))
    with rig.supervised():
        assert rig.train(EXACT, "client") == right
    assert rig.deaths == ["aggregator", "aggregator", "c1"]
    rig.audit()


def test_and_no_client_pays_for_a_round_of_training_twice(rig):
    rig.restart("aggregator", ("die", SAVE, "before", 7))
    with rig.supervised():
        rig.train(PRIVATE)
    assert rig.deaths == ["aggregator"]
    for name in rig.clients:
        charges = [entry.charge for entry in rig.entries(name) if entry.charge]
        views = [charge.view for charge in charges if charge.query == "train"]
        assert len(views) == len(set(views)) == NETWORK.rounds
    rig.audit()


def test_a_damaged_checkpoint_gives_no_wrong_model(rig):
    rig.restart("aggregator", ("die", SAVE, "after", 3))
    rig.submit(EXACT)
    rig.processes["aggregator"].communicate()
    rig.flip_a_bit("checkpoints", "vector")
    rig.start("aggregator")
    assert "the checkpoint is damaged" in rig.failure()


def test_a_client_without_torch_refuses_before_anything_is_spent(make_rig):
    rig = make_rig()
    rig.faults["c2"] = [("uninstall", "torch")]
    rig.start_all()
    rig.submit(PRIVATE)
    assert rig.failure().startswith("c2 refused") and 'pip install ".[neural]"' in rig.failure()
    assert not any(rig.entries(name)[-1].standing.spent for name in rig.clients)


def test_training_blocks_neither_keepalives_nor_metrics(make_rig):
    rig, monitor = make_rig(keepaliveSeconds=2), free_address()
    rig.configure("c1", monitor=monitor, keepaliveSeconds=2)
    rig.faults["c1"] = [("toil", TRAIN, flag := rig.folder / "training")]
    rig.start_all()
    rig.submit(replace(EXACT, network=replace(NETWORK, rounds=1)))
    eventually(flag.exists, SECONDS)
    until = time.monotonic() + 8  # a ping and its time-out take six seconds
    while time.monotonic() < until:
        assert "fedxai_" in rig.metrics(monitor) and "fedxai_" in rig.metrics()
        time.sleep(0.3)
    assert "client left" not in rig.log("aggregator")
    flag.unlink()
    rig.model()


def test_twenty_clients_that_each_die_one_round_in_twenty_finish_inside_epsilon(make_rig):
    rig, seeds = make_rig(20, rows=1000), count()

    def flaky(_):
        return [("flaky", next(seeds), 20)]

    rig.faults = {name: flaky(name) for name in rig.clients}
    rig.start_all()
    with rig.supervised(flaky):
        data = rig.train(replace(PRIVATE, network=replace(NETWORK, rounds=20, local_steps=4)))
    assert len(rig.deaths) > 15 and "aggregator" not in rig.deaths
    assert decode_model(data).privacy.epsilon == 3
    # No linear model explains more than a quarter of these rows' variance.
    assert error_of(data) < 0.5
    for name in rig.clients:
        assert rig.entries(name)[-1].account.used.epsilon(1e-6) <= 3
    assert rig.audit().jobs[0].epsilon <= 3


def test_the_largest_sum_goes_through_grpc_in_under_four_vectors(launcher, tmp_path):
    assert 0.998 * limits.VALUES < memory.WEIGHTS <= limits.VALUES
    with Rig(launcher, tmp_path, memory.small_clients(tmp_path, 3)) as rig:
        rig.start_all()
        spec = replace(memory.SPEC, holdout=0, network=replace(memory.SPEC.network, rounds=2))
        assert 2.5 < memory.peak_of_job(rig, spec, memory.idle_memory(rig)) < 4
