"""What the aggregator takes from one client's stream."""

import asyncio
import time

import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.queries.count import Count
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.identity.pki import issue
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.views import View
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.aggregator.session import Refused, Session
from fedxai_services.aggregator.tally import Tally
from fedxai_services.config import load
from fedxai_services.simulation.local import FEDERATION
from tests.security.harness import some_rows
from tests.services.federations import federation_of


def test_a_refusal_reaches_operators_and_labels_as_short_plain_text():
    refused = Refused("c0", pb.Refusal(reason="a new label", message="\x1b[2J\n" * 9000))
    assert refused.reason == "query"
    assert str(refused).isprintable() and len(str(refused)) < 600


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([pb.Reply(id=2, done=pb.Done())], "replied to nothing"),
        ([pb.Reply(id=1, answer=pb.Chunk())], "sent answer where done was due"),
        ([pb.Reply(id=1, done=pb.Done())] * 3000, "floods the stream"),
    ],
)
def test_a_reply_out_of_turn_ends_the_stream(replies, message):
    async def call():
        session = Session("c0", None, None, b"", b"")
        waiting = asyncio.create_task(session.call([pb.Request()]))
        await session.outbox.get()
        with pytest.raises(FedxaiError, match=message):
            for reply in replies:
                session.deliver(reply)
        waiting.cancel()

    asyncio.run(call())


def test_a_chunk_of_the_wrong_length_is_not_added():
    tally = Tally(Layout(Count(), View(terms=b"", round=1, query=b"", cohort=b""), 3))
    with pytest.raises(FedxaiError, match="a chunk of 8 bytes, not 32"):
        tally.add("c0", pb.Chunk(data=b"\1" * 8))
    assert not tally.total.any()


def test_the_clients_certificate_is_checked_at_each_reply(tmp_path, monkeypatch):
    federation = federation_of(tmp_path, [some_rows(20)] * 3)
    aggregator = Aggregator(load(federation.config("aggregator"), AggregatorConfig))
    own = Credentials(*issue(federation.ca, Identity(FEDERATION, "client", "c0"), days=1))
    times, delivered = [time.time(), time.time() + 2 * 86400], []

    async def read():
        if times:
            now = times.pop(0)
            monkeypatch.setattr(time, "time", lambda: now)
            return pb.Reply()

    async def listen():
        session = Session("c0", own.certificate, None, b"", b"")
        session.deliver = delivered.append
        await aggregator.hub._read(session, read)

    with pytest.raises(FedxaiError, match="expired"):
        asyncio.run(listen())
    assert len(delivered) == 1
    aggregator.store.close()
