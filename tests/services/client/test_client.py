"""What a client does with its file, and what it keeps from the aggregator."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import httpx
import pytest
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_proto import PROTOCOL
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.durable.database import InUse
from fedxai_security.identity import pki
from fedxai_security.identity.chain import seal
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_security.ledger.anchor import FileAnchor
from fedxai_security.ledger.ledger import NeedsOwner
from fedxai_services.aggregator import hub
from fedxai_services.aggregator.admission import terms_for
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.client import responder, service
from fedxai_services.client.monitor import relaying
from fedxai_services.client.responder import Responder
from fedxai_services.client.service import Client
from fedxai_services.config import AnchorConfig, ClientConfig, load
from fedxai_services.network.greetings import FAREWELLS, welcome_for
from fedxai_services.network.trust import Trust
from fedxai_services.simulation.local import FEDERATION, free_address
from tests.security.harness import EXACT, PRIVATE, some_rows
from tests.services.federations import (
    aggregator_thread,
    client_threads,
    eventually,
    federation_of,
    in_threads,
    run_job,
)


@pytest.fixture
def federation(tmp_path):
    return federation_of(tmp_path, [some_rows(100, seed) for seed in range(3)])


@pytest.fixture
def client(federation):
    client = Client(load(federation.config("c0"), ClientConfig))
    yield client
    client.ledger.close()


def responder_of(client):
    return Responder(client.gate, client.ledger, client._metrics, client._trust)


def test_a_client_whose_file_comes_back_unchanged_rejoins_by_itself(federation, tmp_path):
    file = tmp_path / "c0.csv"
    with in_threads(federation) as (aggregator, _), federation.remote() as remote:
        file.rename(tmp_path / "away")
        eventually(lambda: "c0" not in aggregator.hub.sessions)
        assert aggregator.hub.why_away["c0"] == FAREWELLS["data"]
        assert remote.plan(EXACT).problem == "no answer from c0"
        (tmp_path / "away").rename(file)
        assert run_job(federation, EXACT).phase == "succeeded"


def test_a_policy_reloads_on_the_record_and_ends_a_job_that_it_does_not_admit(federation, client):
    path = client._path = federation.config("c0")
    terms, text = (
        terms_for("job", EXACT, client._trust.roster, federation.clients),
        path.read_text(),
    )
    client.gate.open(terms)
    for policy in ("allowExact: maybe", "delta: 0.001"):
        path.write_text(text.replace("allowExact: true", policy))
        client._follow_policy()
        assert client.gate.busy and client.ledger.standing.changes == 0
    path.write_text(text.replace("allowExact: true", "epsilon: 7"))
    client._follow_policy()
    assert (client.ledger.standing.budget.epsilon, client.ledger.standing.changes) == (7, 1)
    assert not client.gate.busy
    with pytest.raises(FedxaiError, match="allowExact"):
        client.gate.open(terms)


def test_a_client_that_is_stopped_says_so(federation):
    with in_threads(federation) as (aggregator, clients):
        clients["c1"].stop()
        eventually(lambda: "c1" not in aggregator.hub.sessions)
        assert aggregator.hub.why_away["c1"] == FAREWELLS["stopping"]


def test_no_request_makes_a_client_read_its_file(federation, client, monkeypatch):
    monkeypatch.setattr(client._source, "refresh", lambda: pytest.fail("it read its file"))
    terms = terms_for("job", PRIVATE, client._trust.roster, federation.clients)
    for dry_run in (True, False):
        (reply,) = responder_of(client).respond(
            pb.Request(offer=pb.Offer(terms=terms, dry_run=dry_run))
        )
        assert reply.HasField("done") and client.gate.busy != dry_run


def test_an_unexpected_errors_text_reaches_neither_the_aggregator_nor_the_log(client, monkeypatch):
    def fail(*_):
        raise ValueError("could not convert 'a secret cell'")

    logged = []
    monkeypatch.setattr(client.gate, "prepare", fail)
    record = lambda *words, **fields: logged.append((words, fields))  # noqa: E731
    monkeypatch.setattr(responder, "log", SimpleNamespace(error=record, warning=record))
    (reply,) = responder_of(client).respond(pb.Request(round=pb.Round(query=pb.Chunk(last=True))))
    assert reply.refusal.message == "it failed; its own log says why"
    assert "ValueError" in str(logged) and "secret" not in str(logged)


def test_probes_and_scrapes_learn_nothing_new_during_a_computation():
    address, computing, state = free_address(), threading.Lock(), SimpleNamespace(text=b"before")

    def get(path):
        return httpx.get(f"http://{address}{path}", trust_env=False)

    with relaying(address, lambda: state.text, lambda: state.text == b"after", computing):
        assert (get("/metrics").text, get("/readyz").status_code) == ("before", 503)
        with computing:
            state.text = b"after"
            assert (get("/metrics").text, get("/healthz").status_code) == ("before", 200)
        eventually(lambda: get("/metrics").text == "after")
        assert (get("/readyz").status_code, get("/other").status_code) == (200, 404)


def test_a_request_holds_the_monitor_back_until_it_is_answered(federation, client, monkeypatch):
    held = []
    monkeypatch.setattr(client.gate, "close", lambda _: held.append(client._computing.locked()))
    next(client._replies(iter([welcome(federation, b"n"), pb.Request(close=pb.Close())]), b"n"))
    assert held == [True]


def test_a_pod_whose_ledger_is_lost_waits_unready_for_its_owner(federation, client, monkeypatch):
    config = replace(client._config, monitor=free_address())
    monkeypatch.setattr(service, "anchor_of", lambda _: FileAnchor(config.anchor.file))
    client.ledger.close()
    shutil.rmtree(config.state)
    with pytest.raises(NeedsOwner, match="start-anew"):
        Client(config)

    def status(path):
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://{config.monitor}{path}", trust_env=False).status_code

    with ThreadPoolExecutor() as pool:
        starting = pool.submit(Client, replace(config, anchor=AnchorConfig(config_map="anchor")))
        assert (eventually(lambda: status("/healthz")), status("/readyz")) == (200, 503)
        while not starting.done():
            with suppress(InUse):
                service.open_ledger(config, client._trust, anew=True).close()
                break
        with closing(starting.result(60).ledger) as ledger:
            assert ledger.standing.lost_ledgers == 1


def test_a_query_with_a_gap_or_without_an_end_is_refused(client):
    answering = responder_of(client)

    def refusals(offset, size):
        chunk = pb.Chunk(offset=offset, data=bytes(size))
        replies = answering.respond(pb.Request(round=pb.Round(query=chunk)))
        return [reply.refusal.message for reply in replies]

    assert refusals(0, 10) == []
    assert refusals(11, 10) == ["a chunk of the query is missing"]
    size = limits.CHUNK_BYTES
    past = range(0, 8 * limits.VALUES + 2 * size, size)
    assert [why for offset in past for why in refusals(offset, size)] == ["the query is too long"]


def test_an_unknown_request_is_refused(client):
    (reply,) = responder_of(client).respond(pb.Request())
    assert reply.refusal.message == "it does not know this request"


def welcome(federation, nonce, **dates):
    identity = Identity(FEDERATION, "aggregator", "aggregator")
    own = Credentials(*pki.issue(federation.ca, identity, ["localhost"], **dates))
    return pb.Request(welcome=pb.Welcome(proof=pack(own.sign("welcome", nonce))))


def test_a_replayed_welcome_is_refused(federation, client):
    with pytest.raises(FedxaiError, match="another stream"):
        next(client._replies(iter([welcome(federation, b"old")]), b"new"))


def test_a_welcome_that_another_member_fetched_with_this_clients_nonce_is_refused(
    federation, monkeypatch
):
    other = Trust(load(federation.config("c1"), ClientConfig), "client").credentials.certificate
    refusals = []
    monkeypatch.setattr(hub, "welcome_for", lambda nonce, _: welcome_for(nonce, other))
    monkeypatch.setattr(
        service,
        "log",
        SimpleNamespace(info=lambda *_, **__: None, warning=lambda _, why: refusals.append(why)),
    )
    with aggregator_thread(federation), client_threads(federation, "c0", "c1") as clients:
        eventually(lambda: clients["c1"]._joined and any("another stream" in r for r in refusals))
        assert not clients["c0"]._joined


def test_the_aggregators_certificate_is_checked_at_each_request(federation, client, monkeypatch):
    close = pb.Request(close=pb.Close())
    replies = client._replies(iter([welcome(federation, b"n", days=1), close, close]), b"n")
    next(replies)
    later = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(FedxaiError, match="expired"):
        next(replies)


def test_a_client_cannot_bring_anothers_receipts(federation, client):
    aggregator = Aggregator(load(federation.config("aggregator"), AggregatorConfig))
    own, other = (
        Trust(load(federation.config(name), ClientConfig), "client").credentials
        for name in ("c0", "c1")
    )
    entry = client.ledger.head.link.record
    hello = pb.Hello(
        protocol=PROTOCOL,
        signed_key=pack(client.gate.keys.announce(own, time.time())),
        nonce=bytes(32),
        offer=pack(client._source.offer),
        head=seal(entry, None, other, "ledger", time.time()).data,
    )
    with pytest.raises(FedxaiError, match="its ledger is that of 'c1'"):
        aggregator.hub.admit(own.certificate, hello)
    session = SimpleNamespace(name="c0", chain=client.ledger.head.link.chain)
    anew = seal(entry, None, own, "ledger", time.time())
    with pytest.raises(FedxaiError, match="mixes two ledgers"):
        aggregator.hub._keep_receipts(session, pb.Reply(receipts=[anew.data]))
    with pytest.raises(FedxaiError, match="too many receipts"):
        aggregator.hub._keep_receipts(session, pb.Reply(receipts=[client.ledger.head.data] * 9999))
    aggregator.store.close()
