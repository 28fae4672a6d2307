"""Full disks, damaged databases, upgrades, and backups."""

import asyncio
import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest
import urllib3
from msgspec.structs import replace
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import decode_model
from fedxai_services.aggregator.config import AggregatorConfig, KubernetesConfig
from fedxai_services.aggregator.service import await_state
from fedxai_services.cli.main import app
from fedxai_services.config import load
from tests.faults.rig import RELEASE, SECONDS
from tests.security.harness import EXACT, PRIVATE
from tests.services.federations import eventually

DATABASES = {"aggregator": "state/aggregator/aggregator.db", "c1": "state/c1/ledger.db"}


def fill_disk(rig, name):
    """The kernel refuses every write of this process to a file, until the result is called."""
    limit = partial(rig.processes[name].process.rlimit, resource.RLIMIT_FSIZE)
    before = limit()
    limit((0, before[1]))
    return partial(limit, before)


def fedxai(rig, name, *arguments, data=None):
    arguments = [*map(str, arguments), "--config", str(rig.config(name))]
    return CliRunner().invoke(app, arguments, input=data, catch_exceptions=False).stdout_bytes


def test_the_aggregator_waits_out_a_full_disk_and_says_so(rig):
    with rig.held("c1", PRIVATE):
        make_room = fill_disk(rig, "aggregator")
    eventually(lambda: "cannot write the aggregator's state" in rig.job().step, SECONDS)
    with pytest.raises(FedxaiError, match="the aggregator's state: "):
        rig.submit(PRIVATE, "other")
    make_room()
    rig.model()
    charges = sum(entry.kind == "charge" for entry in rig.entries("c0"))
    assert charges == rig.job().rounds
    assert len(rig.stored("SELECT * FROM receipts WHERE client = 'c0'")) >= charges + 2


def test_a_client_with_a_full_disk_answers_nothing_until_there_is_room(make_rig, right):
    rig = make_rig(graceSeconds=0.3)
    rig.start_all()
    with rig.held("c1", PRIVATE):
        make_room = fill_disk(rig, "c1")
    assert rig.failure().startswith("c1 refused: ")
    assert sum(entry.kind == "charge" for entry in rig.entries("c1")) == rig.job().rounds == 3
    make_room()
    assert rig.train(EXACT, "next") == right


@pytest.mark.parametrize("name", DATABASES)
@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_database_stops_its_service_by_name_until_it_is_restored(rig, right, name, start):
    rig.train(EXACT)
    fedxai(rig, name, "backup", rig.folder / "backup")
    rig.kill(name)
    path = rig.folder / DATABASES[name]
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 3 * 4096)
    rig.start(name)
    rig.processes[name].communicate()
    assert "it is damaged" in rig.log(name) and "Traceback" not in rig.log(name)
    assert b"Restored" in fedxai(rig, name, "restore", rig.folder / "backup")
    rig.start(name)
    assert rig.train(EXACT, "next") == rig.model() == right


def test_in_a_pod_an_aggregator_with_damaged_state_waits_unready_for_its_restore(rig):
    model = rig.train(EXACT)
    backup = fedxai(rig, "aggregator", "backup", "-")
    rig.kill("aggregator")
    shutil.rmtree(rig.folder / "state/aggregator")
    (rig.folder / "state/aggregator").mkdir()
    (rig.folder / DATABASES["aggregator"]).write_bytes(b"\xff" * 4096)
    config = load(rig.config("aggregator"), AggregatorConfig)
    in_pod = replace(config, kubernetes=KubernetesConfig("release"))

    def probe(path):
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://{rig.monitor}/{path}", retries=False).status

    with ThreadPoolExecutor() as pool:
        opening = pool.submit(asyncio.run, await_state(in_pod))
        try:
            assert (eventually(lambda: probe("healthz")), probe("readyz")) == (200, 503)
        finally:
            fedxai(rig, "aggregator", "restore", "-", data=backup)
    with closing(opening.result().store) as store:
        assert store.model("job") == model


def test_damage_that_shows_only_later_stops_the_aggregator_by_name(rig):
    store = "fedxai_services.storage.store:Store"
    rig.restart("aggregator", *(("fail", f"{store}.{f}", [1], True) for f in ("release", "end")))
    rig.submit(EXACT)
    rig.processes["aggregator"].communicate()
    assert "cannot use the state (malformed); restore it" in rig.log("aggregator").splitlines()[-1]


def interrupted(rig):
    rig.restart("aggregator", ("die", RELEASE, "after", 5))
    rig.submit(EXACT)
    rig.processes["aggregator"].communicate()


def test_the_sums_are_not_kept_once_the_job_has_ended(rig):
    with rig.held("c1", EXACT):
        assert rig.stored("SELECT * FROM journal")
    rig.model()
    assert not rig.stored("SELECT * FROM journal")


def test_a_flipped_bit_in_the_journal_gives_no_wrong_model(rig):
    interrupted(rig)
    rig.flip_a_bit("journal", "total")
    rig.start("aggregator")
    assert "the journal is damaged" in rig.failure()


def test_a_flipped_bit_in_a_model_is_not_served(rig):
    rig.train(EXACT)
    rig.flip_a_bit("models", "data")
    with pytest.raises(FedxaiError, match="the stored model of 'job' is damaged"):
        rig.model()


def test_a_journal_of_other_queries_fails_the_job_and_no_other(rig, right):
    interrupted(rig)
    rig.restart("aggregator", ("upgrade",))
    assert "the query of round 3 differs from the journal's" in rig.failure()
    rig.restart("aggregator")
    assert rig.train(EXACT, "next") == right


def test_the_aggregator_is_restored_after_its_clients_have_moved_on(rig):
    first = rig.train(PRIVATE, "first")
    with rig.held("c1", PRIVATE):
        rig.submit(PRIVATE, "queued")
        backup = fedxai(rig, "aggregator", "backup", "-")
    rig.model("queued")
    spent = rig.entries("c0")[-1].standing.spent

    # As in a pod that has lost its volume: it runs, empty, and the backup comes through a pipe.
    rig.kill("aggregator")
    shutil.rmtree(rig.folder / "state/aggregator")
    rig.start("aggregator")
    rig.wait_for_clients()
    assert b"Restart it now" in fedxai(rig, "aggregator", "restore", "-", data=backup)
    rig.kill("aggregator")
    rig.restart("c0", ("assign", "fedxai_services.client:responder.RECEIPTS_PER_REPLY", 9))
    rig.start("aggregator")

    assert rig.model("first") == first
    assert "restored from a backup" in rig.failure() and "restored" in rig.failure("queued")
    count = "SELECT count(*) FROM receipts WHERE client = 'c0'"
    eventually(lambda: rig.stored(count) == [(len(rig.entries("c0")),)], SECONDS)
    assert rig.entries("c0")[-1].standing.spent == spent
    assert decode_model(rig.train(PRIVATE, "later")).privacy.smallest_cohort == 3


def test_an_old_ledger_is_charged_what_was_spent_since(rig):
    rig.train(PRIVATE, "first")
    fedxai(rig, "c1", "backup", rig.folder / "backup")
    assert (rig.folder / "backup").stat().st_mode & 0o077 == 0
    with pytest.raises(FedxaiError, match="never overwritten"):
        fedxai(rig, "c0", "backup", rig.folder / "backup")
    rig.train(PRIVATE, "second")
    rig.kill("c1")
    spent = rig.entries("c1")[-1].standing.spent
    shutil.rmtree(rig.folder / "state/c1")
    fedxai(rig, "c1", "restore", rig.folder / "backup")
    assert (rig.entries("c1")[-1].kind, rig.entries("c1")[-1].standing.spent) == ("restore", spent)
    rig.start("c1")
    rig.train(PRIVATE, "third")
    restored, other = (rig.entries(name)[-1].standing for name in ("c1", "c0"))
    assert restored == replace(other, settings=restored.settings)  # each client keys its digest
    rig.clients.remove("c1")  # its books lack the second job's single charges


def test_a_ledger_restored_amid_an_exact_job_cannot_vouch_for_the_rows(rig):
    backup = fedxai(rig, "c1", "backup", "-")
    with rig.held("c1", EXACT):
        assert b"Restart it now" in fedxai(rig, "c1", "restore", "-", data=backup)
        rig.restart("c1")
    assert "c1 refused: its ledger was restored during the job" in rig.failure()


def test_a_wrong_backup_replaces_nothing(rig):
    rig.train(EXACT)
    state, ledger = (fedxai(rig, name, "backup", "-") for name in ("aggregator", "c0"))
    for name, data, why in [
        ("aggregator", b"", "not a whole backup of aggregator.db"),
        ("aggregator", b"error: no such pod\n", "not a whole backup"),
        ("aggregator", state[: len(state) // 2], "not a whole backup|damaged"),
        ("aggregator", ledger, "not a whole backup"),
        ("c1", state, "not a whole backup of ledger.db"),
        ("c1", ledger, "the backup is that of spiffe://local/client/c0"),
    ]:
        with pytest.raises(FedxaiError, match=why):
            fedxai(rig, name, "restore", "-", data=data)
    rig.kill("c0")
    shutil.rmtree(rig.folder / "state/c0")
    fedxai(rig, "c0", "ledger", "start-anew")
    with pytest.raises(FedxaiError, match="another ledger than the one that the anchor records"):
        fedxai(rig, "c0", "restore", "-", data=ledger)
    assert not list(rig.folder.glob("state/*/*.restore"))
    rig.clients.remove("c0")


def test_pruned_models_leave_a_log_that_verifies_and_backups_keep_their_newest(rig):
    shelf = rig.folder / "shelf"
    shelf.mkdir()
    others = [shelf / name for name in ("backup-20200101T000000Z.db", "notes.db")]
    for path in (shelf / "backup-20190101T000000Z.db", *others):
        path.touch()
    for name in ("first", "second", "third"):
        rig.train(EXACT, name)
    assert b"second" in fedxai(rig, "operator", "job", "prune", "--keep=1")
    with pytest.raises(FedxaiError, match="has been pruned"):
        rig.model("second")
    assert [job.name for job in rig.audit().jobs] == ["first", "second", "third"]

    fedxai(rig, "aggregator", "backup", shelf, "--keep=2")
    (newest,) = set(shelf.iterdir()) - set(others)
    assert all(path.exists() for path in others)
    rig.kill("aggregator")
    assert b"Restored 3 jobs" in fedxai(rig, "aggregator", "restore", newest)
