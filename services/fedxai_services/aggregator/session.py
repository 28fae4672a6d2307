"""One client's stream, turned into calls that the aggregator can await."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import get_args

from cryptography import x509

from fedxai_core.errors import FedxaiError, require
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.identity.roster import Signed
from fedxai_security.policy import Reason

# Takes a chunk of an answer, and says whether the answer is now whole.
Sink = Callable[[pb.Chunk], bool]

# Far more than the chunks of an abandoned round, which may still be on their way.
_MOST_STRAY_REPLIES = 2000


def printable(text: str) -> str:
    """For text that a client had a hand in, on its way to an operator."""
    return "".join(filter(str.isprintable, text[:500]))


class Disconnected(Exception):
    """The stream ended before the reply came."""


class Refused(FedxaiError):
    def __init__(self, client: str, refusal: pb.Refusal) -> None:
        self.client, self.why = client, printable(refusal.message)
        self.reason = refusal.reason if refusal.reason in get_args(Reason) else "query"
        super().__init__(f"{client} refused: {self.why}")


@dataclass
class Call:
    """One request. If it is `long`, its messages are made only when there is room to send them."""

    number: int
    requests: Iterable[pb.Request]
    long: bool
    sink: Sink | None
    reply: asyncio.Future[pb.Reply]
    heard: bool = False


class Session:
    """`job` and `cohort` are the bytes that the client holds, as far as this stream shows.

    `job` is None where that is in doubt. `capsules` are those that it made for `cohort`, by
    receiver, and `paired` is whether it has been given those that were made for it.
    """

    def __init__(
        self, name: str, certificate: x509.Certificate, signed_key: Signed, key: bytes, chain: bytes
    ) -> None:
        self.name, self.certificate, self.signed_key, self.key = name, certificate, signed_key, key
        self.chain, self.receipts = chain, 0
        self.job: bytes | None = b""
        self.cohort, self.paired = b"", False
        self.capsules: dict[str, bytes] = {}
        self.outbox: asyncio.Queue[Call] = asyncio.Queue()
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._calls: dict[int, Call] = {}
        self._last_id = self._strays = 0

    def end(self, why: str) -> None:
        if not self.ended.done():
            self.ended.set_result(why)
        for call in self._calls.values():
            if not call.reply.done():
                call.reply.set_exception(Disconnected())

    async def call(
        self, requests: Iterable[pb.Request], sink: Sink | None = None, *, long: bool = False
    ) -> pb.Done:
        """Sends one request, which may take several messages, and waits for its whole reply."""
        if self.ended.done():
            raise Disconnected
        self._last_id, self._strays = self._last_id + 1, 0
        call = Call(self._last_id, requests, long, sink, asyncio.get_running_loop().create_future())
        self._calls[call.number] = call
        self.outbox.put_nowait(call)
        try:
            reply = await call.reply
        finally:
            del self._calls[call.number]
            # A stalled stream keeps its calls, and must not keep a long query or sum with them.
            call.requests, call.sink = (), None
        if reply.HasField("refusal"):
            raise Refused(self.name, reply.refusal)
        return reply.done

    def deliver(self, reply: pb.Reply) -> bool:
        """Whether this is the first that a call hears. Raises if the client breaks the protocol."""
        call, first = self._calls.get(reply.id), False
        if call is None or call.reply.done():
            require(0 < reply.id <= self._last_id, "it replied to nothing")
        else:
            kind, expected = reply.WhichOneof("body"), "done" if call.sink is None else "answer"
            require(kind in (expected, "refusal"), f"it sent {kind} where {expected} was due")
            first, call.heard = not call.heard, True
            if call.sink is None or kind == "refusal" or call.sink(reply.answer):
                call.reply.set_result(pb.Reply() if kind == "answer" else reply)
                return first
        self._strays += 1
        require(self._strays <= _MOST_STRAY_REPLIES, "it floods the stream")
        return first
