"""Links that break, fall silent or forget, and clients that stall or talk nonsense."""

import signal
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from fedxai_core.model.file import decode_model
from tests.faults.proxy import Proxy
from tests.faults.rig import ANSWER, PREPARE, SECONDS
from tests.security.harness import EXACT, PRIVATE

# Makes even a small table's answers several chunks long.
SMALL_CHUNKS = ("assign", "fedxai_core:limits.CHUNK_BYTES", 512)


@pytest.fixture
def behind_proxy(make_rig):
    """Starts a federation whose c1 dials through a proxy."""
    proxies = []

    def start(keepalive=10, idle=None):
        rig = make_rig(keepaliveSeconds=keepalive)
        proxies.append(proxy := Proxy(rig.address, idle))
        rig.configure("c1", aggregator=proxy.address, keepaliveSeconds=keepalive)
        rig.start_all()
        return rig, proxy

    yield start
    for proxy in proxies:
        proxy.close()


def test_a_blip_costs_no_budget(behind_proxy):
    rig, proxy = behind_proxy()
    with rig.held("c1", PRIVATE):
        links = proxy.links
        proxy.cut()
    rig.model()
    assert proxy.links > links
    assert sum(entry.kind == "charge" for entry in rig.entries("c0")) == rig.job().rounds


def test_a_link_that_falls_silent_is_given_up_and_dialled_again(behind_proxy, right):
    rig, proxy = behind_proxy(keepalive=1)
    with rig.held("c1", EXACT):
        proxy.go_silent()
    assert rig.model() == right


def test_a_long_computation_outlasts_a_proxys_idle_timeout(behind_proxy, right):
    rig, proxy = behind_proxy(keepalive=2, idle=6)
    with rig.held("c1", EXACT, PREPARE):
        links = proxy.links
        time.sleep(7)
    assert rig.model() == right
    assert (proxy.forgotten, proxy.links) == (0, links)


def test_a_host_that_is_not_in_the_certificate_is_named(make_rig):
    rig = make_rig()
    rig.configure("c0", serverName="elsewhere.example")
    rig.start("aggregator", *rig.clients)
    rig.wait_for_clients("c1", "c2")
    rig.logs("c0", "its certificate is not for elsewhere.example")
    assert "fedxai doctor" in rig.log("c0")


def test_a_frozen_client_is_waited_for(make_rig, right):
    rig = make_rig(keepaliveSeconds=1)
    rig.start_all()
    with rig.held("c1", EXACT):
        left = rig.log("aggregator").count("client left")
        rig.processes["c1"].process.send_signal(signal.SIGSTOP)
        rig.logs("aggregator", "client left", left + 1)
    rig.processes["c1"].process.send_signal(signal.SIGCONT)
    assert rig.model() == right


def test_an_answer_that_comes_too_late_is_not_added(make_rig, right):
    rig = make_rig(roundSeconds=8, graceSeconds=0.1)
    rig.start_all()
    with rig.held("c1", EXACT):
        rig.logs("aggregator", "c1 did not answer within 8 s")
    assert rig.model() == right


def test_a_job_goes_on_without_a_stalled_client_or_fails_by_name(make_rig):
    rig = make_rig(4, roundSeconds=8, graceSeconds=1, patienceSeconds=3)
    rig.start_all()
    with rig.held("c1", PRIVATE):
        assert decode_model(rig.model()).privacy.smallest_cohort == 3
        rig.submit(EXACT, "exact")
        assert "c1: c1 did not answer within 8 s" in rig.failure("exact")


def in_small_chunks(rig, *faults):
    rig.faults = {name: [SMALL_CHUNKS] for name in ("aggregator", *rig.clients)}
    rig.faults["c1"] += faults
    rig.start_all()
    return rig


@pytest.mark.parametrize("kind", ["repeated", "reordered", "short", "unfinished"])
def test_a_mangled_answer_is_never_added(make_rig, right, kind):
    rig = make_rig(roundSeconds=8 if kind == "unfinished" else SECONDS)
    assert in_small_chunks(rig, ("garble", kind, 1)).train(EXACT) == right
    assert kind == "repeated" or "client left" in rig.log("aggregator")


@pytest.mark.parametrize(
    ("kind", "why"),
    [
        ("reordered", "c1 kept dropping out: a chunk of its answer is missing"),
        ("flipped", "the masks did not cancel"),
    ],
)
def test_answers_that_are_always_mangled_fail_the_job_by_name(make_rig, kind, why):
    rig = in_small_chunks(make_rig(), ("garble", kind, 1000))
    rig.submit(EXACT)
    assert why in rig.failure()


def test_a_link_that_breaks_amid_the_chunks_of_an_answer(make_rig, right):
    rig = make_rig()
    with closing(Proxy(rig.address)) as proxy:
        rig.configure("c1", aggregator=proxy.address)
        in_small_chunks(rig)
        proxy.cut_after = 15_000
        assert rig.train(EXACT) == right
        assert proxy.cut_after is None


@pytest.mark.parametrize("fault", [("flood",), ("babble", 1)], ids=str)
def test_one_clients_nonsense_leaves_the_aggregator_serving(make_rig, fault):
    rig = make_rig(4, graceSeconds=2)
    rig.faults["c3"] = [fault]
    rig.start_all()
    model = decode_model(rig.train(replace(PRIVATE, epsilon=10)))
    if fault == ("flood",):
        # Its answers are true, so it stays in the job if it dials again quickly enough.
        assert "it floods the stream" in rig.log("aggregator")
    else:
        assert model.privacy.smallest_cohort == 3
    assert all(note.isprintable() and len(note) < 1000 for note in model.notes)
    assert "fedxai_rounds_total" in rig.metrics() and "Traceback" not in rig.log("aggregator")


def test_a_passing_failure_in_a_client_is_tried_again(make_rig, right):
    rig = make_rig()
    rig.faults["c1"] = [("fail", PREPARE, [2, 3]), ("fail", ANSWER, [5, 7])]
    rig.start_all()
    assert rig.train(EXACT) == right
    assert rig.log("c1").count("a request failed") == 4
