"""Two aggregators on PostgreSQL. The operator and the clients dial the one that stands by."""

import shutil

import pytest

from benchmarks.soak import add_replica
from tests.faults.rig import RELEASE, SECONDS
from tests.faults.test_state import fedxai
from tests.security.harness import EXACT, PRIVATE
from tests.services.federations import eventually

LEASE = 3


def use_database(rig, url):
    (rig.folder / "url").write_text(url)
    rig.configure("aggregator", state=None, database={"urlFile": "url", "leaseSeconds": LEASE})


@pytest.fixture
def pair(make_rig, postgres):
    """The replica "other" leads. Its event loop stops before it logs a third sum, until the file
    `held` goes."""
    rig = make_rig()
    use_database(rig, postgres.database(superuser=False))
    add_replica(rig, "other")
    rig.restart("other", ("hold", RELEASE, 3, rig.folder / "held"))
    rig.logs("other", "aggregator started")
    rig.start("aggregator", *rig.clients)
    rig.wait_for_clients()
    return rig


def amid_a_job(rig, spec):
    rig.submit(spec)
    eventually((rig.folder / "held").exists, SECONDS)


def test_the_standby_finishes_the_job_of_a_killed_leader(pair, right):
    assert "\nfedxai_aggregator_leading 0" in pair.metrics()
    amid_a_job(pair, EXACT)
    pair.kill("other")
    assert pair.model() == right
    assert "job resumed" in pair.log("aggregator") and pair.audit().jobs
    assert "\nfedxai_aggregator_leading 1" in pair.metrics()


def test_a_frozen_leader_that_wakes_with_a_sum_in_hand_cannot_fork_the_log(pair):
    amid_a_job(pair, PRIVATE)
    pair.logs("aggregator", "job resumed")
    (pair.folder / "held").unlink()
    model = pair.model()
    pair.logs("other", "standing by")
    assert [job.name for job in pair.audit().jobs] == ["job"]
    pair.kill("aggregator")
    pair.logs("other", "aggregator started", 2)
    pair.start("aggregator")
    assert pair.model() == model


def test_a_job_outlasts_a_restart_of_the_database(make_rig, postgres, right):
    rig = make_rig()
    use_database(rig, postgres.database(superuser=False))
    rig.start_all()
    with rig.held("c1", EXACT):
        postgres.stop()
        try:
            rig.logs("aggregator", "without the database")
        finally:
            postgres.start()
    assert rig.model() == right and rig.audit().jobs


def test_the_state_moves_to_postgresql_and_back(rig, postgres):
    models = {"on-disk": rig.train(PRIVATE, "on-disk")}
    backup = fedxai(rig, "aggregator", "backup", "-")
    use_database(rig, postgres.database(superuser=False))
    rig.restart("aggregator")
    rig.wait_for_clients()
    assert b"Restored 1 jobs" in fedxai(rig, "aggregator", "restore", "-", data=backup)
    rig.logs("aggregator", "aggregator started", 3)
    models["on-server"] = rig.train(PRIVATE, "on-server")
    backup = fedxai(rig, "aggregator", "backup", "-")

    rig.kill("aggregator")
    shutil.rmtree(rig.folder / "state/aggregator")
    rig.configure("aggregator", state="state/aggregator", database=None)
    fedxai(rig, "aggregator", "restore", "-", data=backup)
    rig.start("aggregator")
    assert {name: rig.model(name) for name in models} == models
    assert list(rig.job("on-disk").served_as) == ["default"]
    assert [job.name for job in rig.audit().jobs] == list(models)
