"""Members that disagree, double, leave, or renew their certificates during a job."""

import shutil

import pytest
from msgspec.structs import replace

from fedxai_core.model.file import decode_model
from fedxai_security.durable.files import write_durably
from fedxai_security.identity import pki
from fedxai_services.simulation.sites import write_site
from tests.faults.rig import PREPARE, SECONDS, write_rows
from tests.security.harness import EXACT, PRIVATE, some_rows
from tests.services.federations import eventually

DAY = 24 * 3600
QUICK_REFRESH = [
    ("assign", f"fedxai_services.{role}:service.REFRESH_SECONDS", 0.1)
    for role in ("aggregator", "client")
]


def with_own_roster(rig, *names):
    shutil.copy(rig.folder / "roster.yaml", rig.folder / "own.yaml")
    for name in names:
        rig.configure(name, roster="own.yaml")


def with_twin(rig):
    """A second process with the certificate of c1, but a ledger and rows of its own."""
    shutil.copy(rig.config("c1"), rig.config("twin"))
    write_rows(rig.folder / "twin.csv", some_rows(600, 77))
    places = {"state": "state/twin", "anchor": {"file": "anchors/twin"}}
    rig.configure("twin", data={"file": "twin.csv", "catalogue": "c1.catalogue.yaml"}, **places)
    rig.start("twin")
    rig.logs("twin", "another process is connected as 'c1'")


def test_a_second_process_on_the_same_state_stops(rig):
    for name in ("c1", "aggregator"):
        rig.roles["copy"] = rig.roles[name]
        shutil.copy(rig.config(name), rig.config("copy"))
        rig.start("copy")
        rig.processes.pop("copy").communicate()
    assert rig.log("copy").count("another process is using") == 2


def test_a_second_process_with_one_identity_is_kept_out(rig, right):
    with rig.held("c1", EXACT):
        with_twin(rig)
    assert rig.model() == right


def test_nor_can_it_take_over_an_exact_job_with_other_rows(rig):
    with rig.held("c1", EXACT):
        with_twin(rig)
        rig.kill("c1")
    assert "c1 came back with another ledger" in rig.failure()


def test_a_clock_some_minutes_off_does_no_harm(make_rig, right):
    rig = make_rig()
    rig.faults = {"c0": [("skew", -300)], "c1": [("skew", 3600)], "aggregator": [("skew", 300)]}
    rig.start_all()
    assert rig.train(EXACT) == right


def test_a_clock_days_off_is_named(make_rig):
    rig = make_rig(patienceSeconds=3)
    rig.start_all()
    rig.restart("c1", ("skew", 2 * DAY))
    rig.logs("c1", '"joined"', 2)
    rig.submit(EXACT, "ahead")
    assert "c1 refused: the key of 'c0' has expired: check the clocks" in rig.failure("ahead")
    rig.restart("c1", ("skew", -2 * DAY))
    rig.logs("c1", "the key of 'c1' has expired: check the clocks")
    rig.submit(EXACT, "behind")
    assert "c1: the key of 'c1' has expired: check the clocks" in rig.failure("behind")


def test_another_protocol_version_is_named_at_both_ends(make_rig):
    rig = make_rig(patienceSeconds=1)
    rig.faults["c2"] = [("assign", "fedxai_services.client:service.PROTOCOL", 99)]
    rig.start("aggregator", *rig.clients)
    rig.logs("c2", "the client speaks protocol 99")
    rig.submit(EXACT)
    assert "c2: the client speaks protocol 99" in rig.failure()


@pytest.mark.parametrize(
    ("change", "why"),
    [("fewer", "its roster does not hold 'c2'"), ("more", "needs its whole roster, c9 too")],
)
def test_a_roster_that_differs_is_named(make_rig, change, why):
    rig = make_rig()
    roles = dict(rig.roles)
    rig.roles.pop("c2") if change == "fewer" else rig.roles.update(c9="client")
    rig.write_roster()
    with_own_roster(rig, "c0")
    rig.roles = roles
    rig.write_roster()
    rig.start_all()
    rig.submit(EXACT)
    assert rig.failure().startswith("c0 refused") and why in rig.failure()


def test_one_clients_other_columns_are_named_and_the_others_get_their_reservation_back(make_rig):
    rig = make_rig()
    rig.configure("c1", data=write_site(rig.folder, "c1", {"a": [1.0], "c": [1.0], "y": [1.0]}))
    rig.start_all()
    rig.submit(PRIVATE)
    assert rig.failure().startswith("c1 refused") and "'b' is not on offer" in rig.failure()
    for name in ("c0", "c2"):
        assert rig.entries(name)[-1].kind != "reserve" and not rig.entries(name)[-1].standing.spent


def test_a_member_removed_during_an_exact_job_fails_it_by_name(rig):
    with rig.held("c2", EXACT):
        del rig.roles["c2"]
        rig.write_roster()
        assert "c2 was taken off the roster" in rig.failure()
    rig.logs("c2", "the client 'c2' is not on the roster")


def test_a_private_job_outlasts_a_removal_that_the_aggregator_hears_of_last(make_rig):
    rig = make_rig(4, graceSeconds=SECONDS)
    with_own_roster(rig, "aggregator")
    rig.start_all()
    with rig.held("c3", PRIVATE):
        del rig.roles["c3"]
        rig.write_roster()
        for name in ("c0", "c1", "c2"):
            rig.logs(name, "roster reloaded")
    eventually(lambda: "refused: the client 'c3' is not on" in rig.job().step, SECONDS)
    shutil.copy(rig.folder / "roster.yaml", rig.folder / "own.yaml")
    assert "c3 was taken off the roster" in " ".join(decode_model(rig.model()).notes)


def test_and_a_restart_of_the_aggregator_after_the_removal(make_rig):
    rig = make_rig(4)
    rig.start_all()
    with rig.held("c3", PRIVATE):
        rig.kill("aggregator")
        del rig.roles["c3"]
        rig.write_roster()
        for name in ("c0", "c1", "c2"):
            rig.logs(name, "roster reloaded")
        rig.start("aggregator")
        assert decode_model(rig.model()).privacy.smallest_cohort == 3


def test_leaves_and_the_ca_are_replaced_during_a_job(make_rig, right):
    rig = make_rig()
    services = ["aggregator", *rig.clients]
    rig.faults = dict.fromkeys(services, QUICK_REFRESH)
    rig.start_all()

    def trust(*authorities):
        seen = {name: rig.log(name).count("roster reloaded") for name in services}
        write_durably(rig.folder / "ca.crt", b"".join(ca.public for ca in authorities))
        for name in services:
            rig.logs(name, "roster reloaded", seen[name] + 1)

    with rig.held("c1", EXACT, PREPARE):
        processes, old, rig.ca = dict(rig.processes), rig.ca, pki.new_ca()
        trust(old, rig.ca)
        for name in rig.roles:
            rig.issue(name)
        for name in services:
            rig.logs(name, "certificate reloaded")
        trust(rig.ca)
    assert rig.model() == right
    assert rig.processes == processes
    rig.train(PRIVATE, "after")


def test_data_replaced_during_a_job_is_not_used_until_the_next(rig, right):
    with rig.held("c1", EXACT):
        write_rows(rig.folder / "c1.csv", some_rows(700, 50))
        rig.logs("c1", "data reloaded")
        with rig.remote() as remote:
            remote.submit(replace(EXACT, row_floor=11), "queued")
    assert rig.model() == right
    assert decode_model(rig.model("queued")).rows == decode_model(right).rows + 100


def test_a_client_that_restarts_with_other_data_fails_an_exact_job_by_name(rig):
    with rig.held("c1", EXACT):
        write_rows(rig.folder / "c1.csv", some_rows(600, 50))
        rig.restart("c1")
    assert "data that was replaced during the job" in rig.failure()
