"""What a client does with its file, and what it keeps from the aggregator."""

import os
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column
from fedxai_proto import PROTOCOL
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.identity import pki
from fedxai_security.identity.chain import seal
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.client import source
from fedxai_services.client.responder import Responder
from fedxai_services.client.service import Client
from fedxai_services.client.source import TableSource
from fedxai_services.config import ClientConfig, Data, load
from fedxai_services.network.trust import Trust
from fedxai_services.simulation.local import FEDERATION
from tests.security.harness import EXACT, SCHEMA, some_rows
from tests.services.federations import eventually, federation_of, in_threads, model_of, run_job


@pytest.fixture
def federation(tmp_path):
    return federation_of(tmp_path, [some_rows(100, seed) for seed in range(3)])


@pytest.fixture
def client(federation):
    client = Client(load(federation.config("c0"), ClientConfig))
    yield client
    client.ledger.close()


def source_of(tmp_path, text, person=None):
    (tmp_path / "rows.csv").write_text(text)
    return TableSource(Data(tmp_path / "rows.csv"), person)


def test_each_row_keeps_its_person(tmp_path):
    table = source_of(tmp_path, "id,a,b,y\np,1,1,1\nq,2,2,\nq,3,3,3\nP ,4,4,4\n", "id")
    rows, persons = table.read(SCHEMA)
    assert list(rows.y) == [1, 3, 4]
    assert persons[0] == persons[2] != persons[1]


def test_a_row_without_a_person_stops_the_client(tmp_path):
    with pytest.raises(FedxaiError, match="no person in column 'id'"):
        source_of(tmp_path, "id,a,b,y\np,1,1,1\n,2,2,2\n", "id")


def test_the_owner_is_told_of_rows_without_a_target_but_of_no_chosen_value(tmp_path, monkeypatch):
    counts = []
    monkeypatch.setattr(source, "log", SimpleNamespace(warning=lambda _, rows: counts.append(rows)))
    table = source_of(tmp_path, "a,b,y\n1,1,7\n2,2,\n3,3,7\n4,4,4\n")
    rows, _ = table.read(replace(SCHEMA, target=Column("y", missing=("7",))))
    assert (len(rows), counts) == (1, [1])


def test_a_file_overwritten_with_its_old_size_and_date_is_read_again(tmp_path):
    table, file = source_of(tmp_path, "a,b,y\n1,1,1\n"), tmp_path / "rows.csv"
    old = file.stat()
    while file.stat().st_ctime_ns == old.st_ctime_ns:  # the file system's clock is coarse
        file.write_text("a,b,y\n1,1,2\n")
        os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    table.check(SCHEMA)
    assert list(table.read(SCHEMA)[0].y) == [2]


def test_a_client_stays_away_while_its_new_file_cannot_be_read(federation, tmp_path):
    file = tmp_path / "c0.csv"
    good = file.read_text()
    with in_threads(federation) as (aggregator, _), federation.remote() as remote:
        file.write_text(good + "1,2,3,secret,5\n" + "1,2,3\n")
        plan = remote.plan(EXACT)
        assert plan.problem == "no answer from c0"
        eventually(lambda: "c0" not in aggregator.hub.sessions)
        file.write_text(good + "1,2,3\n")
        assert model_of(federation, run_job(federation, EXACT)).rows == 301


def test_an_unexpected_error_stays_with_the_owner(client, monkeypatch):
    def fail(_):
        raise ValueError("could not convert 'a secret cell'")

    monkeypatch.setattr(client.gate, "prepare", fail)
    responder = Responder(client.gate, client.ledger, client._metrics)
    (reply,) = responder.respond(pb.Request(round=pb.Round(query=pb.Chunk(last=True))))
    assert reply.refusal.message == "it failed; its own log says why"


def test_a_query_with_a_gap_or_without_an_end_is_refused(client):
    responder = Responder(client.gate, client.ledger, client._metrics)

    def refusals(offset, size):
        chunk = pb.Chunk(offset=offset, data=bytes(size))
        replies = responder.respond(pb.Request(round=pb.Round(query=chunk)))
        return [reply.refusal.message for reply in replies]

    assert refusals(0, 10) == []
    assert refusals(11, 10) == ["a chunk of the query is missing"]
    size = limits.CHUNK_BYTES
    past = range(0, 8 * limits.VALUES + 2 * size, size)
    assert [why for offset in past for why in refusals(offset, size)] == ["the query is too long"]


def test_an_unknown_request_is_refused(client):
    (reply,) = Responder(client.gate, client.ledger, client._metrics).respond(pb.Request())
    assert reply.refusal.message == "it does not know this request"


def welcome(federation, nonce, **dates):
    identity = Identity(FEDERATION, "aggregator", "aggregator")
    own = Credentials(*pki.issue(federation.ca, identity, ["localhost"], **dates))
    return pb.Request(welcome=pb.Welcome(proof=pack(own.sign("welcome", nonce))))


def test_a_replayed_welcome_is_refused(federation, client):
    with pytest.raises(FedxaiError, match="another stream"):
        next(client._replies(iter([welcome(federation, b"old")]), b"new"))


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
