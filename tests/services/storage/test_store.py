"""The same state on either database."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Checkpoint
from fedxai_core.studies import Study
from fedxai_security.audit.log import Released, read_record
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_services.aggregator.promotion import decide, promote_on_upgrade
from fedxai_services.storage.errors import Damaged, Deposed
from fedxai_services.storage.jobs import Holdout, Result
from fedxai_services.storage.postgres import Postgres
from fedxai_services.storage.store import Store
from tests.security.harness import PRIVATE
from tests.services.federations import eventually

OWN = Credentials(*pki.issue(pki.new_ca(), Identity("f", "aggregator", "hub"), ["hub"]))
USUAL = Holdout("RMSE", 2.0, 0.1)


@pytest.fixture
def url(postgres, tmp_path):
    (tmp_path / "url").write_text(postgres.database(superuser=False) + "\n")
    return tmp_path / "url"


def leader(url, lease=60):
    db = Postgres(url, "somewhere:1")
    eventually(lambda: db.lead(lease))
    return db


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    place = tmp_path if request.param == "sqlite" else leader(request.getfixturevalue("url"))
    with closing(Store(place, lambda: OWN)) as store:
        yield store


def succeed(store, name, holdout=USUAL, promote="IfFirst", model_name="default", spec=PRIVATE):
    job = store.submit(name, spec, "someone", model_name, promote)
    decision = decide(store, job, holdout)
    store.end(name, "succeeded", "", name.encode(), Result(holdout), decision.by)
    return decision


def records(store):
    found = [read_record(data).link.record for data in store.log()]
    return [(type(record).__name__, record.job) for record in found]


def test_a_running_job_reads_back_whole(store):
    store.start(store.submit("job", PRIVATE, "someone"), b"terms")
    totals = np.arange(600, dtype="<u8").reshape(2, -1)
    for view, cohort, total in zip((b"1", b"2"), ("abc", "bcde"), totals, strict=True):
        record = Released("job", view, "count", "", tuple(cohort), digest(total.data), 0.1)
        store.release(record, total.data.cast("B"), sync=False)
    checkpoint = Checkpoint()
    checkpoint.rounds, checkpoint.vectors = 7, [np.arange(5, dtype="<f4"), np.ones(3)]
    store.save_checkpoint("job", checkpoint)

    job, saved = store.newest_job("running"), store.checkpoint("job")
    assert (job.spec, job.rounds, job.smallest_cohort, job.clients) == (PRIVATE, 2, 3, "a b c d e")
    journal = store.journal("job", store.released("job"))
    assert [known.total for known in journal] == [total.tobytes() for total in totals]
    assert saved.rounds == 7 and [v.tolist() for v in saved.vectors] == [[0, 1, 2, 3, 4], [1, 1, 1]]
    store.end("job", "failed", "a client said \0 and 100%")
    assert store.newest_job().error.endswith("100%") and not store.checkpoint("job").vectors
    assert store.job("\0") is None


def test_only_the_first_success_of_a_name_is_promoted_unasked(store):
    succeed(store, "first")
    succeed(store, "throwaway")
    succeed(store, "other", model_name="risk")
    assert store.models.served() == {"default": "first", "risk": "other"}
    succeed(store, "asked", Holdout("RMSE", 9.0, 5.0), "Always")
    assert store.models.served()["default"] == "asked"


@pytest.mark.parametrize(
    ("holdout", "objection"),
    [
        (Holdout("RMSE", 1.5, 0.3), None),
        (Holdout("RMSE", 2.05, 0.1), None),
        (Holdout("RMSE", 2.2, 0.1), "may be worse"),
        (Holdout("RMSE", 1.0, 4.0), "may be worse"),
        (None, "no holdout error"),
    ],
)
def test_retraining_is_promoted_only_if_it_is_not_worse(tmp_path, holdout, objection):
    with closing(Store(tmp_path, lambda: OWN)) as store:
        succeed(store, "old")
        decision = succeed(store, "new", holdout, "IfNotWorse")
        assert store.models.served()["default"] == ("old" if objection else "new")
        assert (objection or "") in decision.why_not


def test_withdrawing_goes_back_and_nothing_follows_the_last_by_itself(store):
    for name in "abc":
        succeed(store, name)
    for name in "bcb":
        store.models.promote(name, "default", "someone")
    with pytest.raises(FedxaiError, match="is that of 'b'"):
        store.models.withdraw("default", "someone", "c")
    for before in ({"default": "c"}, {"default": "a"}, {}):
        store.models.withdraw("default", "someone")
        assert store.models.served() == before
    succeed(store, "d")
    assert "a person must decide" in succeed(store, "e", promote="IfNotWorse").why_not
    promote_on_upgrade(store)
    with pytest.raises(FedxaiError, match="no model is served"):
        store.models.withdraw("default", "someone")


def test_an_upgrade_promotes_the_model_that_was_served(store):
    for name in ("old", "new"):
        store.submit(name, PRIVATE, "someone")
        store.end(name, "succeeded", model=name.encode())
    promote_on_upgrade(store)
    promote_on_upgrade(store)
    assert records(store)[2:] == [("Promoted", "new")]


def test_pruning_spares_what_is_served_and_the_way_back(store):
    for name in "abc":
        succeed(store, name, promote="Always")
    for name in "def":
        succeed(store, name)
    assert store.models.prune(1, "someone") == ["a", "d", "e"]
    assert store.models.kept() == ["b", "c", "f"] and store.model_digest("a") == digest(b"a")
    assert store.models.stacks() == {"default": ["b", "c"]}
    with pytest.raises(FedxaiError, match="has been pruned"):
        store.models.intact("a")


def test_a_study_is_never_served_pruned_or_taken_for_the_newest_model(store):
    study = replace(PRIVATE, study=Study(), holdout=0)
    succeed(store, "look", None, spec=study)
    promote_on_upgrade(store)
    assert not store.models.stacks() and not store.newest_training()
    succeed(store, "model")
    succeed(store, "spare")
    succeed(store, "again", None, "Always", spec=study)
    assert store.models.served() == {"default": "model"}
    assert store.newest_training("succeeded").name == "spare"
    assert store.models.prune(1, "someone") == []


def test_a_fetch_is_logged_once_for_each_caller(store):
    succeed(store, "a")
    for caller in ("one", "two", "one"):
        store.models.hand_out(["a"], caller)
    assert records(store).count(("Fetched", "a")) == 2


def test_a_silent_leader_is_deposed_and_can_write_nothing(url):
    old, standby = Store(leader(url), lambda: OWN), Postgres(url)
    succeed(old, "before")
    assert not standby.lead(60) and standby.leader() == "somewhere:1"
    eventually(lambda: standby.lead(0.05))
    new = Store(standby, lambda: OWN)
    for _ in range(2):
        with pytest.raises(Deposed):
            succeed(old, "fork")
    succeed(new, "after")
    assert [job.name for job in new.jobs()] == ["before", "after"]
    standby.close()


def test_without_the_lock_the_log_still_refuses_a_fork(url):
    with closing(leader(url)) as db, closing(Postgres(url)) as unfenced:
        one, other = Store(db, lambda: OWN), Store(unfenced, lambda: OWN)
        succeed(one, "one")
        with pytest.raises(Damaged):
            succeed(other, "other")
        assert one.job("other").phase == "queued" and len(one.log()) == 2


def test_a_commit_waits_for_the_servers_disk_unless_it_need_not(url):
    with closing(leader(url)) as db:
        for sync, setting in (True, "on"), (False, "off"), (True, "on"):
            with db.transaction(sync=sync):
                assert db.rows("SHOW synchronous_commit") == [(setting,)]


def test_a_bad_url_is_not_quoted(tmp_path):
    (tmp_path / "url").write_text("postgres:/user:hunter2@host")
    with pytest.raises(FedxaiError, match="does not hold") as raised:
        Postgres(tmp_path / "url")
    assert "hunter2" not in str(raised.value)
